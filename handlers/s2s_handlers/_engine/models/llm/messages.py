"""What goes to the LLM in the engine, and comes back."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from s2s_handlers._engine.messages import EngineError

Stop = Literal["end", "max_tokens", "cancelled"]


@dataclass(frozen=True)
class Setup:
    folder: Path
    device: str = "cpu"
    dtype: str | None = None  # by default bfloat16 on CUDA, else float32
    context: int = 4096
    caches: int | None = None  # the KV cache's size, in full-length contexts


@dataclass(frozen=True)
class Request:
    tokens: list[int]
    max_tokens: int  # with 0 it only fills the cache, when nothing more urgent waits
    stops: Collection[int] = ()
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None


@dataclass(frozen=True)
class Pace:
    """The listener has audio buffered, so the next token is not needed before `due`."""

    stream: int
    due: float  # on `time.monotonic`


class Output(NamedTuple):
    stream: int
    token: int | None = None  # None during prefill
    stop: Stop | EngineError | None = None
