"""Tells a client what its call does, in the order that the protocol fixes."""

import base64
import json
import random
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from s2s import events
from s2s.messages import Message, ToolCall, Usage
from s2s.transports.api_errors import error_object
from s2s.transports.realtime.items import MAX_ITEMS, Item, Items, Json
from s2s.transports.realtime.options import ReplyOptions

_CANCELLED_BY = {"interrupted": "turn_detected", "cancelled": "client_cancelled"}
TRANSCRIPTION_ERRORS = {  # by the reason that a turn was dropped
    "failed": {"type": "server_error", "code": "stage_failed", "message": "Transcription failed."},
    "unreadable": {
        "type": "transcription_error",
        "code": "audio_unintelligible",
        "message": "The speech could not be read.",
    },
}
_rng = random.Random()
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def _event_id() -> str:
    return f"event_{_rng.getrandbits(96):024x}"  # not a secret, so a quick generator will do


def encode(kind: str, **fields: Any) -> str:
    return _to_json({"type": kind, "event_id": _event_id(), **fields})


def encode_error(
    code: str, message: str, param: str | None = None, event_id: str | None = None, *, ours: bool = False
) -> str:
    error = {**error_object(code, message, param, server_error=ours), "event_id": event_id}
    return encode("error", error=error)


@dataclass
class Response:
    id: str
    item: Item  # its message, whose id is the reply's
    options: ReplyOptions
    opened: bool = False  # the message is announced only once there is one, as a tool call may come alone
    sounding: bool = False
    clear_asked: bool = False

    @property
    def part(self) -> Json:
        return {"response_id": self.id, "item_id": self.item.id, "output_index": 0, "content_index": 0}

    @cached_property
    def part_as_json(self) -> str:
        """Without its braces."""
        return _to_json(self.part)[1:-1]

    @property
    def stream(self) -> str:
        return "response.output_audio_transcript" if self.item.spoken else "response.output_text"

    def content(self, text: str) -> Json:
        return {"type": "audio", "transcript": text} if self.item.spoken else {"type": "text", "text": text}


class Announcer:
    def __init__(self, send: Callable[[str], object], *, has_audio_track: bool, own_events: bool) -> None:
        self.response: Response | None = None  # the active one, the only one that can have audio
        self.responses: dict[str, Response] = {}  # by reply id: that, and out-of-band text responses
        self.out_of_band_items: deque[str] = deque(maxlen=MAX_ITEMS)
        self.has_spoken = False
        self._send = send
        self._has_audio_track = has_audio_track
        self.own_events = own_events  # some clients raise on a type that is new to them
        self._items = Items()
        self._conversation_id = new_id("conv")
        self._last_response_id = ""
        self._speaking_turn_id: str | None = None  # the turn whose start was announced

    def emit(self, kind: str, **fields: Any) -> None:
        if self.own_events or not kind.startswith("s2s."):
            self._send(encode(kind, **fields))

    # The user's turn

    def speech_started(self, event: events.SpeechStarted) -> None:
        self._speaking_turn_id = event.turn_id
        self.emit("input_audio_buffer.speech_started", item_id=event.turn_id, audio_start_ms=_ms(event.start))

    def speech_stopped(self, event: events.TurnCommitted | events.TurnDropped) -> None:
        if self._speaking_turn_id == event.turn_id:
            self.emit("input_audio_buffer.speech_stopped", item_id=event.turn_id, audio_end_ms=_ms(event.end))

    def timed_out(self, turn_id: str, start: float, end: float) -> None:
        span = {"audio_start_ms": _ms(start), "audio_end_ms": _ms(end)}
        self.emit("input_audio_buffer.timeout_triggered", item_id=turn_id, **span)
        self.turn(turn_id)

    def turn(self, turn_id: str) -> None:
        self._items.add(item := Item(turn_id, spoken=True))
        self.emit(
            "input_audio_buffer.committed", item_id=turn_id, previous_item_id=self._items.before(turn_id)
        )
        content = [{"type": "input_audio", "transcript": None}]  # the transcript has events of its own
        self._emit_item({**item.describe(Message("user", "")), "content": content}, "added", "done")

    def transcript(self, event: events.TurnCommitted | events.TurnDropped) -> None:
        kind = "conversation.item.input_audio_transcription"
        part = {"item_id": event.turn_id, "content_index": 0}
        if isinstance(event, events.TurnDropped) and event.reason in TRANSCRIPTION_ERRORS:
            self.emit(f"{kind}.failed", **part, error=TRANSCRIPTION_ERRORS[event.reason])
        else:
            usage = {"type": "duration", "seconds": round(event.end - event.start, 3)}
            self.emit(f"{kind}.delta", **part, delta=event.text)
            self.emit(f"{kind}.completed", **part, transcript=event.text, usage=usage)

    # Items

    def added(self, event: events.MessageAdded, spoken: bool) -> None:
        self._items.add(item := Item(event.message_id, spoken), event.previous_id or "root")
        message = Message(event.role, event.text, event.tool_calls, event.call_id)
        self._emit_item(item.describe(message), "added", "done")

    def has_item(self, item_id: str) -> bool:
        return item_id in self._items

    def retrieved(self, item_id: str, message: Message) -> None:
        self.emit("conversation.item.retrieved", item=self._items.get(item_id).describe(message))

    def deleted(self, item_id: str) -> None:
        self._items.remove(item_id)
        self.emit("conversation.item.deleted", item_id=item_id)

    def truncated(self, event: events.ReplyTruncated) -> None:
        self.audio_cut(event.reply_id, event.seconds)
        self.emit("s2s.heard", item_id=event.reply_id, text=event.text)

    def audio_cut(self, item_id: str, seconds: float) -> None:
        self.emit("conversation.item.truncated", item_id=item_id, content_index=0, audio_end_ms=_ms(seconds))

    # A response

    def reply_started(self, event: events.ReplyStarted, options: ReplyOptions) -> None:
        item = Item(event.reply_id, options.speaks, "in_progress")
        response = Response(new_id("resp"), item, options)
        self.responses[item.id] = response
        if options.out_of_band:
            self.out_of_band_items.append(item.id)
        if options.speaks or not options.out_of_band:
            self.response, self._last_response_id = response, response.id
        self.emit("response.created", response=self._describe(response, status="in_progress", output=[]))

    def reply_sounding(self, event: events.ReplySounding) -> None:
        response = self._message(event.reply_id)
        response.sounding = self.has_spoken = True
        if self._has_audio_track:
            self.emit("output_audio_buffer.started", response_id=response.id)
        self.emit("s2s.delays", item_id=event.reply_id, delays=asdict(event.delays))

    def reply_text(self, event: events.ReplyText) -> None:
        response = self._message(event.reply_id)
        self.emit(f"{response.stream}.delta", **response.part, delta=event.text)

    def reply_audio(self, data: bytes) -> None:
        assert self.response
        response = self._message(self.response.item.id)
        # Written by hand, since it is sent 50 times a second and base64 needs no escaping.
        start = f'{{"type":"response.output_audio.delta","event_id":"{_event_id()}",{response.part_as_json}'
        self._send(f'{start},"delta":"{base64.b64encode(data).decode()}"}}')

    def reply_ended(self, event: events.ReplyEnded, failure: str) -> None:
        response = self.responses[event.reply_id]
        status, details = _status(event, failure)
        output = [self._close_message(event, status)] if response.opened or event.text else []
        del self.responses[event.reply_id]
        if response is self.response:
            self.response = None
        for item_id, call in event.tool_calls.items():
            output.append(self._function_call(response, len(output), item_id, call))
        ending = {"status": status, "status_details": details, "usage": _usage(event.usage or Usage(0, 0))}
        self.emit("response.done", response=self._describe(response, output=output, **ending))
        if self._has_audio_track and (response.sounding or response.clear_asked):
            cleared = status == "cancelled" or response.clear_asked
            self.emit(f"output_audio_buffer.{'cleared' if cleared else 'stopped'}", response_id=response.id)

    def output_cleared(self) -> None:
        """Answer a request to clear the output: now, or as the active response ends."""
        if self.response:
            self.response.clear_asked = True
        else:
            self.emit("output_audio_buffer.cleared", response_id=self._last_response_id)

    def _message(self, reply_id: str) -> Response:
        """That reply's response, with its message open."""
        response = self.responses[reply_id]
        if not response.opened:
            response.opened = True
            self._open_output(response, 0, response.item, Message("assistant", ""))
            self.emit("response.content_part.added", **response.part, part=response.content(""))
        return response

    def _close_message(self, event: events.ReplyEnded, status: str) -> Json:
        response, text = self._message(event.reply_id), event.text
        if response.item.spoken:
            self.emit("response.output_audio.done", **response.part)
            self.emit(f"{response.stream}.done", **response.part, transcript=text)
        else:
            self.emit(f"{response.stream}.done", **response.part, text=text)
        self.emit("response.content_part.done", **response.part, part=response.content(text))
        response.item.status = "completed" if status == "completed" else "incomplete"
        return self._close_output(response, 0, response.item.describe(Message("assistant", text)))

    def _function_call(self, response: Response, index: int, item_id: str, call: ToolCall) -> Json:
        item, message = Item(item_id, status="in_progress"), Message("assistant", "", (call,))
        self._open_output(response, index, item, message)
        item.status = "completed"
        whole = item.describe(message)
        place = {"response_id": response.id, "item_id": item_id, "output_index": index, "call_id": call.id}
        self.emit("response.function_call_arguments.delta", **place, delta=whole["arguments"])
        self.emit(
            "response.function_call_arguments.done", **place, name=call.name, arguments=whole["arguments"]
        )
        return self._close_output(response, index, whole)

    def _open_output(self, response: Response, index: int, item: Item, message: Message) -> None:
        described = item.describe(message)
        self.emit("response.output_item.added", response_id=response.id, output_index=index, item=described)
        if not response.options.out_of_band:
            self._items.add(item)
            self._emit_item(described, "added")

    def _close_output(self, response: Response, index: int, item: Json) -> Json:
        if not response.options.out_of_band:
            self._emit_item(item, "done")
        self.emit("response.output_item.done", response_id=response.id, output_index=index, item=item)
        return item

    def _emit_item(self, item: Json, *phases: str) -> None:
        for phase in phases:
            self.emit(
                f"conversation.item.{phase}", previous_item_id=self._items.before(item["id"]), item=item
            )

    def _describe(self, response: Response, **fields: Any) -> Json:
        options = response.options
        return {
            "id": response.id,
            "object": "realtime.response",
            "conversation_id": None if options.out_of_band else self._conversation_id,
            "output_modalities": options.output_modalities,
            "max_output_tokens": options.max_output_tokens or "inf",
            "audio": {"output": options.audio.output.model_dump(exclude={"speed"})},
            "metadata": getattr(options, "metadata", None),
            "status_details": None,
            "usage": None,
            **fields,
        }


def _status(event: events.ReplyEnded, failure: str) -> tuple[str, Json | None]:
    if event.outcome == "failed":
        error = {"type": "server_error", "code": "stage_failed", "message": failure}
        return "failed", {"type": "failed", "error": error}
    if event.outcome == "incomplete":
        return "incomplete", {"type": "incomplete", "reason": "max_output_tokens"}
    if event.outcome != "completed":
        return "cancelled", {"type": "cancelled", "reason": _CANCELLED_BY[event.outcome]}
    return "completed", None


def _usage(usage: Usage) -> Json:
    """The LLM's tokens. Audio is never tokens here, but clients expect the fields."""
    return {
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "input_token_details": {"text_tokens": usage.input_tokens, "audio_tokens": 0, "cached_tokens": 0},
        "output_token_details": {"text_tokens": usage.output_tokens, "audio_tokens": 0},
    }


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
