"""A job is a thread per handler, joined by new bounded queues. Cancelling closes the queues."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from s2s.errors import CutShort, Failure, Overloaded, SettingError, StageError, TooLong
from s2s.handler import Handler
from s2s.jobs.replay import Replay, Resume
from s2s.jobs.watch import LOADING, Watch
from s2s.messages import Settings
from s2s.privacy.logs import stage_failed

log = logging.getLogger(__name__)
T = TypeVar("T")

_PROVEN = 30  # outputs, a second of a VAD's: a stream that failed after so many may begin afresh


class Channel(Generic[T]):
    """A bounded queue with an end. Iterating waits for items until it is closed and empty."""

    def __init__(self, capacity: int = 16) -> None:
        self._capacity = capacity
        self._items: deque[T] = deque()
        self._closed = False
        self._changed = threading.Condition()

    def put(self, item: T) -> None:
        """Wait for room. A closed channel drops the item."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._items) < self._capacity)
            if not self._closed:
                self._items.append(item)
                self._changed.notify_all()

    def close(self, *, discard: bool = False) -> None:
        with self._changed:
            self._closed = True
            if discard:
                self._items.clear()
            self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._items)
            if not self._items:
                raise StopIteration
            self._changed.notify_all()
            return self._items.popleft()


class Job:
    """One piece of work (a call's VAD, an utterance, a reply), as its handlers see it."""

    def __init__(
        self, settings: Settings | None = None, deadline: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings = settings or Settings()
        self._deadline = deadline
        self._cancelled = threading.Event()
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def deadline(self) -> float:
        """When, on `time.monotonic`, the listener runs out of the audio that it has been given."""
        return self._deadline()

    def keep_alive(self) -> None:
        """Restart the stage's deadline: the work is getting on, though there is nothing to yield yet."""

    def time_left(self) -> float:
        """Seconds until the stage's deadline."""
        return math.inf

    def sleep(self, seconds: float) -> None:
        """Sleep, but wake on a cancel."""
        self._cancelled.wait(seconds)

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call this on the cancelling thread, or at once if that is past. It must not block."""
        with self._lock:
            if not self.cancelled:
                self._callbacks.append(callback)
                return
        callback()

    def _forget(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks = [kept for kept in self._callbacks if kept != callback]

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            try:
                callback()
            except Exception:  # one handler's clean-up must not keep the others running
                log.exception("An on_cancel callback raised")


def _process(handler: Handler[Any, Any], items: Iterator[Any], job: Job) -> Iterator[Any]:
    return handler.process(items, job)


@dataclass(frozen=True)
class Link:
    """A handler's place in a chain. Messages that it does not take pass it by, in order."""

    stage: str
    handler: Handler[Any, Any]
    takes: Callable[[Any], bool] = lambda _: True
    check: Callable[[Any], None] = lambda _: None  # raises for what it must not yield
    watch: Watch | None = None
    deadline: float = math.inf  # seconds of its own work with nothing to show; it needs a watch
    spares: Sequence["Link"] = ()  # they take over in turn when it fails
    resume: Resume = "start"
    stand_in: bool = False  # the call's settings were chosen for another handler
    ceiling: float = math.inf  # like `deadline`, but `keep_alive` does not restart it
    process: Callable[[Any, Iterator[Any], Job], Iterator[Any]] = _process  # how the handler is run


class Run(Job):
    """The job as one handler sees it, so that the handler can be given up on while the others go on."""

    def __init__(self, job: Job, link: Link, on_end: Callable[["Run", BaseException | None], None]) -> None:
        settings = job.settings
        if link.stand_in:
            voice = settings.voice if settings.voice in link.handler.voices else None
            settings = replace(settings, voice=voice, style=None, tts_options={})
        super().__init__(settings, job.deadline)
        self.link = link
        self.outputs = 0
        self.cancelled_at = math.inf
        self._on_end = on_end
        self._busy_since = self._alive_at = self._loading_at = time.monotonic()
        self._reading = self._writing = self._over = False  # waiting for its neighbours is not its work
        self._turnstile = threading.Lock()  # a run that is over writes nothing more

    def keep_alive(self) -> None:
        self._alive_at = time.monotonic()

    def time_left(self) -> float:
        return self._due() - time.monotonic()

    def _due(self) -> float:
        began = max(self._busy_since, self._loading_at)
        return min(max(began, self._alive_at) + self.link.deadline, began + self.link.ceiling)

    def cancel(self) -> None:
        self.cancelled_at = min(self.cancelled_at, time.monotonic())
        super().cancel()

    def work(self, items: Iterator[Any], sink: Callable[[Any], None]) -> None:
        link, error = self.link, None
        try:
            if link.watch:
                if link.watch.jammed(link):
                    raise Failure("too many of its jobs have hung and never returned")
                link.watch.add(self)
            outputs = link.process(link.handler, self._read(items), self)
            try:
                for output in outputs:
                    if not self._write(output, sink):
                        break
            finally:
                getattr(outputs, "close", lambda: None)()  # runs the handler's `finally` on this thread
        except BaseException as raised:  # a handler's sys.exit() is a failure too
            error = raised
        if link.watch:
            link.watch.remove(self)
        with self._turnstile:
            timed_out, self._over = self._over, True
        if not timed_out:  # a cancel often surfaces as a closed socket
            self._on_end(self, None if self.cancelled else error)

    def check_deadline(self, now: float) -> None:
        """On the watch's thread."""
        if self._reading or self._writing or self.cancelled:
            return
        if now - max(self._busy_since, self._alive_at) < LOADING and not self.link.handler.ready:
            self._loading_at = now
        with self._turnstile:
            if now <= self._due() or self._reading or self._writing or self._over:
                return
            self._over = True
        detail = f"it gave nothing for {now - self._busy_since:.1f} s, past its `deadline`"
        self._on_end(self, Failure("it timed out", detail))

    def _read(self, items: Iterator[Any]) -> Iterator[Any]:
        while True:
            self._reading = True
            try:
                item = next(items)
            except StopIteration:
                return
            finally:
                self._busy_since, self._reading = time.monotonic(), False
            yield item

    def _write(self, output: Any, sink: Callable[[Any], None]) -> bool:
        with self._turnstile:
            if self._over or self.cancelled:
                return False
            self._writing = True
        try:
            self.link.check(output)
            sink(output)
        finally:
            self._busy_since, self._writing = time.monotonic(), False
        self.outputs += 1
        return True


class _Place:
    """One link of a running chain, whichever of its handlers is at work."""

    def __init__(self, link: Link, source: Iterable[Any], sink: Callable[[Any], object]) -> None:
        self.link = link
        self.source = source
        self.sink = sink
        self.untried = [link, *link.spares]
        self.replay = Replay(self._taken(), link.resume)
        self.run: Run | None = None
        self.stopped = False
        self.retried = False  # a sentence that the TTS could not finish

    def stop(self) -> None:
        self.stopped = True
        if run := self.run:
            run.cancel()
        if isinstance(self.source, Channel):
            self.source.close(discard=True)

    def _taken(self) -> Iterator[Any]:
        for item in self.source:
            if self.link.takes(item):
                yield item
            elif not self.stopped:
                self.sink(item)


class Chain:
    """Runs a job: `items` go through the links, and what comes out goes to `sink`, which may block.

    `on_end` is called once, after the last `sink`, with the first failure or None; a cancelled job
    ends too. A failure stops the links before it, and those after it finish what they were given.
    A failure that a spare handler takes over from goes to `on_recovery` instead.
    """

    def __init__(
        self,
        job: Job,
        links: Sequence[Link],
        items: Iterable[Any],
        sink: Callable[[Any], object],
        on_end: Callable[[StageError | None], object],
        on_recovery: Callable[[StageError], object] = lambda _: None,
    ) -> None:
        self.first_output: dict[str, float] = {}  # by stage, on `time.monotonic`
        self._job = job
        self._error: StageError | None = None
        self._on_end = on_end
        self._on_recovery = on_recovery
        self._channels: list[Channel[Any]] = [Channel() for _ in links[1:]]
        sinks = [*(channel.put for channel in self._channels), sink]
        self._places = list(map(_Place, links, [items, *self._channels], sinks))
        job.on_cancel(self._stop)
        for index in range(len(links)):
            self._start(index)

    def _start(self, index: int) -> None:
        place = self._places[index]
        place.run = run = Run(self._job, place.untried.pop(0), partial(self._run_ended, index))
        if place.stopped:
            run.cancel()

        def deliver(output: Any) -> None:
            if place.replay.is_news(output):
                self.first_output.setdefault(place.link.stage, time.monotonic())
                place.sink(output)

        arguments = (place.replay.items(lambda: run.cancelled), deliver)
        threading.Thread(target=run.work, args=arguments, name=f"s2s-{run.link.stage}", daemon=True).start()

    def _run_ended(self, index: int, run: Run, cause: BaseException | None) -> None:
        place, link = self._places[index], run.link
        if cause is not None and not self._job.cancelled:
            run.cancel()
            error = stage_failed(link.stage, cause)
            if isinstance(cause, CutShort) and link.resume == "clause" and not place.retried:
                place.untried.insert(0, link)
                place.retried = True
            elif link.watch and not isinstance(cause, Overloaded | SettingError | TooLong):
                link.watch.note_failure(link)
            if link.resume == "anywhere" and run.outputs >= _PROVEN:
                place.untried = [*place.link.spares, place.link]
            if place.untried and not place.stopped and place.replay.rewind():
                self._on_recovery(error)
                return self._start(index)
            self._error = self._error or error
        place.run = None
        self._stop(index + 1)
        place.replay.close()  # its audio goes now, however long the chain is kept
        place.source = ()
        if index < len(self._channels):
            return self._channels[index].close()
        self._job._forget(self._stop)  # a cycle; collecting a few hundred of them stalls every stream
        self._on_end(self._error)
        return None

    def _stop(self, count: int | None = None) -> None:
        for place in reversed(self._places[:count]):  # lest a link take a cancel for its input's end
            place.stop()
