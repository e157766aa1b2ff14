"""Fails a step whose handler hangs. One timer checks on the steps of every call."""

import logging
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from s2s.errors import Failure
from s2s.jobs.clock import Clock
from s2s.jobs.job import ChildJob, Job
from s2s.jobs.step import Run, Step, Wiring

log = logging.getLogger(__name__)

LOADING_TIMEOUT = 120.0  # seconds that are added while a handler says that it is not ready
STUCK_AFTER_SECONDS = 2.0  # a handler that has not returned this long after a cancel is stuck
MAX_STUCK_JOBS = 32  # in one handler; after that, new jobs fail at once so that no more threads leak
CHECK_EVERY_SECONDS = 0.1


class MayBeLoading(Protocol):
    @property
    def ready(self) -> bool: ...


@dataclass(frozen=True)
class WithTimeout:
    """Fails if the step works for `seconds` with no output. Waiting for its neighbours does not count."""

    step: Step
    watchdog: "Watchdog"
    handler: MayBeLoading  # the one that the step runs
    seconds: float = math.inf
    max_seconds: float = math.inf  # like `seconds`, but `keep_alive` does not restart it

    def start(self, job: Job, wiring: Wiring) -> None:
        if self.watchdog.stuck_in(self.handler) >= MAX_STUCK_JOBS:
            Run(_refuse).start(job, wiring)
            return
        timed = TimedJob(job, self, wiring)
        self.watchdog.add(timed)
        self.step.start(timed, replace(wiring, items=timed.items(), emit=timed.emit, on_end=timed.on_end))


def _refuse(items: Iterator[Any], job: Job) -> Iterator[Any]:
    raise Failure("too many of its jobs have hung and never returned")


class TimedJob(ChildJob):
    """Sits between a step and its wiring, and times how long the step has been working."""

    def __init__(self, parent: Job, timeout: WithTimeout, wiring: Wiring) -> None:
        self.stage, self.handler = wiring.stage, timeout.handler
        self.cancelled_at = math.inf
        self._timeout, self._wiring, self._now = timeout, wiring, timeout.watchdog.clock.now
        self._busy_since = self._kept_alive_at = self._seen_loading_at = self._now()
        self._reading = self._emitting = self._ended = False
        self._ending = threading.Lock()  # so that nothing is emitted after the end
        super().__init__(parent)

    def keep_alive(self) -> None:
        self._kept_alive_at = self._now()

    def time_left(self) -> float:
        return self._expires_at() - self._now()

    def cancel(self) -> None:
        self.cancelled_at = min(self.cancelled_at, self._now())
        super().cancel()

    def items(self) -> Iterator[Any]:
        while True:
            self._reading = True
            try:
                item = next(self._wiring.items)
            except StopIteration:
                return
            finally:
                self._busy_since, self._reading = self._now(), False
            yield item

    def emit(self, output: Any) -> None:
        with self._ending:
            if self._ended:
                return
            self._emitting = True
        try:
            self._wiring.emit(output)
        finally:
            self._busy_since, self._emitting = self._now(), False

    def on_end(self, error: BaseException | None) -> None:
        self._timeout.watchdog.remove(self)
        self.detach()
        with self._ending:
            timed_out, self._ended = self._ended, True
        if not timed_out:
            self._wiring.on_end(error)

    def fail_if_late(self, now: float) -> None:
        """The step ends at once, since its handler may never return."""
        if self._reading or self._emitting or self.cancelled:
            return
        if now - max(self._busy_since, self._kept_alive_at) < LOADING_TIMEOUT and not self.handler.ready:
            self._seen_loading_at = now
        with self._ending:
            if now <= self._expires_at() or self._reading or self._emitting or self._ended:
                return
            self._ended = True
        self.cancel()
        detail = f"it gave nothing for {now - self._busy_since:.1f} s, past its `deadline`"
        self._wiring.on_end(Failure("it timed out", detail))

    def _expires_at(self) -> float:
        start, timeout = max(self._busy_since, self._seen_loading_at), self._timeout
        return min(max(start, self._kept_alive_at) + timeout.seconds, start + timeout.max_seconds)


class Watchdog:
    """It polls, so that a healthy step need not reset a timer for each item."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.stuck: frozenset[TimedJob] = frozenset()  # cancelled, but their handlers have not returned
        self._jobs: set[TimedJob] = set()
        self._lock = threading.Lock()
        self._polling = False

    def add(self, job: TimedJob) -> None:
        with self._lock:
            self._jobs.add(job)
            if not self._polling:
                self._poll_later()

    def remove(self, job: TimedJob) -> None:
        with self._lock:
            self._jobs.discard(job)
            self.stuck -= {job}

    def stuck_in(self, handler: MayBeLoading) -> int:
        return sum(job.handler is handler for job in self.stuck)

    def _poll_later(self) -> None:
        self._polling = bool(self._jobs)
        if self._polling:
            self.clock.call_at(self.clock.now() + CHECK_EVERY_SECONDS, self._poll)

    def _poll(self) -> None:
        now = self.clock.now()
        with self._lock:
            jobs, were_stuck = list(self._jobs), self.stuck
            self.stuck = frozenset(job for job in jobs if now - job.cancelled_at > STUCK_AFTER_SECONDS)
            self._poll_later()
        for job in self.stuck - were_stuck:
            log.debug("A cancelled job is stuck in the %s handler", job.stage)
        for job in jobs:
            try:
                job.fail_if_late(now)
            except Exception:  # such as from a handler's `ready`; the other jobs must still be checked
                log.exception("Could not check on the %s handler", job.stage)
