"""Qwen3-TTS's next step. `plan` is pure, and knows neither torch nor the clock."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from .backend import Limits
from .network.config import FRAME_SECONDS
from .sequence import Row, Shares

FEW_STREAMS = 48  # with no more than these, the device has time to serve a new one by itself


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
