"""One thread owns the device and the rows: take commands, plan, run a step, deliver."""

import gc
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Protocol

from ..model.config import MIN_FRAMES, ModelConfig
from ..model.prompt import Codes
from .messages import Append, Cancel, Command, EngineError, Output, Pace, Ready, Samples, Setup, Submit
from .profiles import Profile
from .scheduler import DRAWING, Evict, Limits, Predict, Render, Row, Shares, Talk, Work, plan

QUIET_STREAMS = 3  # with more, a second new stream is too likely to come, and wait behind steps run ahead


class Backend(Protocol):
    """Keeps each slot's tensors. It reads rows and leaves advancing them to the loop.

    One whose device works by itself may also have `predict_ahead(row)`. That returns at once, with a function
    that waits for what `predict` would give; until then, `talk` and `render` take `DRAWING` for that frame.
    """

    config: ModelConfig
    limits: Limits

    def open(self, row: Row) -> int:
        """Start the row's slot afresh. Returns how many reference frames its codec has seen already."""

    def talk(self, shares: Shares) -> None:
        """Feed each row its next inputs. It may return before the device has finished."""

    def predict(self, rows: list[Row]) -> Codes:
        """[rows, 16]: each row's next frame, with a negative code where the logits were not finite."""

    def render(self, shares: Shares) -> Samples:
        """[frames, 1920] in float32: each row's next frames, one row after the other."""


class Loop:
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

    def step(self) -> list[Output] | None:
        """Run one step and give what it finished, or None if there is nothing to do."""
        work = self._plan()
        if self._predict_ahead and isinstance(work, Predict) and len(self.rows) <= QUIET_STREAMS:
            row, *others = work.rows
            if row.made < MIN_FRAMES and not others:
                return self._run_ahead(row, self._predict_ahead(row))
        return self._run(work) if work else None

    def _plan(self) -> Work | None:
        return plan(self.rows.values(), self._clock(), self._backend.limits, self._profile.margin_ms / 1000)

    def _run_ahead(self, row: Row, drawn: Callable[[], Codes]) -> list[Output]:
        """A stream's first frames cannot be its end, so the next step need not wait to see them."""
        self._add(row, list(DRAWING))
        work = self._plan()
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
        codes = row.frames[row.first + row.delivered : row.rendered]
        row.delivered += len(held)
        if len(row.chunks) > 1:
            row.chunks.popleft()
        if row.origin is None:
            row.origin = self._clock()
        if stop:
            self._remove(row)
        return Output(row.stream, bytearray().join(held), codes, stop)

    def _free_pages(self, row: Row) -> None:
        self._pages += row.pages
        row.pages, row.fed = [], 0

    def _remove(self, row: Row) -> None:
        self._free_pages(row)
        self._slots.append(row.slot)
        del self.rows[row.stream], self._held[row]


def _open_torch(setup: Setup) -> tuple[Backend, str, bool]:
    from .startup import open_backend

    return open_backend(setup)


def serve(setup: Setup, inbox: SimpleQueue[Command | None], send: Callable[[Any], object]) -> None:
    """Sends `Ready`, then lists of `Output`, until the inbox gives None."""
    backend, description, fast = (setup.backend or _open_torch)(setup)
    loop = Loop(backend, setup.profile)
    if own_process := threading.current_thread() is threading.main_thread():
        gc.freeze()
        gc.disable()  # a collection stalls every stream, so it waits until there are none
    send(Ready(description, fast, backend.limits.streams, backend.limits.context))
    outputs: list[Output] | None = None
    while True:
        while outputs is None or not inbox.empty():
            if (command := inbox.get()) is None:
                return
            loop.take(command)
            outputs = []
        if outputs := loop.step():
            send(outputs)
        elif own_process and not loop.rows:
            gc.collect()
