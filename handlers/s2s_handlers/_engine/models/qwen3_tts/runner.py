"""The progress of each stream of speech, from its prompt to its last chunk of audio."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from s2s_handlers._engine.messages import Cancel, EngineError, Ready, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage

from .backend import Backend
from .messages import Append, Command, Output, Pace, Setup
from .network.config import MIN_FRAMES
from .network.prompt import Codes
from .profiles import Profile
from .scheduler import Evict, Predict, Render, Talk, Work, due_time, plan
from .sequence import DRAWING, Row

QUIET_STREAMS = 3  # with more, a second new stream is too likely to come, and wait behind steps run ahead


class SpeechRunner(Runner):
    def __init__(
        self, backend: Backend, profile: Profile, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.rows: dict[int, Row] = {}
        self._backend, self._profile, self._clock = backend, profile, clock
        self._predict_ahead = getattr(backend, "predict_ahead", None)
        self._slots = list(reversed(range(backend.limits.streams)))
        self._pages = list(reversed(range(backend.limits.pages)))
        self._held: dict[Row, list[bytes]] = {}  # the rendered part of each row's next chunk

    def take(self, command: Command) -> None:
        row = self.rows.get(command.stream)  # None if it ended while the command was on its way
        match command:
            case Submit(stream, request):
                ids, context = self._backend.config.ids, self._backend.limits.context
                row = Row(stream, self._slots.pop(), request, ids, self._profile.chunk_frames, context)
                row.rendered = self._backend.open(row)
                self.rows[stream], self._held[row] = row, []
            case Append(_, tokens, final) if row and row.live:
                row.text += [*tokens, row.ids.text_end] if final else tokens
                row.live = not final
                row.queue_input()
            case Pace(_, frames_read, origin) if row:
                row.read = frames_read
                row.origin = row.origin if origin is None else origin
            case Cancel() if row:
                self._remove(row)

    def offer(self, now: float) -> Offer | None:
        match work := self._plan(now):
            case None:
                return None
            case Predict([first, *_]) | Talk([(first, _), *_]) | Render([(first, _), *_]):
                due = due_time(first, now, self._profile.margin_ms / 1000)
            case _:
                due = now  # an eviction takes no time
        return Offer(due, Stage.TTS, partial(self._step, work))

    def _step(self, work: Work) -> list[Output]:
        if self._predict_ahead and isinstance(work, Predict) and len(self.rows) <= QUIET_STREAMS:
            row, *others = work.rows
            if row.made < MIN_FRAMES and not others:
                return self._run_ahead(row, self._predict_ahead(row))
        return self._run(work)

    def _plan(self, now: float) -> Work | None:
        return plan(self.rows.values(), now, self._backend.limits, self._profile.margin_ms / 1000)

    def _run_ahead(self, row: Row, drawn: Callable[[], Codes]) -> list[Output]:
        """A stream's first frames cannot be its end, so the next step need not wait to see them."""
        self._add(row, list(DRAWING))
        work = self._plan(self._clock())
        outputs = self._run(work) if isinstance(work, Talk | Render) else []
        (frame,) = drawn().tolist()
        if min(frame) < 0:
            return [*(output for output in outputs if output.stream != row.stream), self._fail(row)]
        row.settle(frame)
        return outputs

    def _run(self, work: Work) -> list[Output]:
        match work:
            case Talk(shares):
                for row, count in shares:
                    row.pages += [self._pages.pop() for _ in range(row.pages_short(count))]
                self._backend.talk(shares)
                for row, count in shares:
                    row.fed += count
                return []
            case Predict(rows):
                return [it for it in map(self._accept, rows, self._backend.predict(rows).tolist()) if it]
            case Render(shares):
                samples = self._backend.render(shares)
                for row, count in shares:
                    unheard = max(0, row.first - row.rendered)  # a cloned voice's reference frames
                    self._held[row] += [frame.tobytes() for frame in samples[unheard:count]]
                    row.rendered += count
                    samples = samples[count:]
                return [output for row, _ in shares if (output := self._deliver(row))]
            case Evict(row):
                self._free_pages(row)
                return []

    def _accept(self, row: Row, frame: list[int]) -> Output | None:
        if min(frame) < 0:
            return self._fail(row)
        self._add(row, frame)
        return self._deliver(row)

    def _fail(self, row: Row) -> Output:
        if row.stream in self.rows:
            self._remove(row)
        return Output(row.stream, stop=EngineError("Qwen3-TTS gave logits that are not finite (NaN)"))

    def _add(self, row: Row, frame: list[int]) -> None:
        if frame[0] == row.ids.end:
            row.stop = "end"
        else:
            row.frames.append(frame)
            row.queue_input()
            row.stop = "max_frames" if row.made >= row.max_frames else None
        if row.stop:
            self._free_pages(row)

    def _deliver(self, row: Row) -> Output | None:
        held = self._held[row]
        stop = row.stop if row.rendered == len(row.frames) else None
        if not stop and (not held or row.to_render(hurried=True)):
            return None
        self._held[row] = []
        row.delivered += len(held)
        if len(row.chunks) > 1:
            row.chunks.popleft()
        if row.origin is None:
            row.origin = self._clock()
        if stop:
            self._remove(row)
        return Output(row.stream, bytearray().join(held), stop)

    def _free_pages(self, row: Row) -> None:
        self._pages += row.pages
        row.pages, row.fed = [], 0

    def _remove(self, row: Row) -> None:
        self._free_pages(row)
        self._slots.append(row.slot)
        del self.rows[row.stream], self._held[row]


def open_runner(setup: Setup, frugal: bool) -> tuple[Runner, Ready]:
    if setup.backend:
        backend, description, fast = setup.backend(setup)
    else:
        from .startup import open_backend  # it imports torch, which MLX does without

        backend, description, fast = open_backend(replace(setup, frugal=frugal))
    ready = Ready(description, fast, backend.limits.streams, backend.limits.context)
    return SpeechRunner(backend, setup.profile), ready
