"""What handlers pass to each other. None has a routing id: a queue belongs to one job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono samples in [-1, 1]. VAD, turn and STT stages get 16 kHz; a TTS yields its own rate."""

    samples: Samples
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


@dataclass(frozen=True)
class Speech:
    """A VAD's verdict on one short frame. The frames, joined, are the audio that it was given."""

    audio: Audio
    probability: float


@dataclass(frozen=True)
class WakeWord:
    """A wake stage has detected one in the audio that it has just passed on."""


@dataclass(frozen=True)
class Transcript:
    """What an utterance said; empty when it held no words."""

    text: str
    language: str | None = None  # ISO 639-1, when the STT is sure of it
    unreadable: bool = False  # there was speech that the STT could not read, or read only in part
    doubtful: bool = False  # a few words that may be only a noise, and so do not stop a reply
    partial: bool = False  # a streaming STT's guess at the turn so far, which the next one replaces


@dataclass(frozen=True)
class Pause:
    """Asks a streaming STT for the final text of the turn so far. More audio may follow."""


@dataclass(frozen=True)
class Finished:
    """A turn stage's chance that the speaker has finished."""

    probability: float


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON schema


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON
    id: str = ""  # an LLM may leave it out: the call gives each its own
    origin: Any = field(default=None, compare=False, repr=False)  # the LLM's own; it comes back in prompts


@dataclass(frozen=True)
class Message:
    role: Role
    text: str
    tool_calls: tuple[ToolCall, ...] = ()  # by the assistant
    call_id: str | None = None  # of a tool's result: the call that it answers


@dataclass(frozen=True)
class Prompt:
    """The instructions as a system message, if there are any, and then the conversation."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True)
class Text:
    """Tokens when it leaves an LLM; a clause or more from there on."""

    text: str
    written: str | None = None  # the form to show, where it is not the form to speak


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    output_tokens: int
    incomplete: bool = False  # a token limit cut the reply short


class Fit(IntEnum):
    """How much a text is like a command."""

    NONE = 0
    NEAR = 1  # it is no command, but may be one that was misheard
    ODD = 2  # it is one, with an unusual name in it
    FULL = 3


class Expected(Protocol):
    """The commands that a short turn may be, for an STT that is unsure of it."""

    @property
    def phrases(self) -> str:
        """For an STT to lean towards: on each line a sentence, or a name with no full stop."""

    def fit(self, text: str) -> Fit: ...

    def hint(self, text: str, confidence: float) -> str:
        """For a second reading, if this needs one. `confidence` is its tokens' mean log probability."""

    def choose(self, best: str, guesses: Mapping[str, float]) -> str:
        """`best`, or a guess that makes more sense. Each comes with its log probability."""


@dataclass(frozen=True)
class Settings:
    """What a call or a speech request asks of the handlers. None leaves a handler's own choice."""

    instructions: str = ""
    language: str | None = None  # ISO 639-1: STT must hear it, and a TTS should speak it if it can
    last_language: str | None = None  # what the caller spoke last: the guess to keep when unsure
    max_tokens: int | None = None
    tools: tuple[Tool, ...] = ()  # those that the client runs
    tool_choice: str = "auto"  # or "none", "required" or a tool's name
    speak: bool = True  # False: the reply is text alone
    voice: str | None = None
    speed: float = 1.0  # of a call's speech; it is applied after the TTS
    style: str | None = None  # how to speak, in words
    live_text: bool = False  # the Texts are fragments of one utterance; see Handler.takes_live_text
    tts_options: Mapping[str, Any] = field(default_factory=dict)  # overrides that one TTS understands
    stt_prompt: str | None = None  # names and other words that the STT should expect
    stt_expects: Callable[[str | None, str], Expected | None] | None = None  # given a call's id and language
