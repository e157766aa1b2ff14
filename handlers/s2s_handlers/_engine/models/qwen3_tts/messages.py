"""What goes to Qwen3-TTS in the engine, and comes back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from s2s_handlers._engine.messages import Cancel, EngineError, Submit

from .network.config import Sampling
from .network.prompt import Prompt
from .profiles import Profile

Samples = NDArray[np.float32]
Stop = Literal["end", "max_frames", "cancelled"]
READ_AHEAD_FRAMES = 384  # a stream pauses when it is about 30 s of audio ahead of its reader


@dataclass(frozen=True)
class Setup:
    folder: Path
    device: str = "cpu"
    dtype: Literal["float32", "bfloat16"] | None = None  # by default bfloat16 on CUDA, else float32
    int8: bool = False  # on the CPU only
    profile: Profile = field(default_factory=Profile)
    frugal: bool = False  # take little memory, because an LLM on the same GPU needs it more
    backend: Callable[["Setup"], Any] | None = None  # replaces `startup.open_backend`, as for MLX


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    sampling: Sampling = field(default_factory=Sampling)
    seed: int | None = None
    max_frames: int = 8192
    ignore_eos: bool = False
    chunk_frames: tuple[int, ...] | None = None  # the last repeats; by default the profile's
    live: bool = False  # more text follows, through `Stream.append`


@dataclass(frozen=True)
class Append:
    stream: int
    tokens: tuple[int, ...]
    final: bool


@dataclass(frozen=True)
class Pace:
    stream: int
    frames_read: int
    playback_start: float | None  # when, on `time.monotonic`, the listener plays frame 0


@dataclass(frozen=True)
class Output:
    stream: int
    samples: bytearray = field(default_factory=bytearray)  # float32; an array is slower to pickle
    stop: Stop | EngineError | None = None


Command = Submit | Append | Pace | Cancel
