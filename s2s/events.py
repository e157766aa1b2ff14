"""What a call tells its listener, in order, from the call's own thread.

A user's turn: SpeechStarted, any PartialTranscripts, then one of TurnCommitted and TurnDropped.
Sound over a reply is announced only once it is known to interrupt; otherwise it has only TurnDropped.
Speech that a sleeping call overhears also has only TurnDropped, with none of its words.
A reply: ReplyStarted, any of ReplySounding and ReplyText, then exactly one ReplyEnded.
Replies overlap only when a Realtime client asks for a written one out of band.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from s2s.errors import RefusalCode
from s2s.messages import Message, Role, ToolCall, Usage

Activity = Literal["listening", "hearing", "thinking", "speaking"]
DropReason = Literal[
    "no_words", "backchannel", "echo", "cleared", "failed", "unreadable", "asleep", "wake_phrase"
]
Outcome = Literal["completed", "incomplete", "interrupted", "cancelled", "failed"]


@dataclass(frozen=True)
class CallStarted:
    """The first event."""


@dataclass(frozen=True)
class CallEnded:
    """The last event."""


@dataclass(frozen=True)
class ActivityChanged:
    """What the call is doing. It says "hearing" as soon as a reply pauses."""

    activity: Activity


@dataclass(frozen=True)
class WakeChanged:
    """Only for a call with a wake phrase or word, which starts asleep."""

    awake: bool


@dataclass(frozen=True)
class IdleTimeout:
    """The call has been "listening" for `Rules.idle_timeout`. It comes once for each such stretch."""

    start: float  # seconds into the call's input
    end: float


@dataclass(frozen=True)
class SpeechStarted:
    """If it interrupts a reply, that reply's ReplyEnded follows."""

    turn_id: str
    start: float  # seconds into the call's input, pre-roll included


@dataclass(frozen=True)
class PartialTranscript:
    """The whole turn so far; it replaces the one before."""

    turn_id: str
    text: str


@dataclass(frozen=True)
class TurnCommitted:
    turn_id: str
    text: str
    language: str | None
    start: float
    end: float
    capped: bool  # the length limit ended it, not the speaker


@dataclass(frozen=True)
class TurnDropped:
    turn_id: str
    reason: DropReason
    text: str
    start: float
    end: float


@dataclass(frozen=True)
class KeysPressed:
    """A turn on a telephone's keypad. The MessageAdded that tells the LLM follows."""

    keys: str  # without the # that ended them


@dataclass(frozen=True)
class MessageAdded:
    """The answer to `Call.add`."""

    message_id: str
    role: Role
    text: str
    tool_calls: tuple[ToolCall, ...]
    call_id: str | None
    previous_id: str | None


@dataclass(frozen=True)
class MessageRetrieved:
    message_id: str
    message: Message


@dataclass(frozen=True)
class MessageDeleted:
    message_id: str


@dataclass(frozen=True)
class HistoryTrimmed:
    """The conversation outgrew the LLM. Old tool results are shortened first, and then old turns go."""

    shortened: tuple[str, ...]  # the ids of tool results that now hold only their start
    removed: tuple[str, ...]  # the ids of messages, turns and replies


@dataclass(frozen=True)
class ReplyStarted:
    reply_id: str
    request_id: Any  # as given to `Call.send`; None when a turn asked for it


@dataclass(frozen=True)
class Delays:
    """Where the time went, in ms, from the user's last sound to the reply's first. The parts add up."""

    vad_ms: int  # noticing the silence
    stt_ms: int
    llm_ms: int  # to the first clause, with any tools that ran before it
    tts_ms: int
    wait_ms: int  # ready, and waiting to be sure that the turn is over
    total_ms: int


@dataclass(frozen=True)
class ReplySounding:
    """The speaker took the reply's first samples."""

    reply_id: str
    delays: Delays


@dataclass(frozen=True)
class ReplyText:
    """The piece that has just begun to play. Pieces carry their own spaces."""

    reply_id: str
    text: str


@dataclass(frozen=True)
class ReplyEnded:
    """A token limit makes it "incomplete", speech "interrupted", and a command or hang-up "cancelled"."""

    reply_id: str
    outcome: Outcome
    text: str  # what was heard, which is what history keeps
    seconds: float  # of audio played
    delays: Delays | None
    underruns: int
    usage: Usage | None
    tool_calls: Mapping[str, ToolCall]  # for the client to run, by the id of each one's message


@dataclass(frozen=True)
class ToolStarted:
    """One of the server's own tools. When all that one reply called have finished, a reply follows."""

    call: ToolCall


@dataclass(frozen=True)
class ToolFinished:
    call: ToolCall
    result: str
    failed: bool


@dataclass(frozen=True)
class HandedOff:
    """Another agent has the call. Every reply that is asked for from now on is that agent's."""

    previous: str | None
    agent: str


@dataclass(frozen=True)
class Custom:
    """The program's own, from `Call.emit`."""

    name: str
    data: Any  # plain JSON values


@dataclass(frozen=True)
class ReplyTruncated:
    """The answer to the `Truncate` command."""

    reply_id: str
    text: str
    seconds: float


@dataclass(frozen=True)
class Fault:
    """A stage failed, or a command was refused. The call goes on, unless the stage is "vad" or "call"."""

    code: Literal["stage_failed"] | RefusalCode
    message: str
    stage: str | None = None
    request_id: Any = None


@dataclass(frozen=True)
class Recovered:
    """A handler failed, and its fallback took over or it was started again. The caller lost nothing."""

    message: str
    stage: str


Event = (
    CallStarted
    | CallEnded
    | ActivityChanged
    | WakeChanged
    | IdleTimeout
    | SpeechStarted
    | PartialTranscript
    | TurnCommitted
    | TurnDropped
    | KeysPressed
    | MessageAdded
    | MessageRetrieved
    | MessageDeleted
    | HistoryTrimmed
    | ReplyStarted
    | ReplySounding
    | ReplyText
    | ReplyEnded
    | ReplyTruncated
    | ToolStarted
    | ToolFinished
    | HandedOff
    | Custom
    | Fault
    | Recovered
)
