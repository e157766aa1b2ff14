"""One client's session: its events become commands to a call, and the call's events go back to it."""

import asyncio
import base64
import itertools
import logging
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from s2s import events
from s2s.audio.formats import AudioFormat
from s2s.call import commands
from s2s.call.text_only import TEXT_ONLY
from s2s.errors import Overloaded
from s2s.messages import Message
from s2s.transports.line import HangUpReason, Line, OpenLine
from s2s.transports.realtime import requests
from s2s.transports.realtime.announcer import TRANSCRIPTION_ERRORS, Announcer, encode_error, new_id
from s2s.transports.realtime.formats import FORMATS
from s2s.transports.realtime.options import ReplyOptions
from s2s.transports.realtime.requests import Refusal
from s2s.transports.realtime.setup import Setup
from s2s.transports.time_budget import REST_SECONDS, TimeBudget
from s2s.transports.transcription.service import INAUDIBLE

log = logging.getLogger(__name__)

_FAULT_CODES = {
    "reply_active": "conversation_already_has_active_response",
    "no_reply": "response_cancel_not_active",
    "no_audio": "input_audio_buffer_commit_empty",
    "unknown_id": "item_not_found",
    "bad_value": "invalid_value",
}
_NO_RESPONSE = "Cancellation failed: no active response found."  # LiveKit looks for the first two words
_AUDIO_STEP_CHARS = 2**18  # of base64, decoded at once: 4 s of PCM, in whole samples
_IDLE_PROMPT = "(The user has been silent for a while.)"  # given to the LLM on an idle timeout


class RequestId(NamedTuple):
    """Goes with a command, and comes back on the event that answers it."""

    number: int  # clients need not name their events, nor name them uniquely
    type: str
    event_id: str | None


_INTERNAL = RequestId(-1, "", None)  # for the session's own commands, whose failure the client is not told of


def _concerns_client(request_id: Hashable) -> bool:
    """A command with another kind of id came from elsewhere, such as MQTT, and is answered there."""
    return request_id is None or (isinstance(request_id, RequestId) and request_id != _INTERNAL)


class Peer(Protocol):
    """The connection to the client: a WebSocket or WebRTC."""

    has_audio_track: bool

    def send(self, message: str) -> None: ...

    def disconnect(self) -> None: ...


class Session:
    """The `Translator` of one line. It runs on the event loop, so all that it sends has one order."""

    def __init__(
        self, setup: Setup, peer: Peer, open_line: OpenLine = Line, *, own_events: bool = False
    ) -> None:
        self.failed = False
        self._id = new_id("sess")
        self._setup, self._peer = setup, peer
        self._announcer = Announcer(peer.send, has_audio_track=peer.has_audio_track, own_events=own_events)
        self._numbers = itertools.count()
        self._budget = TimeBudget()
        # Requests that the call has not yet answered.
        self._pending_responses: dict[Hashable, ReplyOptions] = {}
        self._pending_spoken_items: dict[Hashable, str] = {}  # the item's id
        self._has_new_audio = False  # since the client's last commit or clear
        self._committing = False  # the call has reached a commit, and the next turn to end answers it
        self._commit_has_audio = False
        self._placeholder_turns: set[str] = set()
        self._may_greet = True
        self._reported_ignored = False
        self._last_failure = ""
        config = setup.first_config()
        start_call = partial(
            setup.assistant.call, settings=config.settings, rules=config.rules, admission=setup.admission
        )
        self.line = open_line(start_call, self)
        self.call = self.line.call
        session = setup.describe(self._id, self.call.settings)
        if self.call.text_only:
            self._announcer.emit("session.created", session=session, text_only=True)
            self.call.greet()  # there is no audio to wait for
        else:
            self._announcer.emit("session.created", session=session)
        if self.call.rules.wake_phrases:
            self._announcer.emit("s2s.wake", awake=False)

    def greet(self) -> None:
        """Call this once audio flows. It greets, unless the client has spoken first or controls the turns."""
        if self._may_greet and self.call.rules.detect:
            self.call.greet()
        self._may_greet = False

    async def receive(self, message: str | bytes) -> None:
        """One message at a time. It waits only if this client has had more than its share of time."""
        if self.line.closed:
            return
        if len(message) > requests.MAX_EVENT:  # the socket has just taken its time over it
            await asyncio.sleep(REST_SECONDS)
        self._budget.start()
        data: dict[str, Any] = {}
        try:
            data = requests.read_json(message)
            if (audio := requests.plain_audio(data)) is not None:
                await self._append(audio)
            else:
                await self._handle_request(requests.read_request(data, len(message)))
        except Refusal as refusal:
            self._refuse(data, refusal)
        except Overloaded as error:
            self._refuse(data, Refusal("rate_limit_exceeded", str(error)))
        await self._budget.give_way()

    def receive_if_audio(self, message: bytes) -> bool:
        """A quicker `receive`, for a short message. It leaves anything but valid audio alone, and says so.

        The connection must count the time that it takes, and not call it while a `receive` is under way.
        """
        try:
            if (encoded := requests.plain_audio(requests.read_json(message))) is None:
                return False
            self._hear(base64.b64decode(encoded, validate=True), self._input_format())
        except (Refusal, Overloaded, ValueError):  # `receive` tells the client why
            return False
        return True

    def _refuse(self, data: dict[str, Any], refusal: Refusal) -> None:
        event_id = data["event_id"][: requests.MAX_ID] if isinstance(data.get("event_id"), str) else None
        self._peer.send(encode_error(refusal.code, str(refusal), refusal.param, event_id))

    # From the client

    async def _handle_request(self, request: requests.Request) -> None:
        request_id = RequestId(next(self._numbers), request.type, request.event_id)
        send = self.line.send
        match request:
            case requests.AudioAppend():
                await self._append(request.audio)
            case requests.SessionUpdate():
                self._update(request.session)
            case requests.AudioCommit():
                self.line.when_reached(partial(self._commit_reached, self._has_new_audio))
                send(commands.Commit(), request_id)
                self._has_new_audio = False
            case requests.AudioClear():
                send(commands.Clear())
                # OpenAI's Agents SDK takes this to mean that every earlier turn has been announced.
                self.line.when_reached(partial(self._announcer.emit, "input_audio_buffer.cleared"))
                self._has_new_audio = False
            case requests.ItemCreate() | requests.ResponseCreate() if self._setup.options.transcribes:
                raise Refusal(
                    "invalid_event", f"A transcription session does not take {request.type}.", "type"
                )
            case requests.ItemCreate():
                self._add(request, request_id)
            case requests.ItemRetrieve() if request.item_id == self._reply_id:
                self._announcer.retrieved(request.item_id, Message("assistant", ""))
            case requests.ItemRetrieve():
                send(commands.Retrieve(request.item_id), request_id)
            case requests.ItemDelete():
                if request.item_id == self._reply_id:  # a reply enters the history when it ends
                    send(commands.Cancel(), _INTERNAL)
                # The history may have forgotten an old item, which the client cannot know.
                known = self._announcer.has_item(request.item_id)
                send(commands.Delete(request.item_id, missing_ok=known), request_id)
            case requests.ItemTruncate() if request.item_id in self._announcer.out_of_band_items:
                send(commands.Cancel(request.item_id), _INTERNAL)
                self._announcer.audio_cut(request.item_id, request.audio_end_ms / 1000)
            case requests.ItemTruncate():
                send(commands.Truncate(request.item_id, request.audio_end_ms / 1000), request_id)
            case requests.ResponseCreate():
                options, settings = self._setup.for_response(request.response, self.call.settings)
                self._report_ignored(request.response)
                text = options.text_to_recite
                send(
                    commands.Recite(text) if text else commands.Respond(settings, options.scope()), request_id
                )
                self._pending_responses[request_id] = options
                self._may_greet &= options.out_of_band and not options.speaks
            case requests.ResponseCancel():
                replies = {response.id: reply_id for reply_id, response in self._announcer.responses.items()}
                if request.response_id and request.response_id not in replies:
                    raise Refusal("response_cancel_not_active", _NO_RESPONSE, "response_id")
                send(commands.Cancel(replies.get(request.response_id or "")), request_id)
            case requests.OutputClear():
                if not self._peer.has_audio_track:
                    raise Refusal("invalid_event", f"{request.type} is for WebRTC only.", "type")
                send(commands.Cancel(), _INTERNAL)
                self._announcer.output_cleared()

    @property
    def _reply_id(self) -> str | None:
        """The active reply, as far as the client has been told."""
        return self._announcer.response.item.id if self._announcer.response else None

    def _update(self, changes: dict[str, Any]) -> None:
        setup, command = self._setup.update(changes, self.call.settings)
        if (
            self._announcer.has_spoken
            and setup.options.audio.output.voice != self._setup.options.audio.output.voice
        ):
            message = "The voice cannot change once the session has produced audio."
            raise Refusal("cannot_update_voice", message, "session.audio.output.voice")
        self.line.send(command)
        self._setup = setup
        self._report_ignored(changes)
        self._announcer.emit("session.updated", session=setup.describe(self._id, self.call.settings))

    def _report_ignored(self, changes: dict[str, Any]) -> None:
        ignored = [key for key in self._setup.ignored_keys if changes.get(key) not in (None, "", [], "auto")]
        if ignored and not self._reported_ignored:
            self._reported_ignored = True
            log.warning(
                "%s: ignored the client's %s, since this server has tools or agents of its own. "
                "Put them in the client secret's session.",
                self.call.id,
                " and ".join(ignored),
            )

    def _input_format(self) -> AudioFormat:
        if self.call.text_only:
            raise Refusal("text_only", TEXT_ONLY, "type")
        if self._peer.has_audio_track:
            raise Refusal("invalid_event", "Over WebRTC, send audio on the track.", "type")
        return FORMATS[self._setup.options.audio.input.format.type]

    def _hear(self, data: bytes, format: AudioFormat) -> None:
        self.greet()
        self.line.hear(data, format)
        self._has_new_audio |= bool(data)

    async def _append(self, encoded: str) -> None:
        format = self._input_format()
        self.line.check_rate(format.seconds(len(encoded) * 3 / 4))  # before the cost of decoding
        try:
            pieces: deque[bytes] = deque()
            for start in range(0, len(encoded), _AUDIO_STEP_CHARS):
                if start:
                    await self._budget.give_way()
                pieces.append(base64.b64decode(encoded[start : start + _AUDIO_STEP_CHARS], validate=True))
            if pieces:
                format.check(pieces[-1])  # if it ends in half a sample, none of it is heard
            self.greet()
            while pieces:
                self._hear(pieces.popleft(), format)
                await self._budget.give_way()
        except ValueError:
            name = self._setup.options.audio.input.format.type
            message = f"audio must be base64 of mono {name}; PCM has whole 16-bit samples at 24 kHz."
            raise Refusal("invalid_value", message, "audio") from None

    def _add(self, request: requests.ItemCreate, request_id: RequestId) -> None:
        item, message = request.item, request.item.message()
        self._setup.check_item(message)
        item_id = item.id or new_id("item")
        after = None if request.previous_item_id == self._reply_id else request.previous_item_id
        self.line.send(commands.Add(message, item_id, after), request_id)
        if item.spoken:
            self._pending_spoken_items[request_id] = item_id
        self._may_greet &= message.role == "system"

    # From the line

    def on_audio(self, data: bytes) -> None:
        self._announcer.reply_audio(data)

    def on_hang_up(self, reason: HangUpReason | None) -> None:
        if reason:
            self._peer.send(encode_error(reason.code, reason.message, ours=reason.by_server))
        self._peer.disconnect()

    def on_event(self, event: events.Event) -> None:
        announcer = self._announcer
        match event:
            case events.ActivityChanged():
                announcer.emit("s2s.activity", activity=event.activity)
            case events.IdleTimeout():
                self._timed_out(event)
            case events.WakeChanged():
                announcer.emit("s2s.wake", awake=event.awake)
            case events.SpeechStarted() if self.call.rules.detect:
                announcer.speech_started(event)
            case events.PartialTranscript():
                announcer.emit("s2s.partial_transcript", item_id=event.turn_id, text=event.text)
            case events.TurnCommitted() | events.TurnDropped():
                self._turn_ended(event)
            case events.MessageAdded():
                self._added(event)
            case events.MessageRetrieved():
                announcer.retrieved(event.message_id, event.message)
            case events.MessageDeleted():
                announcer.deleted(event.message_id)
            case events.ReplyStarted():
                self._reply_started(event)
            case events.ReplySounding():
                announcer.reply_sounding(event)
            case events.ReplyText():
                announcer.reply_text(event)
            case events.ReplyEnded():
                announcer.reply_ended(event, self._last_failure)
            case events.ReplyTruncated():
                announcer.truncated(event)
            case events.HandedOff():
                announcer.emit("s2s.handoff", agent=event.agent)
            case events.Custom():
                announcer.emit("s2s.custom", name=event.name, data=event.data)
            case events.Fault() if _concerns_client(event.request_id):
                self._fault(event)

    def _reply_started(self, event: events.ReplyStarted) -> None:
        asked = self._pending_responses.pop(event.request_id, None)
        options = asked or self._setup.in_force(self._setup.options, self.call.settings)
        self._announcer.reply_started(event, options)
        if options.speaks and not self._peer.has_audio_track:
            self.line.play(event.reply_id, FORMATS[options.audio.output.format.type])

    def _added(self, event: events.MessageAdded) -> None:
        if self._setup.locked and event.role == "system":
            return  # the server's program added it, so it is as private as the instructions
        if event.message_id in self._placeholder_turns:
            self._placeholder_turns.remove(event.message_id)
            return
        asked = next(
            (key for key, item_id in self._pending_spoken_items.items() if item_id == event.message_id), None
        )
        self._announcer.added(event, spoken=bool(self._pending_spoken_items.pop(asked, None)))

    def _commit_reached(self, has_audio: bool) -> None:
        self._committing, self._commit_has_audio = True, has_audio

    def _turn_ended(self, event: events.TurnCommitted | events.TurnDropped) -> None:
        self._announcer.speech_stopped(event)
        reason = event.reason if isinstance(event, events.TurnDropped) else None
        # A commit gets its item even if it has no words.
        asked, self._committing = self._committing and reason != "cleared", False
        if asked or reason is None or reason in TRANSCRIPTION_ERRORS:
            self._announcer.turn(event.turn_id)
            if reason:
                self._add_placeholder(event.turn_id, "")
            transcribes = self._setup.options.transcribes
            if transcribes and isinstance(event, events.TurnDropped) and reason == "unreadable":
                event = replace(event, reason="no_words", text=INAUDIBLE)  # the Agents SDK stops at a failure
            if self._setup.options.audio.input.transcription:
                self._announcer.transcript(event)
        if reason:
            self._announcer.emit("s2s.turn_dropped", item_id=event.turn_id, reason=reason)

    def _add_placeholder(self, turn_id: str, text: str) -> None:
        """Add a turn with no transcript to the history, since the client knows its id and may use it."""
        with suppress(Overloaded):
            self.line.send(commands.Add(Message("user", text), turn_id), _INTERNAL)
            self._placeholder_turns.add(turn_id)

    def _fault(self, fault: events.Fault) -> None:
        self._pending_responses.pop(fault.request_id, None)
        self._pending_spoken_items.pop(fault.request_id, None)
        if fault.code == "no_audio":
            if self._committing and self._commit_has_audio:
                # It was silence, or the VAD ended the turn first. LiveKit and Pipecat would stop at an error.
                self._turn_ended(events.TurnDropped(new_id("turn"), "no_words", "", 0, 0))
                return
            self._committing = False
        if ours := fault.code == "stage_failed":
            self._last_failure = fault.message
            self.failed |= fault.stage in ("vad", "call")
            if not (self.failed or self._announcer.own_events):
                return  # only the response or transcription fails, since Pipecat stops reading at an `error`
        request = fault.request_id if isinstance(fault.request_id, RequestId) else _INTERNAL
        code = _FAULT_CODES.get(fault.code, fault.code)
        if request.type == "conversation.item.retrieve":
            code = "item_retrieve_invalid_item_id"  # Pipecat hangs up on any other
        message = _NO_RESPONSE if fault.code == "no_reply" else fault.message
        self._peer.send(encode_error(code, message, None, request.event_id, ours=ours))

    def _timed_out(self, event: events.IdleTimeout) -> None:
        turn_id = new_id("turn")
        self._announcer.timed_out(turn_id, event.start, event.end)
        self._add_placeholder(turn_id, _IDLE_PROMPT)
        if self.call.rules.respond:
            with suppress(Overloaded):
                self.line.send(commands.Respond(), _INTERNAL)


Connect = Callable[[Peer], Session]
