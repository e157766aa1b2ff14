"""Qwen3-TTS's next step. `plan` is pure, and knows neither torch nor the clock."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from s2s_handlers._engine.common.config import PAGE_ROWS

from .messages import READ_AHEAD_FRAMES, Request, Stop
from .network.config import FRAME_CODES, FRAME_SECONDS, Ids

MAX_CONTEXT = 32_768  # the model's own limit
FEW_STREAMS = 48  # with no more than these, the device has time to serve a new one by itself
DRAWING = range(-2, -2 - FRAME_CODES, -1)  # stands for a frame that the device has yet to hand back


@dataclass(frozen=True)
class Limits:
    streams: int
    batch_rows: int
    batch_frames: int
    pages: int

    @property
    def context(self) -> int:
        return min(self.pages * PAGE_ROWS, MAX_CONTEXT)


class Row:
    """One stream's progress. Only the loop's thread touches it."""

    def __init__(
        self, stream: int, slot: int, request: Request, ids: Ids, chunks: Sequence[int], context: int
    ) -> None:
        prompt = request.prompt
        self.stream, self.slot, self.request, self.ids = stream, slot, request, ids
        self.max_frames = min(request.max_frames, context - len(prompt.rows))
        self.stop: Stop | None = None

        # The talker. All of its inputs are kept, so that lost pages can be made again.
        self.inputs = list(prompt.rows)
        self.text = deque(prompt.queued)
        self.live = request.live
        self.fed = 0
        self.pages: list[int] = []

        # The codec, whose positions count a cloned voice's reference frames too.
        self.frames: list[list[int]] = [] if prompt.reference is None else prompt.reference.tolist()
        self.first = len(self.frames)
        self.rendered = 0
        self.chunks = deque(request.chunk_frames or chunks)

        # The listener, who counts from `first`.
        self.delivered = 0
        self.read = 0
        self.origin: float | None = None

    @cached_property
    def chance(self) -> np.random.Generator:
        """Made when first needed, which is while the device reads the prompt."""
        seed = self.request.seed
        return np.random.Generator(np.random.Philox(None if seed is None else seed % 2**64))

    @property
    def made(self) -> int:
        return len(self.frames) - self.first

    @property
    def may_end(self) -> bool:
        """Live text bans the end until all of it is fed, so that the codes do not depend on its timing."""
        return not (self.request.ignore_eos or (self.request.live and (self.live or self.text)))

    @property
    def starved(self) -> bool:
        """Whether the last frame still waits for the text that goes with it."""
        return len(self.inputs) < len(self.request.prompt.rows) + self.made

    @property
    def resting(self) -> bool:
        return bool(self.stop) or self.starved or self.made >= self.read + READ_AHEAD_FRAMES

    def queue_input(self) -> None:
        if self.starved and (self.text or not self.live):
            self.inputs.append([self.text.popleft() if self.text else self.ids.text_pad, *self.frames[-1]])

    def settle(self, frame: list[int]) -> None:
        """Put the codes where `DRAWING` stood for them."""
        self.frames[-1] = frame
        if not self.starved:
            self.inputs[-1] = [self.inputs[-1][0], *frame]

    def to_feed(self) -> int:
        return 0 if self.resting else len(self.inputs) - self.fed

    def to_pick(self) -> bool:
        return self.fed == len(self.inputs) and not self.resting

    def to_render(self, hurried: bool = False) -> int:
        """A chunk waits until it is whole, unless no frame can follow or the listener cannot wait."""
        end = self.first + self.delivered + self.chunks[0]
        if end > len(self.frames):
            end = len(self.frames) if hurried or self.resting else self.first
        return max(0, end - self.rendered)

    def pages_short(self, rows: int) -> int:
        return -(-(self.fed + rows) // PAGE_ROWS) - len(self.pages)


Shares = list[tuple[Row, int]]


@dataclass(frozen=True)
class Talk:
    """Feed the talker: a frame for some rows, a slice of the prompt for others."""

    shares: Shares


@dataclass(frozen=True)
class Predict:
    rows: list[Row]


@dataclass(frozen=True)
class Render:
    shares: Shares


@dataclass(frozen=True)
class Evict:
    """Take a row's pages for a more pressing one; it is fed again from its start later."""

    row: Row


Work = Talk | Predict | Render | Evict


def due_time(row: Row, now: float, margin: float) -> float:
    if row.origin is None:
        return now
    time = row.origin + row.delivered * FRAME_SECONDS - margin
    return time if row.delivered else max(now, time)


def plan(rows: Collection[Row], now: float, limits: Limits, margin: float) -> Work | None:
    """Serve the row that is due first, and let others that need the same step ride along.

    A stream is due `margin` before it runs dry and a new one is due now, so a new one goes ahead of
    all that have time to spare. Ties go to the older row. Riders with time to spare slow a step, so they
    stay out of a new row's unless there are many of them. They always join a row that is running dry: rows
    that were each served alone, at the last moment, would leave the device no time for anything else.
    """

    def due(row: Row) -> float:
        return due_time(row, now, margin)

    def to_render(row: Row) -> int:
        # A schedule that the client chose is kept, and once a stream is dry, haste only costs time.
        return row.to_render(hurried=not row.request.chunk_frames and now - margin < due(row) < now)

    queue = sorted(rows, key=due)
    pressed = bisect_right(queue, now, key=due)
    alone = len(queue) <= FEW_STREAMS and not any(row.delivered for row in queue[:pressed])
    for index, row in enumerate(queue):
        # With time to spare the codec goes first, or old streams would wait behind every younger one.
        if index == pressed and (shares := share(queue[index:], to_render, limits.batch_frames)):
            return Render(shares)
        riders = slice(index, pressed if index < pressed and alone else None)
        if row.to_pick():
            return Predict([other for other in queue[riders] if other.to_pick()][: limits.batch_rows])
        if to_render(row):
            return Render(share(queue[riders], to_render, limits.batch_frames))
        if row.to_feed():
            free = limits.pages - sum(len(other.pages) for other in rows)
            if row.pages_short(row.to_feed()) <= free:
                return Talk(_share_pages(queue[riders], limits.batch_rows, free))
            # Rows ahead of this one are resting, or they would have been served.
            return Evict(next(other for other in reversed(queue[index + 1 :] + queue[:index]) if other.pages))
    return None


def share(rows: Sequence[Row], need: Callable[[Row], int], room: int) -> Shares:
    shares = []
    for row in rows:
        if count := min(need(row), room):
            shares.append((row, count))
            if not (room := room - count):
                break
    return shares


def _share_pages(rows: Sequence[Row], room: int, free: int) -> Shares:
    """A row is fed only if there are pages for all that it waits to feed."""

    def need(row: Row) -> int:
        nonlocal free
        count = row.to_feed()
        if not count or (short := row.pages_short(count)) > free:
            return 0
        free -= short
        return count

    return share(rows, need, room)
