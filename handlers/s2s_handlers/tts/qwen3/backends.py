"""Chooses MLX, CUDA or the CPU, and starts the engine there."""

import logging
import platform
import sys
from dataclasses import replace
from functools import partial
from typing import Literal

from s2s import SettingError
from s2s_handlers._engine.models.qwen3_tts.client import Qwen3TTSClient
from s2s_handlers._engine.models.qwen3_tts.messages import Setup
from s2s_handlers._shared import nvidia

log = logging.getLogger(__name__)

Backend = Literal["auto", "mlx", "cuda", "cpu"]
Quantization = Literal["fp32", "bf16", "8bit", "6bit", "4bit", "int8"]
QUANTIZATIONS = {"mlx": ("fp32", "bf16", "8bit", "6bit", "4bit"), "cuda": (), "cpu": ("int8",)}


def on_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def choose(backend: Backend, quantization: Quantization | None) -> tuple[Backend, str]:
    """The backend, and why."""
    if backend != "auto":
        reason = "tts.backend says so"
    elif quantization == "int8":
        backend, reason = "cpu", "only the CPU has the int8 mode"
    elif on_apple_silicon():
        backend, reason = "mlx", "this Mac has Apple silicon"
    elif problem := nvidia.why_unusable(nvidia.find_gpu()):
        backend, reason = "cpu", problem
    else:
        backend, reason = "cuda", "there is an NVIDIA GPU"
    return backend, reason


def check(backend: Backend, dtype: str | None, quantization: Quantization | None) -> None:
    if backend not in QUANTIZATIONS:
        raise SettingError("backend", f"backend cannot be {backend!r}: choose auto, mlx, cuda or cpu.")
    if quantization and quantization not in (offered := QUANTIZATIONS[backend]):
        choices = f"it has {', '.join(offered)}" if offered else "leave quantization out"
        raise SettingError("quantization", f"The {backend} backend has no {quantization} mode; {choices}.")
    if dtype not in (None, "bfloat16", "float32"):
        raise SettingError(
            "dtype", f"Qwen3-TTS needs bfloat16 or float32; in {dtype} it can overflow to NaN."
        )
    if dtype and backend == "mlx":
        raise SettingError("dtype", "MLX has no dtype; set quantization to fp32 or bf16 instead.")
    if dtype == "bfloat16" and quantization:
        raise SettingError("dtype", "The int8 mode computes the rest in float32; leave dtype out.")


def start(backend: Backend, setup: Setup, quantization: Quantization | None) -> Qwen3TTSClient:
    if backend == "mlx":
        from .mlx import open_backend

        return Qwen3TTSClient(replace(setup, backend=partial(open_backend, quantization=quantization)))
    if backend == "cuda":
        gpu = nvidia.find_gpu()
        if gpu and gpu.capability < (8, 0) and setup.dtype != "float32":
            log.warning("This GPU has no bfloat16, so Qwen3-TTS runs in float32")
            setup = replace(setup, dtype="float32")
        return Qwen3TTSClient(replace(setup, device="cuda"))
    if quantization == "int8":  # made straight from the stored weights, with no float32 copy
        return Qwen3TTSClient(replace(setup, int8=True, dtype="bfloat16"))
    return Qwen3TTSClient(setup)
