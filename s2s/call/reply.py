"""One reply's job, from the prompt to the playout."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from s2s.call.apology import APOLOGY, TOO_LONG
from s2s.call.playout import Notice, Playout, Speaker
from s2s.call.script import Script
from s2s.call.stages import Stages
from s2s.errors import StageError, TooLong
from s2s.events import Delays, Outcome
from s2s.jobs.chain import Chain, Link
from s2s.jobs.job import Job
from s2s.jobs.step import Run
from s2s.messages import Audio, Prompt, Settings, Text, ToolCall, Usage
from s2s.text import Retraction

_SLOW_STAGES = ("after_llm", "tts")


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


@dataclass(frozen=True)
class TurnTimes:
    """When, on the call's clock, the user stopped speaking and when the STT was started."""

    last_voice_at: float
    stt_started_at: float
    # If an earlier reply only called tools: when that began, and how long it waited for the turn to end.
    thinking_started_at: float | None = None
    waited: float = 0.0


class Reply:
    """It starts held: nothing sounds before `playout.play()`. If it fails, it ends with `apology`."""

    def __init__(
        self,
        stages: Stages,
        call_id: str,
        settings: Settings,
        speaker: Speaker,
        turn_times: TurnTimes | None,
        apology: str | None,
        notify: Callable[["Reply", Notice], None],
    ) -> None:
        self.id = new_id("reply")
        self.settings = settings
        self.tool_calls: list[ToolCall] = []
        self.usage: Usage | None = None
        self.generated = False  # all of its audio exists, though it may not have played
        self.failed = False
        self.too_long = False  # the question was too long for the LLM
        self.unreported_error: StageError | None = None  # until it has been emitted as a `Fault`
        self.yes_span: tuple[int, int] | None = None  # the characters that the user said "yes" over
        self.script = Script(live=settings.live_text, silent=not settings.speak)
        on_played = partial(speaker.tap.played, self.id, speaker.rate) if speaker.tap else None
        self.playout = Playout(speaker.rate, self.script, self._notice, speaker.wake, on_played)
        self._stages = stages
        self._apology = apology if settings.speak else None
        self._notify = notify
        self._retracting = False  # a Retraction is on its way through the chain
        self._times: dict[str, float] = {"started": self._stages.clock.now()}
        self._first_output: dict[str, float] = {}
        self._turn_times = turn_times or TurnTimes(self._times["started"], self._times["started"])
        self._job = Job(settings, self._due_at, call_id)

    def start(self, source: Prompt | Text, on_recovery: Callable[[StageError], None]) -> None:
        stages = self._stages
        from_llm = isinstance(source, Prompt)
        links = stages.thinking() + stages.writing(self._retract) if from_llm else stages.quoting()
        links += stages.speaking(self.settings.speed, from_llm=from_llm) if self.settings.speak else []
        links = [self._skipping_retracted(link) if link.stage in _SLOW_STAGES else link for link in links]
        chain = Chain(self._job, links, [source], self._receive, self._end, on_recovery, clock=stages.clock)
        self._first_output = chain.first_output

    def start_sound(self, sound: Audio) -> None:
        """In place of `start`. No handler changes it."""
        Chain(self._job, [Link("sound", Run(lambda items, _: items))], [sound], self._receive, self._end)

    def apologise(self, failed_stage: str) -> None:
        self.failed, self._retracting = True, False
        self.playout.break_off(whole=failed_stage not in ("tts", "after_tts"))
        if not self._apology:
            return self.playout.finish()
        job = Job(replace(self.settings, live_text=False), self._due_at, self._job.call_id)
        self._job.on_cancel(job.cancel)
        words = Text(self._apology, f" {self._apology}" if self.script.text else None)
        links = self._stages.apologising(self._apology, failed_stage)
        Chain(job, links, [words], self._receive, self._end_apology)
        return None

    def stop(self) -> tuple[float, str]:
        """Returns the seconds played, and the words heard."""
        played = self.playout.stop()
        self._job.cancel()
        return played

    @property
    def outcome(self) -> Outcome:
        """Valid once it has played to its end."""
        if self.failed:
            return "failed"
        usage, limit = self.usage, self.settings.max_tokens
        cut = usage and (usage.incomplete or (limit and usage.output_tokens >= limit))
        return "incomplete" if cut and not self.tool_calls else "completed"

    @property
    def delays(self) -> Delays | None:
        times = self._times
        if "sounding" not in times:
            return None
        # With no clause, the sound is the apology, and the time until the failure counts as the LLM's.
        first_clause = self._first_output.get("clauses", times.get("failed", times["started"]))
        turn = self._turn_times
        marks = [
            turn.stt_started_at,
            self._thinking_started_at,
            first_clause - turn.waited,
            times["ready"] - turn.waited,
            times["sounding"],
        ]
        ms = [round((mark - turn.last_voice_at) * 1000) for mark in marks]
        return Delays(ms[0], ms[1] - ms[0], ms[2] - ms[1], ms[3] - ms[2], ms[4] - ms[3], total_ms=ms[4])

    def times_so_far(self) -> TurnTimes:
        """For the next reply, if this one has just ended with tool calls and no sound."""
        now, turn = self._stages.clock.now(), self._turn_times
        waited = turn.waited + now - self._times.get("generated", now)
        return replace(turn, thinking_started_at=self._thinking_started_at, waited=waited)

    @property
    def _thinking_started_at(self) -> float:
        earlier = self._turn_times.thinking_started_at
        return self._times["started"] if earlier is None else earlier

    def _due_at(self) -> float:
        """When the speaker will run out of audio."""
        return self._stages.clock.now() + self.playout.buffered

    def _notice(self, notice: Notice) -> None:
        self._times.setdefault(notice, self._stages.clock.now())
        self._notify(self, notice)

    def _retract(self) -> None:
        """What the LLM wrote so far was reasoning. Stop playing it, and keep it out of the history."""
        if not self.failed:
            self._retracting = True
            self.playout.take_back()

    def _skipping_retracted(self, link: Link) -> Link:
        """Make the link skip what is queued ahead of a Retraction."""
        caught_up = False

        def takes(item: Any) -> bool:
            nonlocal caught_up
            caught_up = caught_up or isinstance(item, Retraction)
            return link.takes(item) and (caught_up or not self._retracting)

        return replace(link, takes=takes)

    def _receive(self, item: Any) -> None:
        if isinstance(item, Retraction):
            self._retracting = False
            self.playout.take_back()  # a write may have been waiting for room
        elif isinstance(item, Usage):
            self.usage = item
        elif isinstance(item, ToolCall):
            self.tool_calls.append(item)
        elif not self._retracting:
            self.playout.write(item)

    def _end(self, error: StageError | None) -> None:
        if error is None:
            self._times["generated"], self.generated = self._stages.clock.now(), True
            self._notify(self, "generated")
            self.playout.finish()
        else:
            self.unreported_error = error
            self.too_long = isinstance(error.__cause__, TooLong)
            if self.too_long and self._apology == APOLOGY:  # a user's own may be in another language
                self._apology = TOO_LONG
            self._notice("failed")
            self.apologise(error.stage)

    def _end_apology(self, error: StageError | None) -> None:
        if error and error.stage == "after_tts":  # try again without the user's handlers
            self.apologise(error.stage)
        else:
            self.playout.finish()
