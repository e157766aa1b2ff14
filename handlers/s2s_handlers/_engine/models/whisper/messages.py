"""What goes to Whisper in the engine, and comes back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from s2s_handlers._engine.messages import EngineError

Floats = NDArray[np.float32]
Stop = Literal["end", "max_tokens"]
WINDOW_SAMPLES = 30 * 16_000


@dataclass(frozen=True)
class Rules:
    """The special tokens for greedy decoding. Tokens with ids above `end` are never generated."""

    end: int
    no_speech: int
    suppressed: list[int]
    suppressed_first: list[int]  # also suppressed as the first token
    languages: range = range(0)


@dataclass(frozen=True, eq=False)
class Setup:
    folder: Path
    filters: Floats  # [mels, 201]
    rules: Rules
    device: str = "cpu"
    dtype: str | None = None  # by default float16 on CUDA, else float32


@dataclass(frozen=True, eq=False)
class Request:
    """Every request includes its audio, so the engine may evict an encoded clip at any time."""

    clip: int  # requests with the same number have the same samples, which are encoded once
    samples: Floats  # at 16 kHz
    prompt: list[int]
    max_tokens: int  # 0 asks for the logits after the prompt
    due: float = 0.0  # on `time.monotonic`


@dataclass(frozen=True, eq=False)
class Output:
    """The whole result of a request."""

    stream: int
    tokens: list[int]  # without the end token
    log_probability: float  # the sum over them, and over the end token if it came
    no_speech: float
    language_logits: Floats | None = None  # after the prompt's first token, for each of `Rules.languages`
    logits: Floats | None = None
    stop: Stop | EngineError = "end"
