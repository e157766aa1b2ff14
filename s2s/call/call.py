"""One conversation, as a transport sees it."""

import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Self

from s2s import events
from s2s.audio import LISTENING_RATE, Resampler, silence
from s2s.call.arguments import (
    check_listener,
    check_message,
    check_rate,
    check_settings,
    check_text,
    microphone_audio,
)
from s2s.call.conductor import Conductor
from s2s.call.conversation import WHOLE_CONVERSATION, Conversation, Scope
from s2s.call.listener import Receiver
from s2s.call.playout import Speaker
from s2s.call.reply import new_id
from s2s.call.rules import Rules
from s2s.call.stages import Stages
from s2s.errors import Failure, Overloaded, Refused, SettingError, StageError
from s2s.jobs.job import Job
from s2s.messages import Audio, Message, Role, Settings, Speech, ToolCall
from s2s.privacy import logs

log = logging.getLogger(__name__)

MAX_BACKLOG_SECONDS = 360
MAX_WAITING_COMMANDS = 1024
LAST_EVENTS_SECONDS = 10  # how long closing waits for the listeners
_TICK = 0.032
_MOST_QUIET_FRAMES = 16  # that wait for the call's thread to wake
_INPUT_PATIENCE = 0.4  # seconds without audio, beyond the last chunk's length, that are only jitter

Task = Callable[[], None]


class Call:
    """Methods are thread-safe and never wait. `on_event` runs on the call's thread, and must be quick.

    Commands travel in the microphone's queue, so each takes effect after the audio sent before it.
    One that cannot be obeyed, for a bad argument too, gives a `Fault`.
    """

    def __init__(
        self,
        stages: Stages,
        on_event: Callable[[events.Event], object],
        *,
        output_rate: int,
        settings: Settings,
        rules: Rules,
        history_chars: int | None = None,
        greeting: str | None = None,
        observers: Sequence[Callable[["Call", events.Event], object]] = (),
    ) -> None:
        check_listener(on_event)
        check_rate("output_rate", output_rate)
        self.id = new_id("call")
        self.speaker = Speaker(int(output_rate))
        self.settings = settings
        self.rules = rules
        self.muted = False
        self._stages = stages
        self._on_event = on_event
        self._observers = observers
        self._greeting = greeting
        self._inbox: SimpleQueue[Task] = SimpleQueue()
        self._resampler = Resampler(LISTENING_RATE)
        self._waiting: deque[Speech | Task] = deque()  # past the VAD
        self._wake_probability = 0.0  # a frame below this can wait until the call's thread wakes anyway
        # Each of these counters is written by one thread at a time.
        self._seconds_received = self._seconds_detected = self._seconds_due = self._seconds_handled = 0.0
        self._commands_given = self._commands_done = 0
        self._input_lock = threading.Lock()
        self._uncommitted = False
        self._silent_from = 0.0
        self._conversation = Conversation(stages, settings, history_chars, self._emit, self._inbox.put)
        self._conductor = Conductor(
            stages, self._conversation, rules, self.speaker, self._emit, self._inbox.put
        )
        self._job = Job(settings)
        receiver = Receiver(
            lambda: self.muted, self._on_detected, self._on_vad_ended, self._conductor.recovered
        )
        self._listener = stages.listen(self._job, receiver)
        self._thread = threading.Thread(target=self._run, name="s2s-call", daemon=True)
        self._thread.start()

    def hear(self, audio: Audio) -> None:
        """The microphone, at any rate and in any sizes, from one thread."""
        audio = microphone_audio(audio)
        if self.backlog + audio.seconds > MAX_BACKLOG_SECONDS:
            raise Overloaded(f"More than {MAX_BACKLOG_SECONDS} s of audio is waiting to be heard.")
        self._uncommitted = True
        self._silent_from = time.monotonic() + min(audio.seconds, 1.0) + _INPUT_PATIENCE
        with self._input_lock:
            samples = self._resampler.convert(audio)
            self._seconds_received += len(samples) / LISTENING_RATE
            self._listener.put(silence(len(samples)) if self.muted else samples)

    def add(
        self,
        role: Role,
        text: str,
        message_id: str | None = None,
        request_id: str | None = None,
        *,
        tool_calls: tuple[ToolCall, ...] = (),
        call_id: str | None = None,
        after: str | None = None,
    ) -> None:
        """Put a message in the history: at its end, or `after` an id or "root". It starts no reply."""
        message = Message(role, text, tool_calls, call_id)
        add = partial(self._conversation.add, message_id or new_id("message"), message, after)
        self._command(partial(self._conductor.edit, add), request_id, partial(check_message, message))

    def retrieve(self, message_id: str, request_id: str | None = None) -> None:
        self._command(partial(self._conversation.retrieve, message_id), request_id)

    def delete(self, message_id: str, request_id: str | None = None, *, missing_ok: bool = False) -> None:
        delete = partial(self._conversation.delete, message_id, missing_ok)
        self._command(partial(self._conductor.edit, delete), request_id)

    def respond(
        self,
        request_id: str | None = None,
        settings: Settings | None = None,
        scope: Scope = WHOLE_CONVERSATION,
    ) -> None:
        """Reply to the history as it stands. `settings` and `scope` hold for this reply alone."""
        check = None if settings is None else partial(check_settings, settings, self._stages)
        self._command(partial(self._conductor.respond, request_id, settings, scope), request_id, check)

    def ask(self, text: str) -> None:
        """A typed turn: it stops any reply, and is answered."""
        self._command(partial(self._conductor.ask, text), check=partial(check_text, "text", text))

    def say(self, text: str) -> None:
        """Speak these words as they are, once nobody else is speaking."""
        self._command(partial(self._conductor.say, text), check=partial(check_text, "text", text))

    def interrupt(self) -> None:
        """Stop any reply, and forget what was waiting to be said."""
        self._command(self._conductor.interrupt)

    def mute(self, muted: bool = True) -> None:
        """Hear only silence from now on, and drop the turn in progress."""
        self.muted = bool(muted)
        if muted:
            self._command(self._conductor.clear)

    def greet(self) -> None:
        """Say the greeting, if there is one, once. Call it when media flows."""
        greeting, self._greeting = self._greeting, None
        if greeting:
            self._command(partial(self._conductor.greet, greeting))

    def cancel(self, request_id: str | None = None, reply_id: str | None = None) -> None:
        self._command(partial(self._conductor.cancel, reply_id), request_id)

    def push(self) -> None:
        """Begin the user's turn now, and stop any reply."""
        self._command(self._conductor.push)

    def commit(self, request_id: str | None = None) -> None:
        """End the user's turn now. It starts a reply only in push-to-talk."""
        self._flush()
        self._command(self._conductor.commit, request_id)

    def clear(self) -> None:
        """Drop the user's turn."""
        self._flush()
        self._command(self._conductor.clear)

    def truncate(self, reply_id: str, seconds: float, request_id: str | None = None) -> None:
        """Cut a reply's history to what the client really played."""
        self._command(partial(self._conductor.truncate, reply_id, seconds), request_id)

    def configure(self, settings: Settings | None = None, rules: Rules | None = None) -> None:
        settings, rules = self.settings if settings is None else settings, rules or self.rules
        check = partial(check_settings, settings, self._stages)
        if self._command(partial(self._conductor.configure, settings, rules), check=check):
            self.settings, self.rules = settings, rules

    def settled(self) -> bool:
        """Nothing more will happen without new speech, but for the last 100 ms of audio."""
        caught_up = self.backlog < 0.1 and self._commands_done == self._commands_given
        return self.closed or (caught_up and self._conductor.idle)

    @property
    def dormant(self) -> bool:
        """Only a wake phrase could rouse it, so a quiet room need not be sent."""
        return self._conductor.asleep and self._conductor.idle

    @property
    def closed(self) -> bool:
        return self._job.cancelled

    def close(self) -> None:
        self._job.cancel()
        self._inbox.put(lambda: None)

    def join(self, timeout: float | None = None) -> None:
        """Wait for the last event of a closed call. From its own listener, it returns at once."""
        if self._thread is threading.current_thread():
            return
        self._thread.join(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.join(LAST_EVENTS_SECONDS)

    @property
    def backlog(self) -> float:
        """Seconds of audio that were given and are not yet dealt with."""
        before_vad = self._seconds_received - self._listener.seconds_done
        return round(before_vad + max(0.0, self._seconds_due - self._seconds_handled), 6)

    def _command(self, command: Task, request_id: str | None = None, check: Task | None = None) -> bool:
        """Queue it, or else the `Fault` for what `check` raises. Returns whether it passed the check."""
        fault = None
        try:
            if check:
                check()
        except (Refused, SettingError) as error:
            fault = events.Fault("bad_value", str(error), request_id=request_id)

        def task() -> None:
            try:
                if fault:
                    self._emit(fault)
                else:
                    command()
            except Refused as refusal:
                self._emit(events.Fault(refusal.code, str(refusal), request_id=request_id))

        with self._input_lock:
            if self._commands_given - self._commands_done >= MAX_WAITING_COMMANDS:
                raise Overloaded(f"More than {MAX_WAITING_COMMANDS} commands are waiting.")
            self._commands_given += 1
            self._listener.put(task)
        return fault is None

    def _flush(self) -> None:
        """Push the last samples through the resampler and the VAD's unfinished frame."""
        if self._uncommitted:
            self.hear(Audio(silence(LISTENING_RATE // 25), LISTENING_RATE))
            self._uncommitted = False

    # On the VAD's thread

    def _on_detected(self, item: Any) -> None:
        self._waiting.append(item)
        if isinstance(item, Speech):
            self._seconds_detected += item.audio.seconds
            # Waking a thread costs more than the VAD does, and most frames are silence that changes nothing.
            if item.probability < self._wake_probability and len(self._waiting) < _MOST_QUIET_FRAMES:
                return
        self._seconds_due = self._seconds_detected
        self._inbox.put(lambda: None)

    def _on_vad_ended(self, error: StageError | None) -> None:
        if not self.closed:
            error = error or logs.stage_failed("vad", Failure("it stopped early"))
            fault = events.Fault("stage_failed", str(error), "vad")
            self._inbox.put(partial(self._emit, fault))
            self._inbox.put(self.close)

    # On the call's thread

    def _run(self) -> None:
        try:
            self._emit(events.CallStarted())
            self._conversation.prepare_llm()
            while not self.closed:
                self._work()
        except Exception:
            log.exception("The call failed")
            self._emit(events.Fault("stage_failed", "The call failed: internal error", "call"))
            self._job.cancel()
        finally:
            self._conductor.hang_up()
            self._waiting.clear()
            while not self._inbox.empty():
                self._inbox.get()
            self._emit(events.CallEnded())

    def _work(self) -> None:
        conductor = self._conductor
        try:
            task = self._inbox.get(timeout=_TICK if conductor.awaits_silence else None)
        except Empty:
            # The client has stopped sending, perhaps muted. Its turn must still end.
            while conductor.awaits_silence and self.backlog < 0.001 and time.monotonic() > self._silent_from:
                self._silent_from += _TICK
                conductor.hear(Speech(Audio(silence(round(_TICK * LISTENING_RATE)), LISTENING_RATE), 0.0))
        else:
            self._catch_up()  # so that the task sees the present time
            task()
        self._catch_up()

    def _catch_up(self) -> None:
        conductor = self._conductor
        while True:
            self._wake_probability = conductor.least_probability_of_note
            if not self._waiting or conductor.stalled or self.closed:
                return
            item = self._waiting.popleft()
            if isinstance(item, Speech):
                conductor.hear(item)
                self._seconds_handled += item.audio.seconds
            else:
                item()
                self._commands_done += 1

    def _emit(self, event: events.Event) -> None:
        observers = [partial(observer, self) for observer in self._observers]
        listeners: list[Callable[[events.Event], object]] = [self._on_event, *observers]
        for listener in listeners:
            try:
                if inspect.iscoroutine(unstarted := listener(event)):
                    unstarted.close()
                    log.error("A listener returned a coroutine, which nothing will run.")
            except Exception:
                log.exception("A listener raised on %s", type(event).__name__)
