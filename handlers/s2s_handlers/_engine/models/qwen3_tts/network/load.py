"""Loads each of Qwen3-TTS's networks from the published files."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from s2s_handlers._engine.common.config import CheckpointError
from s2s_handlers._engine.common.weights import Device, Shapes, SkipWeightInit, check_shapes

from .codec import Codec
from .codec_encoder import CodecEncoder
from .config import CODEC_FOLDER, ModelConfig, read_config
from .speaker_encoder import SpeakerEncoder
from .talker import Talker

WEIGHTS = "model.safetensors"
CODEC_WEIGHTS = f"{CODEC_FOLDER}/{WEIGHTS}"

Part = TypeVar("Part", bound=nn.Module)


def _parts(config: ModelConfig, file: str) -> nn.ModuleDict:
    """The networks in one file, without storage, by the prefix of their tensors."""
    with torch.device("meta"), SkipWeightInit():
        if file == CODEC_WEIGHTS:
            return nn.ModuleDict(
                {"decoder": Codec(config.codec), "encoder": CodecEncoder(config.codec_encoder)}
            )
        parts = nn.ModuleDict({"talker": Talker(config)})
        if config.kind == "base":
            parts["speaker_encoder"] = SpeakerEncoder(config.speaker_encoder)
        return parts


def expected_shapes(config: ModelConfig, file: str) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in _parts(config, file).state_dict().items()}


def load_talker(folder: Path | str, device: Device = "cpu", dtype: torch.dtype = torch.float32) -> Talker:
    return _load(Talker, Path(folder), WEIGHTS, device, dtype)


def load_codec(folder: Path | str, device: Device = "cpu", dtype: torch.dtype = torch.float32) -> Codec:
    return _load(Codec, Path(folder), CODEC_WEIGHTS, device, dtype)


def load_speaker_encoder(folder: Path | str) -> SpeakerEncoder:
    return _load(SpeakerEncoder, Path(folder), WEIGHTS, "cpu", torch.float32)


def load_codec_encoder(folder: Path | str) -> CodecEncoder:
    return _load(CodecEncoder, Path(folder), CODEC_WEIGHTS, "cpu", torch.float32)


def _load(kind: Callable[..., Part], folder: Path, file: str, device: Device, dtype: torch.dtype) -> Part:
    parts = _parts(read_config(folder), file)
    prefix, part = next((prefix, part) for prefix, part in parts.items() if type(part) is kind)
    try:
        with safe_open(folder / file, "pt") as stored:
            found = {name: tuple(stored.get_slice(name).get_shape()) for name in stored.keys()}  # noqa: SIM118
            check_shapes(
                folder / file, found, {name: tuple(it.shape) for name, it in parts.state_dict().items()}
            )
            weights = {}
            for name in part.state_dict():
                tensor = stored.get_tensor(f"{prefix}.{name}")
                # Only a few rows of the large text table are ever read, so widening it would be a waste.
                keep = name == "model.text_embedding.weight"
                weights[name] = tensor.to(device, tensor.dtype if keep else dtype)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"Cannot read {folder / file}: {error}") from error
    part.requires_grad_(False).eval().load_state_dict(weights, assign=True)
    return part  # type: ignore[return-value]
