"""Takes a call's microphone through its VAD. Commands travel with the audio, to keep their place in it."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol

from s2s.audio import LISTENING_RATE, silence
from s2s.audio.vad import FrameStream, FrameVAD
from s2s.errors import StageError
from s2s.jobs.chain import Chain, Link
from s2s.jobs.channel import Channel
from s2s.jobs.job import Job
from s2s.messages import Audio, Samples, Speech, WakeWord
from s2s.privacy import logs

CROWD = 8  # calls; with more, their frames are gathered for one pass of the model
TICK = 0.01  # seconds from one such pass to the next

Command = Callable[[], object]


@dataclass(frozen=True)
class Receiver:
    """The call's side. Each is called on the VAD's thread, and must be quick."""

    muted: Callable[[], bool]  # a mute also silences the audio that was still waiting
    deliver: Callable[[Speech | WakeWord | Command], None]
    ended: Callable[[StageError | None], None]
    recovered: Callable[[StageError], None]
    asleep: Callable[[], bool] = lambda: False  # it waits for a wake word, so speech does not matter


class Listener(Protocol):
    """It works until its job is cancelled."""

    @property
    def samples_done(self) -> int:
        """Of the audio that it was given."""

    @property
    def seconds_to_next_frame(self) -> float:
        """How much more audio it needs before it can do anything with it."""

    def put(self, item: Samples | Command) -> None:
        """Samples are at the listening rate. One thread at a time may call this, and it never waits."""


class ChainListener:
    """Any VAD, with its inserts and fallback: a thread for each handler of each call."""

    seconds_to_next_frame = 0.0  # only the handler knows its frames

    def __init__(self, job: Job, links: list[Link], receiver: Receiver) -> None:
        self.samples_done = 0
        self._input: Channel[Samples | Command] = Channel(sys.maxsize)  # the call limits it
        job.on_cancel(lambda: self._input.close(discard=True))
        Chain(job, links, self._items(receiver), receiver.deliver, receiver.ended, receiver.recovered)

    def put(self, item: Samples | Command) -> None:
        self._input.put(item)

    def _items(self, receiver: Receiver) -> Iterator[Audio | Command]:
        for item in self._input:
            if callable(item):
                yield item
            else:
                yield Audio(silence(len(item)) if receiver.muted() else item, LISTENING_RATE)
                self.samples_done += len(item)


class SharedListener:
    """One call's place in a `SharedVAD`."""

    def __init__(self, vad: FrameVAD[Any], receiver: Receiver, notify: Callable[["SharedListener"], None]):
        self.stream = FrameStream(vad)
        self.receiver = receiver
        self.items: deque[Samples | Command] = deque()  # whole frames, and commands
        self.frames_done = 0
        self._frame_size = vad.frame_size
        self._notify = notify

    @property
    def samples_done(self) -> int:
        return (self.frames_done + 1) * self._frame_size - self.stream.missing

    @property
    def seconds_to_next_frame(self) -> float:
        return self.stream.missing / LISTENING_RATE

    def put(self, item: Samples | Command) -> None:
        self.items.extend([item] if callable(item) else self.stream.cut(item))
        if self.items:
            self._notify(self)

    def next_frame(self) -> Samples | None:
        """Pass on the commands that come before it."""
        while self.items:
            if not callable(item := self.items.popleft()):
                return silence(len(item)) if self.receiver.muted() else item
            self.receiver.deliver(item)
        return None


class SharedVAD:
    """One thread runs a `FrameVAD` for every call, for as long as there are any.

    With a thread for each call, handing the GIL from one to the next costs far more than the model does.
    """

    def __init__(self, vad: FrameVAD[Any]) -> None:
        self._vad = vad
        self._listeners: set[SharedListener] = set()
        self._notified: SimpleQueue[SharedListener] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def listen(self, job: Job, receiver: Receiver) -> SharedListener:
        listener = SharedListener(self._vad, receiver, self._notified.put)
        with self._lock:
            self._listeners.add(listener)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="s2s-vad", daemon=True).start()
        job.on_cancel(lambda: self._leave(listener))
        return listener

    def _leave(self, listener: SharedListener) -> None:
        with self._lock:
            self._listeners.discard(listener)
        self._notified.put(listener)

    def _run(self) -> None:
        due: set[SharedListener] = set()
        while True:
            while not due or not self._notified.empty():
                due.add(self._notified.get())
            with self._lock:
                self._running = bool(self._listeners)
                if not self._running:
                    return
                due &= self._listeners
            next_pass = time.monotonic() + TICK
            due = self._detect(due)
            if not due and len(self._listeners) > CROWD:
                time.sleep(max(0, next_pass - time.monotonic()))

    def _detect(self, due: set[SharedListener]) -> set[SharedListener]:
        """One frame of each. Returns those that have more."""
        frames = {it: frame for it in due if (frame := it.next_frame()) is not None}
        try:
            scores = self._vad.score([it.stream for it in frames], list(frames.values())) if frames else ()
        except Exception as cause:
            error = logs.stage_failed("vad", cause)
            for listener in frames:
                listener.receiver.ended(error)
            return set()
        for (listener, frame), probability in zip(frames.items(), scores, strict=True):
            listener.receiver.deliver(Speech(Audio(frame, LISTENING_RATE), probability))
            listener.frames_done += 1
        return {listener for listener in frames if listener.items}
