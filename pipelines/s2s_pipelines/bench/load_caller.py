"""One caller of the load benchmark. It keeps no audio, so that a process can hold many.

Times are on `time.monotonic`, which all processes of a machine share.
"""

import asyncio
import base64
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from websockets import ConnectionClosed, WebSocketException
from websockets.asyncio.client import ClientConnection

from s2s.audio import from_pcm16, silence, to_pcm16
from s2s.messages import Samples
from s2s_pipelines.bench.call_client import AUDIBLE, FRAME, RATE, Target
from s2s_pipelines.bench.call_clips import Clip
from s2s_pipelines.bench.load_script import INSTRUCTIONS

FRAME_SECONDS = FRAME / RATE
PAUSE = 0.5  # seconds from a reply's end to the next question
REPLY_TIMEOUT = 14.0  # seconds from a question's end to its reply's first sound, or the turn has failed
INTERRUPT_AFTER = 1.0  # seconds of a reply
UNSELECTED_EVERY = 4  # questions


def _append(samples: Samples) -> str:
    audio = base64.b64encode(to_pcm16(samples)).decode()
    return json.dumps({"type": "input_audio_buffer.append", "audio": audio})


_SILENT_FRAME = _append(silence(FRAME))


@dataclass(frozen=True)
class Question:
    name: str
    frames: list[str]  # as the events that carry them
    voiced: tuple[float, float]
    selected: bool  # False for those from --unselected, which are reported separately

    @classmethod
    def of(cls, clip: Clip, selected: bool = True) -> Self:
        frames = np.pad(clip.samples, (0, -len(clip.samples) % FRAME)).reshape(-1, FRAME)
        return cls(clip.labels["file"], list(map(_append, frames)), clip.voiced, selected)


@dataclass(frozen=True)
class Plan:
    """Questions that begin before `measure_until` are measured. Then each caller interrupts one reply,
    and goes on asking until `end`, so that the load holds while the last measured replies play."""

    target: Target
    questions: Sequence[Question]
    measure_until: float
    end: float


@dataclass(frozen=True)
class Gap:
    at: float  # gaps at one moment suggest that a process stalled
    ms: float


@dataclass
class Turn:
    clip: str
    selected: bool
    ms: float | None = None  # voice-to-voice; None if no reply came
    status: str | None = None  # of the reply, once it is done
    gaps: list[Gap] = field(default_factory=list)
    seconds: float = 0.0  # of audio
    stages: dict[str, int] | None = None  # the server's own breakdown of the latency
    usage: dict[str, int] | None = None


@dataclass
class Outcome:
    turns: list[Turn] = field(default_factory=list)
    barge_in_ms: float | None = None
    refused: bool = False
    errors: list[str] = field(default_factory=list)
    late_ms: float = 0.0  # how far the caller's own microphone fell behind, at worst


@dataclass
class Playback:
    """A reply, on a speaker that plays each chunk as soon as it can."""

    turn: Turn
    first_sound: float | None = None
    last_sound: float = 0.0
    queued_until: float = 0.0
    dropped: bool = False

    @property
    def is_playing(self) -> bool:
        return self.first_sound is not None and not self.dropped

    def restart(self) -> None:
        self.first_sound, self.queued_until, self.dropped = None, 0.0, False
        self.turn.status, self.turn.seconds = None, 0.0

    def play(self, samples: Samples, now: float) -> None:
        if self.queued_until and now > self.queued_until and not self.dropped:
            self.turn.gaps.append(Gap(self.queued_until, (now - self.queued_until) * 1000))
        start = max(now, self.queued_until)
        if len(audible := np.flatnonzero(np.abs(samples) > AUDIBLE)):
            self.first_sound = self.first_sound or start + int(audible[0]) / RATE
            self.last_sound = start + int(audible[-1] + 1) / RATE
        self.queued_until = start + len(samples) / RATE
        self.turn.seconds += len(samples) / RATE

    def drop_unplayed(self, now: float) -> None:
        """Stop playback, as the Realtime protocol requires on barge-in."""
        self.queued_until, self.last_sound, self.dropped = (
            min(self.queued_until, now),
            min(self.last_sound, now),
            True,
        )


class LoadCaller:
    def __init__(self, plan: Plan, number: int, history: Sequence[tuple[str, str]]) -> None:
        self._plan, self._number, self._history = plan, number, history
        self._selected = [question for question in plan.questions if question.selected]
        self._outcome = Outcome()
        self._unsent: Iterator[str] = iter(())  # the rest of the question
        self._frame_start = 0.0  # of the microphone's next frame
        self._awaited = self._playing = Playback(Turn("", False))
        self._changed = asyncio.Event()

    async def run(self, start: float) -> Outcome:
        await asyncio.sleep(start - time.monotonic())
        try:
            async with (
                self._plan.target.connect(ping_interval=None, close_timeout=1) as socket,
                asyncio.TaskGroup() as group,
            ):
                tasks = [group.create_task(work(socket)) for work in (self._receive, self._send)]
                tasks.append(group.create_task(self._converse()))
                # The first to end is `_receive`, if the server hangs up.
                await asyncio.wait(
                    tasks, timeout=self._plan.end - time.monotonic(), return_when="FIRST_COMPLETED"
                )
                for task in tasks:
                    task.cancel()
        except* (OSError, WebSocketException) as errors:
            if not self._outcome.refused:
                self._outcome.errors.append(f"The call broke: {errors.exceptions[0]!r}")
        if time.monotonic() < self._plan.end - 0.1:
            self._playing.turn.status = self._playing.turn.status or "disconnected"
        return self._outcome

    async def _converse(self) -> None:
        interrupted = False
        for question in self._questions():
            await asyncio.sleep(max(self._playing.queued_until - time.monotonic(), 0) + PAUSE)
            measured = time.monotonic() < self._plan.measure_until
            reply = await self._ask(question, measured)
            if reply.is_playing and not measured and not interrupted:
                interrupted, reply = True, await self._interrupt(reply)
            await self._until(lambda: reply.turn.status or not reply.is_playing)  # noqa: B023

    def _questions(self) -> Iterator[Question]:
        selected = self._selected
        unselected = [question for question in self._plan.questions if not question.selected] or selected
        for index in itertools.count(self._number):
            if (index + 1) % UNSELECTED_EVERY:
                yield selected[(index - index // UNSELECTED_EVERY) % len(selected)]
            else:
                yield unselected[index // UNSELECTED_EVERY % len(unselected)]

    async def _ask(self, question: Question, measured: bool) -> Playback:
        """Returns once the reply starts to play, fails, or times out."""
        self._awaited = reply = Playback(Turn(question.name, question.selected))
        self._unsent, speech_end = iter(question.frames), self._frame_start + question.voiced[1]
        if measured:
            self._outcome.turns.append(reply.turn)
        await asyncio.sleep(speech_end - time.monotonic())
        with suppress(TimeoutError):
            async with asyncio.timeout(REPLY_TIMEOUT):
                await self._until(lambda: reply.is_playing or reply.turn.status == "failed")
        if reply.first_sound and reply.is_playing:
            reply.turn.ms = (reply.first_sound - speech_end) * 1000
        return reply

    async def _interrupt(self, reply: Playback) -> Playback:
        question = self._selected[self._number % len(self._selected)]
        await asyncio.sleep(INTERRUPT_AFTER)
        onset = self._frame_start + question.voiced[0]
        try:
            return await self._ask(question, measured=False)
        finally:  # the benchmark may end first
            if reply.turn.status and reply.last_sound > onset:  # skip a reply that was already silent
                self._outcome.barge_in_ms = (reply.last_sound - onset) * 1000

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _send(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            session = {"type": "realtime", "instructions": INSTRUCTIONS}
            self._frame_start = time.monotonic()
            await socket.send(json.dumps({"type": "session.update", "session": session}))
            for role, text in self._history:
                content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
                item = {"type": "message", "role": role, "content": content}
                await socket.send(json.dumps({"type": "conversation.item.create", "item": item}))
            while True:
                due = self._frame_start + FRAME_SECONDS  # a frame leaves when its last sample is in
                await asyncio.sleep(due - time.monotonic())
                self._outcome.late_ms = max(self._outcome.late_ms, (time.monotonic() - due) * 1000)
                self._frame_start = due
                await socket.send(next(self._unsent, _SILENT_FRAME))
        await asyncio.Future()  # stay alive until `_receive` has read why the socket closed

    async def _receive(self, socket: ClientConnection) -> None:
        async for message in socket:
            self._handle(json.loads(message), time.monotonic())
            self._changed.set()
        self._outcome.errors.append("The server hung up.")

    def _handle(self, event: dict[str, Any], now: float) -> None:
        match event["type"]:
            case "response.output_audio.delta" | "response.audio.delta":
                self._playing.play(from_pcm16(base64.b64decode(event["delta"])), now)
            case "response.created":
                # A reply may begin at a pause in the question. The rest cancels it, and another comes.
                answers = not self._awaited.is_playing
                self._playing = self._awaited if answers else Playback(Turn("", False))
                self._playing.restart()
            case "response.done":
                turn, usage = self._playing.turn, event["response"].get("usage") or {}
                turn.status = event["response"]["status"]
                turn.usage = {key: usage.get(key, 0) for key in ("input_tokens", "output_tokens")}
                if error := (event["response"].get("status_details") or {}).get("error"):
                    self._outcome.errors.append(f"A reply failed: {error.get('code')}")
            case "s2s.delays":
                self._playing.turn.stages = event["delays"]
            case "input_audio_buffer.speech_started":
                self._playing.drop_unplayed(now)
            case "error" if event["error"].get("code") == "server_full":
                self._outcome.refused = True
            case "error":
                self._outcome.errors.append(event["error"]["message"])
