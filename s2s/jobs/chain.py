"""A chain is a row of steps, joined by new bounded queues. Cancelling its job closes the queues."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from s2s.errors import StageError
from s2s.jobs.channel import Channel
from s2s.jobs.clock import SYSTEM_CLOCK, Clock
from s2s.jobs.job import ChildJob, Job
from s2s.jobs.step import Step, Wiring
from s2s.privacy.logs import stage_failed

Sink = Callable[[Any], object]


@dataclass(frozen=True)
class Link:
    """A step's place in a chain. Items that it does not take pass it by, in order."""

    stage: str
    step: Step
    takes: Callable[[Any], bool] = lambda _: True


class Chain:
    """Runs a job: `items` go through the links, and what comes out goes to `sink`, which may block.

    `on_end` is called once, after the last `sink`, with the first failure or None; a cancelled job
    ends too. A failure stops the links before it, and those after it finish what they were given.
    A failure that a fallback takes over from goes to `on_recovery` instead.
    """

    def __init__(
        self,
        job: Job,
        links: Sequence[Link],
        items: Iterable[Any],
        sink: Sink,
        on_end: Callable[[StageError | None], object],
        on_recovery: Callable[[StageError], object] = lambda _: None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.first_output: dict[str, float] = {}  # the time of each stage's first output
        self._job, self._on_end, self._on_recovery, self._clock = job, on_end, on_recovery, clock
        self._error: StageError | None = None
        self._running = {index: ChildJob(job) for index in range(len(links))}
        self._channels: list[Channel[Any]] = [Channel() for _ in links[1:]]
        sources, sinks = [items, *self._channels], [*(channel.put for channel in self._channels), sink]
        for index, link in enumerate(links):
            self._start(index, link, sources[index], sinks[index])

    def _start(self, index: int, link: Link, source: Iterable[Any], sink: Sink) -> None:
        job = self._running[index]
        job.on_cancel(partial(_discard, source))

        def taken() -> Iterator[Any]:
            for item in source:
                if job.cancelled:
                    return
                if link.takes(item):
                    yield item
                else:
                    sink(item)

        def emit(output: Any) -> None:
            self.first_output.setdefault(link.stage, self._clock.now())
            sink(output)

        def recovered(cause: BaseException) -> None:
            self._on_recovery(stage_failed(link.stage, cause))

        def ended(cause: BaseException | None) -> None:
            if cause is not None and not self._job.cancelled:
                job.cancel()
                error = stage_failed(link.stage, cause)
                self._error = self._error or error
            _discard(source)
            self._link_ended(index)

        link.step.start(job, Wiring(link.stage, taken(), emit, ended, recovered))

    def _link_ended(self, index: int) -> None:
        self._running.pop(index).detach()
        for earlier in reversed(range(index)):  # downstream first, or it would flush what it holds
            if job := self._running.get(earlier):
                job.cancel()
        if index < len(self._channels):
            self._channels[index].close()
        else:
            self._on_end(self._error)


def _discard(source: Iterable[Any]) -> None:
    """Release whoever is waiting at either end of a link's input."""
    if isinstance(source, Channel):
        source.close(discard=True)
