"""When a step fails, another takes over the input that is still unanswered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2s.errors import CutShort, Overloaded, SettingError, TooLong
from s2s.jobs.job import ChildJob, Job
from s2s.jobs.replay import Replay, Resume
from s2s.jobs.step import Step, Wiring
from s2s.messages import Settings

_RESET_TRIES_AFTER_OUTPUTS = 30  # about a second of a VAD's frames


@dataclass(frozen=True)
class Candidate:
    step: Step
    adapt: Callable[[Settings], Settings] = lambda settings: settings
    on_failure: Callable[[], object] = lambda: None  # not called when the request was at fault


@dataclass(frozen=True)
class WithFallbacks:
    """Tries the candidates in order. It fails when none is left, or when `resume` allows no takeover."""

    candidates: Sequence[Candidate]
    resume: Resume = "start"

    def start(self, job: Job, wiring: Wiring) -> None:
        _Attempts(self, job, wiring).start_next()


class _Attempts:
    def __init__(self, plan: WithFallbacks, job: Job, wiring: Wiring) -> None:
        self._plan, self._job, self._wiring = plan, job, wiring
        self._untried = list(plan.candidates)
        self._replay = Replay(wiring.items, plan.resume)
        self._outputs = 0  # of the current attempt
        self._may_retry_clause = plan.resume == "clause"

    def start_next(self) -> None:
        candidate, self._outputs = self._untried.pop(0), 0
        job = ChildJob(self._job, candidate.adapt(self._job.settings))

        def ended(error: BaseException | None) -> None:
            job.detach()
            if error is not None and not self._job.cancelled:
                job.cancel()
                self._note_failure(candidate, error)
                if self._untried and self._replay.rewind():
                    self._wiring.on_recovery(error)
                    self.start_next()
                    return
            self._replay.close()
            self._wiring.on_end(error)

        items = self._replay.items(abandoned=lambda: job.cancelled)
        candidate.step.start(job, replace(self._wiring, items=items, emit=self._emit, on_end=ended))

    def _emit(self, output: Any) -> None:
        self._outputs += 1
        if self._replay.note_output(output):
            self._wiring.emit(output)

    def _note_failure(self, candidate: Candidate, error: BaseException) -> None:
        if isinstance(error, CutShort) and self._may_retry_clause:  # it happens by chance, so try once more
            self._untried.insert(0, candidate)
            self._may_retry_clause = False
        elif not isinstance(error, Overloaded | SettingError | TooLong):
            candidate.on_failure()
        # A stream lasts as long as the call, so failures that are far apart must not use up its tries.
        if self._plan.resume == "anywhere" and self._outputs >= _RESET_TRIES_AFTER_OUTPUTS:
            first, *others = self._plan.candidates
            self._untried = [*others, first]
