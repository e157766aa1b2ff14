"""What the turn machine remembers."""

from dataclasses import dataclass
from typing import Literal

from s2s.call.turns.messages import Say
from s2s.events import DropReason


@dataclass
class Turn:
    start: float
    last_voice: float
    voiced: float  # seconds of speech in it
    reach: float = 0.0  # seconds before `start` with sounds that had no words on their own
    alone: bool = False  # its present pause is transcribed without those
    longest_pause: float = 0.0
    announced: bool = False
    request: int | None = None  # the transcription of its present pause; None while the user speaks
    end: float = 0.0  # of the audio in that request
    answered: bool = False  # that request's transcript is in
    text: str = ""  # the latest words, which may be from an earlier pause
    voiced_in_text: float = 0.0  # how much of `voiced` those words stand for
    finished: float | None = None
    closed_by: Literal["command", "cap"] | None = None
    ignored: bool = False  # it began while asleep, and has had no wake phrase
    began_asleep: bool = False  # so its first words may be someone else's
    void: DropReason | None = None  # why the transcript of its present pause cannot be answered

    @property
    def heard_from(self) -> float:
        return self.start if self.alone else self.start - self.reach


@dataclass(frozen=True)
class Cut:
    """The length limit ended a turn. Its speaker may be going on, so the answer waits."""

    until: float
    lost: DropReason | None  # why its words were not kept, if they were not


@dataclass
class State:
    turn: Turn | None = None
    reply: Literal["none", "held", "playing", "paused"] = "none"
    ready: bool = False  # the held reply could sound now
    owed: bool = False  # history ends with a turn or a result that is still to be answered
    onset: float = 0.0  # seconds of unbroken speech up to now
    floor: float = 0.0  # audio before this belongs to no new turn
    unread: tuple[float, float] | None = None  # from and to when the latest sounds without words lasted
    requests: int = 0
    waiting: tuple[Say, ...] = ()
    awake_until: float | None = None  # None while asleep, and without wake phrases
    turns_left: int = 0  # before the wake phrase is needed again
    cut: Cut | None = None
    assent: Turn | None = None  # a "yes" during a question, kept until the question is over
    sounding_since: float | None = None  # in half duplex, when a reply began whose echo has yet to be heard
    echo_delay: float = 0.0

    @property
    def replying(self) -> bool:
        return self.reply in ("playing", "paused")
