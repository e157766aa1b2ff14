"""mlx-audio's networks as a backend of the engine, all on the one MLX thread.

The prompt, the sampling rules and the schedule stay ours, so a voice behaves as on the other backends.
"""

import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import mlx.core as mx
import numpy as np

from s2s_handlers._engine.models.qwen3_tts.backend import Limits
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
from s2s_handlers._engine.models.qwen3_tts.sequence import Batch, SpeechSequence
from s2s_handlers._shared.mlx import mlx_worker

from .mlx_load import load_decoder, load_talker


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
    """Runs one sequence at a time, so that the other MLX stages never wait long for the thread."""

    def __init__(self, setup: Setup, quantization: str | None) -> None:
        self.config, profile = read_config(setup.folder), setup.profile
        self.limits = Limits(
            min(profile.max_streams, 8), profile.batch_rows, min(profile.batch_frames, 8), 512
        )
        self._on_thread = mlx_worker().call
        self._talker, self.quantization = self._on_thread(load_talker, setup.folder, quantization)
        self._decoder = self._on_thread(load_decoder, setup.folder / CODEC_FOLDER)
        self._slots: dict[int, Slot] = {}
        self._reference_state = lru_cache(8)(self._decode_reference)

    def open(self, seq: SpeechSequence) -> int:
        self._on_thread(self._open, seq)
        return seq.num_reference

    def run_talker(self, batch: Batch) -> None:
        for seq, count in batch:
            self._on_thread(self._run_talker, seq, count)

    def run_code_predictor(self, sequences: list[SpeechSequence]) -> Codes:
        return np.stack([self._on_thread(self._run_code_predictor, seq) for seq in sequences])

    def run_codec(self, batch: Batch) -> Samples:
        chunks = [(self._slots[seq.slot], seq.frames[seq.num_decoded :][:count]) for seq, count in batch]
        return np.concatenate([self._on_thread(_decode, slot.decoder, frames) for slot, frames in chunks])

    def _open(self, seq: SpeechSequence) -> None:
        decoder = copy.deepcopy(self._reference_state(tuple(map(tuple, seq.frames))))
        self._slots[seq.slot] = Slot(decoder, mx.zeros(self.config.codec_vocabulary, mx.bool_))

    def _decode_reference(self, reference: tuple[tuple[int, ...], ...]) -> Any:
        decoder, size = copy.deepcopy(self._decoder), self.limits.batch_frames
        for start in range(0, len(reference), size):
            _decode(decoder, reference[start : start + size])
        return decoder

    def _run_talker(self, seq: SpeechSequence, count: int) -> None:
        talker, slot, prompt = self._talker, self._slots[seq.slot], seq.request.prompt
        text, *columns = mx.array(seq.inputs[seq.num_computed : seq.num_computed + count]).T
        x = talker.text_projection(talker.model.text_embedding(text))
        tables = [talker.model.codec_embedding, *talker.code_predictor.codec_embedding]
        for table, codes in zip(tables, columns, strict=True):
            x = x + table(mx.maximum(codes, 0)) * (codes >= 0)[:, None]
        if prompt.speaker is not None and 0 <= prompt.speaker_row - seq.num_computed < count:
            x[prompt.speaker_row - seq.num_computed] += mx.array(prompt.speaker).astype(x.dtype)
        if seq.num_computed == 0:
            slot.cache = talker.make_cache()
        # mlx-audio's own mask ignores the cached tokens, which is wrong for chunked prefill.
        causal = mx.tri(count, seq.num_computed + count, seq.num_computed, mx.bool_) if count > 1 else None
        slot.hidden = talker.model(x[None], mask=causal, cache=slot.cache)[:, -1:]
        slot.logits = talker.codec_head(slot.hidden)[0, 0].astype(mx.float32)
        mx.async_eval(slot.logits)

    def _run_code_predictor(self, seq: SpeechSequence) -> Codes:
        slot, sampling, predictor = self._slots[seq.slot], seq.request.sampling, self._talker.code_predictor
        uniforms = seq.rng.random(FRAME_CODES, np.float32).tolist()
        logits, penalty, ids = slot.logits, sampling.repetition_penalty, mx.arange(len(slot.logits))
        finite = mx.isfinite(logits).all()
        logits = mx.where(slot.seen, mx.where(logits < 0, logits * penalty, logits / penalty), logits)
        allowed = (ids < CODEBOOK_SIZE) | (
            (ids == seq.ids.end) & (seq.may_end and seq.num_generated >= MIN_FRAMES)
        )
        codes = [
            _sample(
                mx.where(allowed, logits, -mx.inf),
                sampling.temperature,
                sampling.top_k,
                sampling.top_p,
                uniforms[0],
            )
        ]
        slot.seen = slot.seen | (ids == codes[0])

        settings = sampling.predictor_temperature, sampling.predictor_top_k, sampling.predictor_top_p
        x = mx.concatenate([slot.hidden, self._talker.model.codec_embedding(codes[0][None, None])], 1)
        cache = predictor.make_cache()
        for step, table in enumerate(predictor.codec_embedding):
            logits = predictor(x, cache=cache, generation_step=step)[0][0, -1].astype(mx.float32)
            finite = finite & mx.isfinite(logits).all()
            codes.append(_sample(logits, *settings, uniforms[step + 1]))
            x = table(codes[-1][None, None])
        frame = mx.where(finite, mx.stack(codes).astype(mx.int32), -1)
        mx.eval(frame, slot.seen)
        return np.array(frame, np.int64)


def _sample(logits: Any, temperature: float, top_k: int, top_p: float, uniform: float) -> Any:
    """Like `network.sampling.sample`, without waiting for the device."""
    if temperature == 0:
        return logits.argmax()
    logits = (logits - logits.max()) / max(temperature, 1e-30)
    if 0 < top_k < len(logits):
        logits = mx.where(logits < mx.topk(logits, top_k).min(), -mx.inf, logits)
    uniforms = mx.softmax(logits)
    if top_p < 1:
        ranked = -mx.sort(-uniforms)
        least = mx.where(mx.cumsum(ranked, inclusive=False) < top_p, ranked, 1).min()
        uniforms = mx.where(uniforms < least, 0, uniforms)
    cumulative = mx.cumsum(uniforms)
    return ((cumulative >= uniform * cumulative[-1]) & (uniforms > 0)).argmax()


def _decode(decoder: Any, frames: Any) -> Samples:
    samples = decoder.streaming_step(mx.array(frames).T[None])
    return np.array(samples.astype(mx.float32)).reshape(-1, FRAME_SAMPLES)
