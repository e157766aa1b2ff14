"""mlx-audio's networks as a backend of the engine, all on the one MLX thread.

The prompt, the sampling rules and the schedule stay ours, so a voice behaves as on the other backends.
"""

import copy
import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn

from s2s_handlers._engine.models.qwen3_tts.messages import Samples, Setup
from s2s_handlers._engine.models.qwen3_tts.network.config import (
    CODEBOOK_SIZE,
    CODEC_FOLDER,
    FRAME_CODES,
    FRAME_SAMPLES,
    MIN_FRAMES,
    read_config,
)
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Codes
from s2s_handlers._engine.models.qwen3_tts.scheduler import Limits, Row, Shares
from s2s_handlers._shared.mlx import mlx_worker

DEFAULT_QUANTIZATION = "6bit"


def open_backend(setup: Setup, quantization: str | None) -> tuple["MLXBackend", str, bool]:
    backend = MLXBackend(setup, quantization)
    return backend, f"mlx-audio in {backend.quantization} on the {mx.default_device().type.name}", False


@dataclass
class Slot:
    decoder: Any  # mlx-audio keeps the codec's state on the model, so each has a copy; copies share weights
    seen: Any
    cache: Any = None
    hidden: Any = field(init=False)
    logits: Any = field(init=False)


class MLXBackend:
    """Serves one row at a time, so that the other MLX stages never wait long for the thread."""

    def __init__(self, setup: Setup, quantization: str | None) -> None:
        self.config, profile = read_config(setup.folder), setup.profile
        self.limits = Limits(
            min(profile.max_streams, 8), profile.batch_rows, min(profile.batch_frames, 8), 512
        )
        self._on_thread = mlx_worker().call
        self._talker, self.quantization = self._on_thread(_load_talker, setup.folder, quantization)
        self._decoder = self._on_thread(_load_decoder, setup.folder / CODEC_FOLDER)
        self._slots: dict[int, Slot] = {}
        self._primed = lru_cache(8)(self._prime)

    def open(self, row: Row) -> int:
        self._on_thread(self._open, row)
        return row.first

    def talk(self, shares: Shares) -> None:
        for row, count in shares:
            self._on_thread(self._talk, row, count)

    def predict(self, rows: list[Row]) -> Codes:
        return np.stack([self._on_thread(self._predict, row) for row in rows])

    def render(self, shares: Shares) -> Samples:
        chunks = [(self._slots[row.slot], row.frames[row.rendered :][:count]) for row, count in shares]
        return np.concatenate([self._on_thread(_decode, slot.decoder, frames) for slot, frames in chunks])

    def _open(self, row: Row) -> None:
        decoder = copy.deepcopy(self._primed(tuple(map(tuple, row.frames))))
        self._slots[row.slot] = Slot(decoder, mx.zeros(self.config.codec_vocabulary, mx.bool_))

    def _prime(self, reference: tuple[tuple[int, ...], ...]) -> Any:
        decoder, size = copy.deepcopy(self._decoder), self.limits.batch_frames
        for start in range(0, len(reference), size):
            _decode(decoder, reference[start : start + size])
        return decoder

    def _talk(self, row: Row, count: int) -> None:
        talker, slot, prompt = self._talker, self._slots[row.slot], row.request.prompt
        text, *columns = mx.array(row.inputs[row.fed : row.fed + count]).T
        x = talker.text_projection(talker.model.text_embedding(text))
        tables = [talker.model.codec_embedding, *talker.code_predictor.codec_embedding]
        for table, codes in zip(tables, columns, strict=True):
            x = x + table(mx.maximum(codes, 0)) * (codes >= 0)[:, None]
        if prompt.speaker is not None and 0 <= prompt.speaker_row - row.fed < count:
            x[prompt.speaker_row - row.fed] += mx.array(prompt.speaker).astype(x.dtype)
        if row.fed == 0:
            slot.cache = talker.make_cache()
        # Its own mask forgets the cached rows, which matters when a prompt comes in slices.
        causal = mx.tri(count, row.fed + count, row.fed, mx.bool_) if count > 1 else None
        slot.hidden = talker.model(x[None], mask=causal, cache=slot.cache)[:, -1:]
        slot.logits = talker.codec_head(slot.hidden)[0, 0].astype(mx.float32)
        mx.async_eval(slot.logits)

    def _predict(self, row: Row) -> Codes:
        slot, how, predictor = self._slots[row.slot], row.request.sampling, self._talker.code_predictor
        chances = row.chance.random(FRAME_CODES, np.float32).tolist()
        logits, penalty, ids = slot.logits, how.repetition_penalty, mx.arange(len(slot.logits))
        finite = mx.isfinite(logits).all()
        logits = mx.where(slot.seen, mx.where(logits < 0, logits * penalty, logits / penalty), logits)
        allowed = (ids < CODEBOOK_SIZE) | ((ids == row.ids.end) & (row.may_end and row.made >= MIN_FRAMES))
        codes = [_draw(mx.where(allowed, logits, -mx.inf), how.temperature, how.top_k, how.top_p, chances[0])]
        slot.seen = slot.seen | (ids == codes[0])

        settings = how.predictor_temperature, how.predictor_top_k, how.predictor_top_p
        x = mx.concatenate([slot.hidden, self._talker.model.codec_embedding(codes[0][None, None])], 1)
        cache = predictor.make_cache()
        for step, table in enumerate(predictor.codec_embedding):
            logits = predictor(x, cache=cache, generation_step=step)[0][0, -1].astype(mx.float32)
            finite = finite & mx.isfinite(logits).all()
            codes.append(_draw(logits, *settings, chances[step + 1]))
            x = table(codes[-1][None, None])
        frame = mx.where(finite, mx.stack(codes).astype(mx.int32), -1)
        mx.eval(frame, slot.seen)
        return np.array(frame, np.int64)


def _draw(logits: Any, temperature: float, top_k: int, top_p: float, uniform: float) -> Any:
    """`model.sampling.draw`, without waiting for the device."""
    if temperature == 0:
        return logits.argmax()
    logits = (logits - logits.max()) / max(temperature, 1e-30)
    if 0 < top_k < len(logits):
        logits = mx.where(logits < mx.topk(logits, top_k).min(), -mx.inf, logits)
    chances = mx.softmax(logits)
    if top_p < 1:
        ranked = -mx.sort(-chances)
        least = mx.where(mx.cumsum(ranked, inclusive=False) < top_p, ranked, 1).min()
        chances = mx.where(chances < least, 0, chances)
    cumulative = mx.cumsum(chances)
    return ((cumulative >= uniform * cumulative[-1]) & (chances > 0)).argmax()


def _decode(decoder: Any, frames: Any) -> Samples:
    samples = decoder.streaming_step(mx.array(frames).T[None])
    return np.array(samples.astype(mx.float32)).reshape(-1, FRAME_SAMPLES)


def _weights(folder: Path) -> dict[str, Any]:
    return {name: it for file in folder.glob("*.safetensors") for name, it in mx.load(str(file)).items()}


def _load_talker(folder: Path, quantization: str | None) -> tuple[Any, str]:
    """mlx-audio's own loader is not strict, and only prints a warning when a part fails to load."""
    from mlx_audio.tts.models.qwen3_tts import Model, ModelConfig
    from mlx_audio.utils import apply_quantization

    config, weights = json.loads((folder / "config.json").read_bytes()), _weights(folder)
    stored = (config.get("quantization") or config.get("quantization_config") or {}).get("bits")
    if stored and quantization not in (None, f"{stored}bit"):
        raise ValueError(f"{folder} holds {stored}bit weights, so quantization cannot be {quantization}")
    model = Model(ModelConfig.from_dict(config))
    apply_quantization(model, config, weights, model.model_quant_predicate)
    talker = model.talker.load_weights(list(model.talker.sanitize(weights).items()))
    del weights  # so that each matrix is freed once it is converted
    quantization = f"{stored}bit" if stored else quantization or DEFAULT_QUANTIZATION
    if not stored:
        talker.set_dtype(mx.float32 if quantization == "fp32" else mx.bfloat16)
        if quantization.endswith("bit"):
            nn.quantize(talker, 64, int(quantization[0]), class_predicate=lambda _, it: type(it) is nn.Linear)
    mx.eval(talker.parameters())
    return talker, quantization


def _load_decoder(folder: Path) -> Any:
    from mlx_audio.tts.models.qwen3_tts import config, speech_tokenizer

    sizes = json.loads((folder / "config.json").read_bytes())["decoder_config"]
    kind = config.Qwen3TTSTokenizerDecoderConfig
    decoder = speech_tokenizer.Qwen3TTSSpeechTokenizerDecoder(
        kind(**config.filter_dict_for_dataclass(kind, sizes))
    )
    stored = {name: it for name, it in _weights(folder).items() if name.startswith("decoder.")}
    weights = speech_tokenizer.Qwen3TTSSpeechTokenizer.sanitize(stored)
    decoder.load_weights([(name.removeprefix("decoder."), it) for name, it in weights.items()])
    mx.eval(decoder.state)
    return decoder
