"""What the turn machine is told, and what it decides."""

from dataclasses import dataclass
from typing import Literal

from s2s.events import DropReason

# Events


@dataclass(frozen=True)
class Frame:
    probability: float
    seconds: float


@dataclass(frozen=True)
class Transcribed:
    request: int
    text: str
    aside: DropReason | None = None  # why these words are no reason to stop a reply, if they are not
    failed: bool = False
    addressed: bool = False  # it had a wake phrase, which `text` is without
    unreadable: bool = False  # `text` is not all that was said
    assent: bool = False  # the aside may answer a question that is being asked


@dataclass(frozen=True)
class Judged:
    request: int
    finished: float


@dataclass(frozen=True)
class Say:
    """As an event, words to speak when the floor is free. As a decision, like `Hold`."""

    text: str
    apology: bool = False


Signal = Literal[
    "push",
    "commit",
    "clear",
    "hush",  # forget what waits to be said
    "reply_ready",
    "reply_begun",  # on a client's command, after any held reply was discarded
    "reply_sounding",
    "question_asked",  # the reply that got an assent has played to its end, and did ask
    "reply_over",  # for any reason but our own Interrupt
    "reply_owed",  # tools have results to tell of
    "context_changed",  # a held reply no longer fits the history or the settings
]
Event = Frame | Transcribed | Judged | Say | Signal


# Decisions


@dataclass(frozen=True)
class Announce:
    start: float


@dataclass(frozen=True)
class Transcribe:
    request: int
    start: float
    end: float


@dataclass(frozen=True)
class Show:
    text: str


@dataclass(frozen=True)
class Hold:
    """Start a reply that makes no sound, event or history until it is released."""

    text: str | None  # the turn that it answers, unless history has it already


@dataclass(frozen=True)
class Commit:
    text: str
    start: float
    end: float
    capped: bool


@dataclass(frozen=True)
class Drop:
    reason: DropReason
    text: str
    start: float
    end: float


Action = Literal["forget_transcription", "discard", "release", "pause", "resume", "interrupt"]
Decision = Announce | Transcribe | Show | Hold | Say | Commit | Drop | Action
