"""One client's session: its events become commands to a call, and the call's events go back to it."""

import asyncio
import base64
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from s2s import events
from s2s.errors import Overloaded
from s2s.messages import Message, Samples
from s2s.transports.realtime import requests
from s2s.transports.realtime.announcer import TRANSCRIPTION_ERRORS, Announcer, encode_error, new_id
from s2s.transports.realtime.formats import RATE
from s2s.transports.realtime.intake import Intake
from s2s.transports.realtime.options import ReplyOptions
from s2s.transports.realtime.requests import Refusal
from s2s.transports.realtime.setup import Setup

log = logging.getLogger(__name__)

MAX_UNSENT_BYTES = 4 * 2**20  # about a minute of audio

_FAULT_CODES = {
    "reply_active": "conversation_already_has_active_response",
    "no_reply": "response_cancel_not_active",
    "no_audio": "input_audio_buffer_commit_empty",
    "unknown_id": "item_not_found",
    "bad_value": "invalid_value",
}
_NO_RESPONSE = "Cancellation failed: no active response found."  # LiveKit looks for the first two words
_QUIET = "quiet"  # the request id of a command whose refusal the client need not hear of
_SILENCE = "(The user has been silent for a while.)"  # what the LLM hears on an idle timeout


class Peer(Protocol):
    """The transport's end."""

    has_audio_track: bool

    def send(self, message: str) -> None: ...

    def hang_up(self) -> None: ...


class Session:
    """Lives on the event loop that made it, so all that it sends has one order."""

    def __init__(
        self,
        setup: Setup,
        peer: Peer,
        *,
        own_events: bool = False,
        max_seconds: float | None = None,
    ) -> None:
        self.closed = False
        self.failed = False
        self.on_close: Callable[[], object] = lambda: None
        self._id = new_id("sess")
        self._loop = asyncio.get_running_loop()
        self._setup, self._peer = setup, peer
        self._out = Announcer(peer.send, has_audio_track=peer.has_audio_track, own_events=own_events)
        self._wake: Callable[[], object] = lambda: None
        self._numbers = itertools.count()
        # What the call has been asked for and has not yet answered.
        self._responses: dict[str | None, ReplyOptions] = {}  # by request id
        self._spoken_items: dict[str | None, str] = {}  # by request id
        self._wordless_turns: set[str] = set()
        self._commits = 0
        self._may_greet = True
        self._ignored_instructions = False
        self._failure = ""
        self._activity: events.Activity = "listening"
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self.call = setup.agent.call(
            lambda event: self._soon(self._announce, event),
            output_rate=RATE,
            settings=setup.settings,
            rules=setup.rules,
        )
        self._intake = Intake(self.call.hear)
        if max_seconds:
            message = f"The call has reached this server's limit of {max_seconds:g} s."
            self._timers["limit"] = self._loop.call_later(max_seconds, self.end, "session_expired", message)
        self._out.emit("session.created", session=setup.describe(self._id))
        if setup.rules.wake_phrases:
            self._out.emit("s2s.wake", awake=False)

    @property
    def reply_id(self) -> str | None:
        """The reply that the client has been told of, and whose audio may therefore be sent."""
        return self._out.response.item.id if self._out.response else None

    def on_audio(self, wake: Callable[[], object]) -> None:
        """Call this, on the loop, whenever there may be new audio of `reply_id` to take."""
        self._wake = wake
        self.call.speaker.on_audio(lambda: self._soon(wake))

    def send_audio(self, samples: Samples) -> None:
        if len(samples):
            self._out.reply_audio(samples)

    def hear(self, pcm16: bytes, rate: int) -> None:
        """For an audio track, which has no event to refuse and cannot be asked to slow down."""
        if self.closed:
            return
        try:
            self._intake.check_pace(len(pcm16) / 2 / rate)
            self._hear(pcm16, rate)
        except Overloaded as error:
            self.end("rate_limit_exceeded", str(error))

    def greet(self) -> None:
        """Media flows. Greet, unless the client has opened the conversation or takes the turns itself."""
        if self._may_greet and self.call.rules.detect:
            self.call.greet()
        self._may_greet = False

    def receive(self, message: str | bytes) -> None:
        if self.closed:
            return
        data: dict[str, Any] = {}
        try:
            data = requests.read_json(message)
            self._obey(requests.read_request(data))
        except (Refusal, Overloaded) as error:
            refusal = error if isinstance(error, Refusal) else Refusal("rate_limit_exceeded", str(error))
            event_id = data["event_id"][:512] if isinstance(data.get("event_id"), str) else None
            self._peer.send(encode_error(refusal.code, str(refusal), refusal.param, event_id))

    def end(self, code: str, reason: str, *, ours: bool = False) -> None:
        """Hang up, and say why."""
        if not self.closed:
            self._peer.send(encode_error(code, reason, ours=ours))
            self._peer.hang_up()

    def close(self) -> None:
        self.closed = True
        self.call.close()
        self.on_close()
        for timer in self._timers.values():
            timer.cancel()

    # From the client

    def _obey(self, request: requests.Request) -> None:
        # Clients need not name their events, nor name them uniquely.
        request_id = f"{next(self._numbers)}:{request.type}:{request.event_id or ''}"
        match request:
            case requests.AudioAppend():
                self._append(request.audio)
            case requests.SessionUpdate():
                self._update(request.session)
            case requests.AudioCommit():
                self.call.commit(request_id)
                self._commits += 1
            case requests.AudioClear():
                self.call.clear()
                self._out.emit("input_audio_buffer.cleared")
            case requests.ItemCreate():
                self._add(request, request_id)
            case requests.ItemRetrieve() if request.item_id == self.reply_id:
                self._out.retrieved(request.item_id, Message("assistant", ""))
            case requests.ItemRetrieve():
                self.call.retrieve(request.item_id, request_id)
            case requests.ItemDelete():
                if request.item_id == self.reply_id:  # a reply enters the history when it ends
                    self.call.cancel(_QUIET)
                # The history may have forgotten an old item, which the client cannot know.
                self.call.delete(request.item_id, request_id, missing_ok=self._out.has_item(request.item_id))
            case requests.ItemTruncate() if request.item_id in self._out.out_of_band_items:
                self.call.cancel(_QUIET, request.item_id)
                self._out.audio_cut(request.item_id, request.audio_end_ms / 1000)
            case requests.ItemTruncate():
                self.call.truncate(request.item_id, request.audio_end_ms / 1000, request_id)
            case requests.ResponseCreate():
                options, settings = self._setup.for_response(request.response)
                self._report_ignored_instructions(request.response)
                self.call.respond(request_id, settings, options.scope())
                self._responses[request_id] = options
                self._may_greet &= options.out_of_band and not options.speaks
            case requests.ResponseCancel():
                replies = {response.id: reply_id for reply_id, response in self._out.responses.items()}
                if request.response_id and request.response_id not in replies:
                    raise Refusal("response_cancel_not_active", _NO_RESPONSE, "response_id")
                self.call.cancel(request_id, replies.get(request.response_id or ""))
            case requests.OutputClear():
                if not self._peer.has_audio_track:
                    raise Refusal("invalid_event", f"{request.type} is for WebRTC only.", "type")
                self.call.cancel(_QUIET)
                self._out.output_cleared()

    def _update(self, changes: dict[str, Any]) -> None:
        setup = self._setup.updated(changes)
        if (
            self._out.has_spoken
            and setup.options.audio.output.voice != self._setup.options.audio.output.voice
        ):
            message = "The voice cannot change once the session has produced audio."
            raise Refusal("cannot_update_voice", message, "session.audio.output.voice")
        self.call.configure(setup.settings, setup.rules)
        self._setup = setup
        self._report_ignored_instructions(changes)
        self._out.emit("session.updated", session=setup.describe(self._id))
        self._await_idle()

    def _report_ignored_instructions(self, changes: dict[str, Any]) -> None:
        if self._setup.locked and changes.get("instructions") and not self._ignored_instructions:
            self._ignored_instructions = True
            log.warning(
                "%s: ignored the client's instructions, since this server has tools of its own. "
                "Put them in the client secret's session.",
                self.call.id,
            )

    def _append(self, encoded: str) -> None:
        if self._peer.has_audio_track:
            raise Refusal("invalid_event", "Over WebRTC, send audio on the track.", "type")
        format = self._setup.options.audio.input.format
        self._intake.check_pace(format.seconds(len(encoded) * 3 / 4))
        try:
            pcm16 = format.decode(base64.b64decode(encoded, validate=True))
        except ValueError:
            message = f"audio must be base64 of mono {format.type}; PCM has whole 16-bit samples at 24 kHz."
            raise Refusal("invalid_value", message, "audio") from None
        self.greet()
        self._hear(pcm16, format.rate)

    def _hear(self, pcm16: bytes, rate: int) -> None:
        if not self._intake.seconds:
            self._await_idle()
        self._intake.take(pcm16, rate)

    def _add(self, request: requests.ItemCreate, request_id: str) -> None:
        item, message = request.item, request.item.message()
        self._setup.check_item(message)
        item_id = item.id or new_id("item")
        after = None if request.previous_item_id == self.reply_id else request.previous_item_id
        tools: dict[str, Any] = {"tool_calls": message.tool_calls, "call_id": message.call_id}
        self.call.add(message.role, message.text, item_id, request_id, after=after, **tools)
        if item.spoken:
            self._spoken_items[request_id] = item_id
        self._may_greet &= message.role == "system"

    # From the call

    def _announce(self, event: events.Event) -> None:
        out = self._out
        match event:
            case events.ActivityChanged():
                self._activity = event.activity
                self._await_idle()
                out.emit("s2s.activity", activity=event.activity)
            case events.WakeChanged():
                out.emit("s2s.wake", awake=event.awake)
            case events.SpeechStarted() if self.call.rules.detect:
                out.speech_started(event)
            case events.PartialTranscript():
                out.emit("s2s.partial_transcript", item_id=event.turn_id, text=event.text)
            case events.TurnCommitted() | events.TurnDropped():
                self._turn_ended(event)
            case events.MessageAdded():
                self._added(event)
            case events.MessageRetrieved():
                out.retrieved(event.message_id, event.message)
            case events.MessageDeleted():
                out.deleted(event.message_id)
            case events.ReplyStarted():
                out.reply_started(event, self._responses.pop(event.request_id, self._setup.options))
                self._wake()
            case events.ReplySounding():
                out.reply_sounding(event)
            case events.ReplyText():
                out.reply_text(event)
            case events.ReplyEnded():
                out.reply_ended(event, self._failure)
            case events.ReplyTruncated():
                out.truncated(event)
            case events.Fault() if event.request_id != _QUIET:
                self._fault(event)
            case events.CallEnded():  # by a fault, or by the program that embeds the server
                self._peer.hang_up()

    def _added(self, event: events.MessageAdded) -> None:
        if self._setup.locked and event.role == "system":
            return  # from the program that embeds the server, and as private as the instructions
        if event.message_id in self._wordless_turns:
            self._wordless_turns.remove(event.message_id)
            return
        asked = next(
            (key for key, item_id in self._spoken_items.items() if item_id == event.message_id), None
        )
        self._out.added(event, spoken=bool(self._spoken_items.pop(asked, None)))

    def _turn_ended(self, event: events.TurnCommitted | events.TurnDropped) -> None:
        self._out.speech_stopped(event)
        reason = event.reason if isinstance(event, events.TurnDropped) else None
        asked = self._commits > 0 and reason != "cleared"  # a commit gets its item even if it has no words
        self._commits -= asked
        if asked or reason is None or reason in TRANSCRIPTION_ERRORS:
            self._out.turn(event.turn_id)
            if reason:
                self._keep_wordless(event.turn_id, "")
            if self._setup.options.audio.input.transcription:
                self._out.transcript(event)
        if reason:
            self._out.emit("s2s.turn_dropped", item_id=event.turn_id, reason=reason)

    def _keep_wordless(self, turn_id: str, text: str) -> None:
        """The client has been told of this item, so it must be there to retrieve, follow or delete."""
        with suppress(Overloaded):
            self.call.add("user", text, turn_id, _QUIET)
            self._wordless_turns.add(turn_id)

    def _fault(self, fault: events.Fault) -> None:
        self._responses.pop(fault.request_id, None)
        self._spoken_items.pop(fault.request_id, None)
        self._commits = max(self._commits - (fault.code == "no_audio"), 0)
        if ours := fault.code == "stage_failed":
            self._failure = fault.message
            self.failed |= fault.stage in ("vad", "call")
            if not (self.failed or self._out.own_events):
                return  # the response or the transcription fails. Pipecat would stop reading at an `error`
        kind, _, event_id = (fault.request_id or "").partition(":")[2].partition(":")
        code = _FAULT_CODES.get(fault.code, fault.code)
        if kind == "conversation.item.retrieve":
            code = "item_retrieve_invalid_item_id"  # Pipecat hangs up on any other
        message = _NO_RESPONSE if fault.code == "no_reply" else fault.message
        self._peer.send(encode_error(code, message, None, event_id or None, ours=ours))

    def _await_idle(self) -> None:
        if timer := self._timers.pop("idle", None):
            timer.cancel()
        patience = getattr(self._setup.options.audio.input.turn_detection, "idle_timeout_ms", None)
        if patience and self._activity == "listening":
            self._timers["idle"] = self._loop.call_later(
                patience / 1000, self._timed_out, self._intake.seconds
            )

    def _timed_out(self, start: float) -> None:
        turn_id = new_id("turn")
        self._out.timed_out(turn_id, start, self._intake.seconds)
        self._keep_wordless(turn_id, _SILENCE)
        if self.call.rules.respond:
            with suppress(Overloaded):
                self.call.respond(_QUIET)

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """From the call's threads to the loop, which may be gone while they wind down."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(lambda: self.closed or callback(*arguments))


Connect = Callable[[Peer], Session]
