"""A step turns a stream of items into another. `Run` does the work, and other steps wrap it."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from s2s.jobs import counts
from s2s.jobs.job import Job

Process = Callable[[Iterator[Any], Job], Iterator[Any]]  # such as a handler's `process`


@dataclass(frozen=True)
class Wiring:
    """How a step is connected. A wrapper passes on a copy, with the parts that it watches replaced."""

    stage: str
    items: Iterator[Any]
    emit: Callable[[Any], object]  # it may block
    on_end: Callable[[BaseException | None], object]  # called once, after the last `emit`
    on_recovery: Callable[[BaseException], object]  # for a failure after which the step goes on


class Step(Protocol):
    def start(self, job: Job, wiring: Wiring) -> None:
        """Return at once, and call the wiring from other threads. A cancelled step ends with no error."""


@dataclass(frozen=True)
class Run:
    """Runs `process` on a new thread."""

    process: Process
    check: Callable[[Any], None] = lambda _: None  # raises for an output that is not allowed

    def start(self, job: Job, wiring: Wiring) -> None:
        threading.Thread(
            target=self._run, args=(job, wiring), name=f"s2s-{wiring.stage}", daemon=True
        ).start()

    def _run(self, job: Job, wiring: Wiring) -> None:
        error = None
        counts.started(wiring.stage)
        try:
            self._emit_outputs(job, wiring)
        except BaseException as raised:  # a handler's sys.exit() is a failure too
            error = None if job.cancelled else raised  # a cancel often shows up as a closed socket
        counts.ended(wiring.stage)
        if error is not None:
            job.cancel()  # runs the clean-up that the handler gave to `on_cancel`
        wiring.on_end(error)

    def _emit_outputs(self, job: Job, wiring: Wiring) -> None:
        outputs = self.process(wiring.items, job)
        try:
            for output in outputs:
                if job.cancelled:
                    break
                self.check(output)
                wiring.emit(output)
        finally:
            close(outputs)


def close(outputs: Iterator[Any]) -> None:
    """Run a generator's `finally` now, on this thread. A handler may also return a plain iterator."""
    if hasattr(outputs, "close"):
        outputs.close()
