"""Finds a device for CTranslate2, and converts a transformers Whisper checkpoint for it without torch."""

import ctypes
import shutil
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from s2s import S2SError
from s2s_handlers._shared import nvidia
from s2s_handlers._shared.hub import converted, read_json
from s2s_handlers._shared.weights import Weights
from s2s_handlers.stt._whisper import fetch_checkpoint, load_tokenizer

_CUBLAS = "libcublas.so.12"  # CTranslate2 is built for CUDA 12, and torch brings only cuBLAS 13


def choose_device(device: str) -> str:
    """Either "cpu", or "cuda" with the library that CTranslate2 needs there loaded."""
    if device == "auto":
        gpu = nvidia.find_gpu()
        device = "cuda" if gpu and gpu.driver_cuda >= 12 else "cpu"
    if device == "cuda":
        _load_cublas()
    return device


def default_precision(device: str) -> str:
    import ctranslate2

    if device == "cpu":
        return "int8"
    return "float16" if "float16" in ctranslate2.get_supported_compute_types(device) else "auto"


def _load_cublas() -> None:
    # The wheel's folder is not on the loader's path, but CTranslate2 finds a library that is loaded.
    for library in (Path(sysconfig.get_path("platlib"), "nvidia/cublas/lib", _CUBLAS), _CUBLAS):
        with suppress(OSError):
            ctypes.CDLL(str(library))
            return
    raise S2SError(
        "On CUDA, faster-whisper needs cuBLAS 12. Install the package nvidia-cublas-cu12 beside s2s, "
        "or use --set stt.device=cpu."
    )


def model_folder(model: str) -> Path:
    """A CTranslate2 Whisper: the one named, or the conversion of the checkpoint named."""
    from faster_whisper.utils import _MODELS as short_names

    short_name, at, revision = model.partition("@")
    name = model if Path(model).is_dir() else short_names.get(short_name, short_name) + at + revision
    folder = fetch_checkpoint(
        name, ["*.json", "model.safetensors", "model-*.safetensors", "model.bin", "vocabulary.*"]
    )
    if (folder / "model.bin").is_file():
        return folder
    weights, ids = Weights(folder), load_tokenizer(folder).get_vocab()
    sources = [*weights.files, folder / "config.json", folder / "tokenizer.json"]
    return converted(sources, "whisper-1", lambda target: _convert(folder, weights, ids, target))


def _convert(source: Path, weights: Weights, ids: dict[str, int], target: Path) -> None:
    from ctranslate2.specs import WhisperSpec

    def linear(spec: Any, *names: str) -> None:
        matrices = [weights[f"{name}.weight"] for name in names]
        biases = [
            weights[f"{name}.bias"] if f"{name}.bias" in weights else np.zeros(len(matrix), np.float32)
            for name, matrix in zip(names, matrices, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(matrices), np.concatenate(biases)

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(spec: Any, name: str, *groups: str) -> None:
        norm(spec.layer_norm, f"{name}_layer_norm")
        for fused, group in zip(spec.linear, [*groups, "out"], strict=True):
            linear(fused, *(f"{name}.{part}_proj" for part in group.split()))

    config = read_json(source / "config.json")
    sizes = ("encoder_layers", "encoder_attention_heads", "decoder_layers", "decoder_attention_heads")
    spec = WhisperSpec(*(config[size] for size in sizes))
    linear(spec.encoder.conv1, "model.encoder.conv1")
    linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
    for half, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        half.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(half.layer_norm, f"{name}.layer_norm")
        for index, layer in enumerate(half.layer):
            prefix = f"{name}.layers.{index}"
            attention(layer.self_attention, f"{prefix}.self_attn", "q k v")
            if half is spec.decoder:
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{prefix}.fc1")
            linear(layer.ffn.linear_1, f"{prefix}.fc2")

    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(config["vocab_size"] - len(ids))]
    spec.register_vocabulary([*sorted(ids, key=ids.__getitem__), *timestamps])
    generation = config | read_json(source / "generation_config.json", optional=True)
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation.get("begin_suppress_tokens") or []
    spec.config.lang_ids = list(range(ids["<|startoftranscript|>"] + 1, ids["<|translate|>"]))
    spec.config.alignment_heads = []
    spec.validate()
    spec.optimize("float16")  # the published precision; `compute_type` is applied at load
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
