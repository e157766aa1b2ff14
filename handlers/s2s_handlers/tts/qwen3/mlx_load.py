"""Loads Qwen3-TTS's talker and codec as mlx-audio models, and quantizes the talker."""

import json
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx import nn

DEFAULT_QUANTIZATION = "6bit"


def _weights(folder: Path) -> dict[str, Any]:
    return {name: it for file in folder.glob("*.safetensors") for name, it in mx.load(str(file)).items()}


def load_talker(folder: Path, quantization: str | None) -> tuple[Any, str]:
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


def load_decoder(folder: Path) -> Any:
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
