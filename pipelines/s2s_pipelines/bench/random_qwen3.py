"""Qwen3-TTS checkpoints in the published layout with seeded random weights, for tests and benchmarks.

They make noise, at the real model's cost. The official package and mlx-audio load them too.
"""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import save_file

from s2s_handlers._engine.common.weights import SkipWeightInit
from s2s_handlers._engine.models.qwen3_tts.network.codec import Codec, CodecState
from s2s_handlers._engine.models.qwen3_tts.network.config import CODEC_FOLDER, Kind, ModelConfig, read_config
from s2s_handlers._engine.models.qwen3_tts.network.load import (
    CODEC_WEIGHTS,
    WEIGHTS,
    expected_shapes,
)
from s2s_pipelines.bench.tts_text import sentences

# Like 1.7B, "tiny" has a talker wider than its predictor; like 0.6B, "tiny-equal" does not.
Size = Literal["tiny", "tiny-equal", "0.6B", "1.7B"]

# fmt: off
LANGUAGES = {
    "chinese": 2055, "english": 2050, "german": 2053, "italian": 2070, "portuguese": 2071,
    "spanish": 2054, "japanese": 2058, "korean": 2064, "french": 2061, "russian": 2069,
}
DIALECTS = {"beijing_dialect": 2074, "sichuan_dialect": 2062}
SPEAKERS = {
    "serena": 3066, "vivian": 3065, "uncle_fu": 3010, "ryan": 3061, "aiden": 2861,
    "ono_anna": 2873, "sohee": 2864, "eric": 2875, "dylan": 2878,
}
# fmt: on
SPEAKER_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
FIRST_CONTROL, ASSISTANT = 151643, 77091
CONTROLS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|control_{index}|>" for index in range(25)),
    *("<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"),
]


def write_checkpoint(
    folder: Path | str, size: Size = "tiny", kind: Kind = "custom_voice", seed: int = 0
) -> Path:
    """Full-size weights are generated on the GPU if there is one, so their values depend on the machine."""
    folder, tiny = Path(folder), size.startswith("tiny")
    (folder / CODEC_FOLDER).mkdir(parents=True, exist_ok=True)
    for name, content in _json_files(size, kind).items():
        (folder / name).write_text(json.dumps(content, indent=1))
    _write_vocabulary(folder)

    config = read_config(folder)
    generator = torch.Generator("cuda" if not tiny and torch.cuda.is_available() else "cpu").manual_seed(seed)
    for file, dtype in [(WEIGHTS, torch.bfloat16), (CODEC_WEIGHTS, torch.float32)]:
        shapes = expected_shapes(config, file)
        weights = {name: _random(name, shape, generator).to(dtype).cpu() for name, shape in shapes.items()}
        if file == CODEC_WEIGHTS:
            _set_loudness(config, weights)
        save_file(weights, folder / file, {"format": "pt"})
    return folder


def _random(name: str, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """No tensor is left at a neutral 0 or 1, where it would hide a fault."""
    values = torch.randn(shape, generator=generator, device=generator.device)
    if name.endswith(("norm.weight", "cluster_usage", "initialized")):
        return values.mul_(0.1).exp_()
    if name.endswith(("scale", "gamma", "alpha", "beta")):
        return values.mul_(0.3)
    if len(shape) == 1:
        return values.mul_(0.05)
    if "embed" in name:
        return values.mul_(0.25)
    transposed = name.startswith("decoder.") and name.endswith(("block.1.conv.weight", ".0.0.conv.weight"))
    fan_in = 2 * shape[0] if transposed else math.prod(shape[1:])
    gain = 0.5 if "conv2.conv" in name else 1.0  # or twelve residual units would each double the power
    return values.mul_(gain / math.sqrt(fan_in))


def _set_loudness(config: ModelConfig, weights: dict[str, torch.Tensor]) -> None:
    """Scale the last layer to an RMS of 0.1 about zero: neither silent nor clipped."""
    with torch.device("meta"), SkipWeightInit():
        codec = Codec(config.codec).requires_grad_(False)
    codec.load_state_dict({name: weights[f"decoder.{name}"] for name in codec.state_dict()}, assign=True)
    last = f"decoder.decoder.{len(codec.decoder) - 1}.conv"
    weight, bias = weights[f"{last}.weight"].mul_(1e-3), weights[f"{last}.bias"].zero_()
    codes = torch.randint(2048, (1, 6, 16), generator=torch.Generator().manual_seed(0))
    deviation, mean = torch.std_mean(codec.decode(codes, [CodecState()])[0, -4000:])
    weight *= 0.1 / deviation
    bias -= 0.1 / deviation * mean


def _stack(
    layers: int, width: int, mlp_width: int, heads: int, kv_heads: int, head_size: int
) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
    }


def _json_files(size: Size, kind: Kind) -> dict[str, Any]:
    tiny, wide, custom = size.startswith("tiny"), size in ("tiny", "1.7B"), kind == "custom_voice"
    width = (64 if tiny else 1024) * (2 if wide else 1)
    # fmt: off
    qwen3 = {"rope_theta": 1000000, "rms_norm_eps": 1e-6, "hidden_act": "silu", "num_code_groups": 16}
    predictor = qwen3 | {"vocab_size": 2048} | (
        _stack(2, 64, 192, 4, 2, 32) if tiny else _stack(5, 1024, 3072, 16, 8, 128)
    )
    talker = qwen3 | {
        **(_stack(2, width, 3 * width, 4, 2, 32) if tiny else _stack(28, width, 3 * width, 16, 8, 128)),
        "code_predictor_config": predictor,
        "vocab_size": 3072, "text_vocab_size": 151936, "text_hidden_size": 64 if tiny else 2048,
        "max_position_embeddings": 32768, "position_id_per_seconds": 13,
        "rope_scaling": {
            "interleaved": True, "mrope_section": [6, 5, 5] if tiny else [24, 20, 20],
            "rope_type": "default", "type": "default",
        },
        "codec_pad_id": 2148, "codec_bos_id": 2149, "codec_eos_token_id": 2150, "codec_think_id": 2154,
        "codec_nothink_id": 2155, "codec_think_bos_id": 2156, "codec_think_eos_id": 2157,
        "codec_language_id": LANGUAGES | (DIALECTS if custom else {}),
        "spk_id": SPEAKERS if custom else {},
        "spk_is_dialect": {name: SPEAKER_DIALECTS.get(name, False) for name in SPEAKERS if custom},
    }
    model = {
        "random_weights": True,
        "architectures": ["Qwen3TTSForConditionalGeneration"], "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "tts_model_size": "1b7" if wide else "0b6", "tts_model_type": kind,
        "assistant_token_id": ASSISTANT, "im_start_token_id": 151644, "im_end_token_id": 151645,
        "tts_pad_token_id": 151671, "tts_bos_token_id": 151672, "tts_eos_token_id": 151673,
        "talker_config": talker,
    }
    if kind == "base":
        small = {"enc_channels": [32, 32, 32, 32, 96], "enc_se_channels": 16, "enc_attention_channels": 16}
        model["speaker_encoder_config"] = {"enc_dim": width, "sample_rate": 24000} | (small if tiny else {})
    decoder = {
        **(_stack(2, 64, 128, 4, 4, 32) if tiny else _stack(8, 512, 1024, 16, 16, 64)),
        "latent_dim": 64 if tiny else 1024, "codebook_dim": 64 if tiny else 512,
        "decoder_dim": 128 if tiny else 1536, "codebook_size": 2048, "num_quantizers": 16,
        "rms_norm_eps": 1e-5, "rope_theta": 10000, "sliding_window": 72,
        "upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2],
    }
    encoder = {
        **(_stack(2, 64, 128, 2, 2, 32) if tiny else _stack(8, 512, 2048, 8, 8, 64)),
        "num_filters": 4 if tiny else 64, "upsample_groups": 64 if tiny else 512,
        "codebook_dim": 16 if tiny else 256, "vector_quantization_hidden_dimension": 16 if tiny else 256,
        "codebook_size": 2048, "num_quantizers": 32, "norm_eps": 1e-5, "rope_theta": 10000.0,
        "sliding_window": 250, "upsampling_ratios": [8, 6, 5, 4], "_frame_rate": 12.5,
    }
    flags = {"special": True, "normalized": False, "lstrip": False, "rstrip": False, "single_word": False}
    return {
        "config.json": model,
        "generation_config.json": {
            "do_sample": True, "temperature": 0.9, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.05,
            "subtalker_dosample": True, "subtalker_temperature": 0.9, "subtalker_top_k": 50,
            "subtalker_top_p": 1.0, "max_new_tokens": 8192,
        },
        "preprocessor_config.json": {"processor_class": "Qwen3TTSProcessor", "padding_side": "left"},
        "tokenizer_config.json": {
            "tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>",
            "bos_token": None, "unk_token": None,
            "added_tokens_decoder": {
                code: {"content": token} | flags for code, token in enumerate(CONTROLS, FIRST_CONTROL)
            },
        },
        f"{CODEC_FOLDER}/config.json": {
            "architectures": ["Qwen3TTSTokenizerV2Model"], "model_type": "qwen3_tts_tokenizer_12hz",
            "input_sample_rate": 24000, "output_sample_rate": 24000, "encoder_valid_num_quantizers": 16,
            "decode_upsample_rate": 1920, "encode_downsample_rate": 1920,
            "decoder_config": decoder, "encoder_config": encoder,
        },
        f"{CODEC_FOLDER}/preprocessor_config.json": {
            "feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1, "sampling_rate": 24000,
            "padding_side": "right", "padding_value": 0.0, "return_attention_mask": True,
        },
    }
    # fmt: on


def _write_vocabulary(folder: Path) -> None:
    """A byte-level BPE of the real size, whose tokens grow a letter at a time from the start of a word.

    Like the real one, it has a token for each word of the benchmark's sentences. Other English is cut
    into runs of about three characters.
    """
    from tokenizers.pre_tokenizers import ByteLevel

    def grow(stems: list[str], letters: str) -> list[str]:
        return [stem + letter for stem, letter in itertools.product(stems, letters)]

    letters, space = "etaoinsrhldcumwyfgpbvkxjqz", "Ġ"
    words = {word for text in itertools.islice(sentences(0), 60) for word in re.findall(r" ?\w+", text)}
    words = {word.replace(" ", space) for word in words}
    runs = [word[:end] for word in [*sorted(words), "assistant"] for end in range(2, len(word) + 1)]
    stems = [space]
    for count in (26, 26, 22, 8):
        runs += (stems := grow(stems, letters[:count]))
    runs += grow([space], letters.upper())
    runs += (pairs := grow([*letters, *letters.upper()], letters)) + grow(pairs[: 22 * 26], letters[:20])
    runs = list(dict.fromkeys(runs))
    tokens = [token for token in (*sorted(ByteLevel.alphabet()), *runs) if token != "assistant"]
    tokens.insert(ASSISTANT, "assistant")
    tokens += [f"[{code}]" for code in range(len(tokens), FIRST_CONTROL)]
    (folder / "vocab.json").write_text(json.dumps({token: code for code, token in enumerate(tokens)}))
    merges = "".join(f"{run[:-1]} {run[-1]}\n" for run in runs)
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", "utf-8")
