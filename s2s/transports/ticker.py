"""One 20 ms timer for all the calls on an event loop.

Each timer that fires makes the loop take the GIL again. With a timer for each call, a busy server would
spend more time waiting for the GIL than sending audio.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

log = logging.getLogger(__name__)

TICK = 0.02  # seconds
# The most seconds that count. It caps a `Pacer`'s grown lead at 140 ms, and one long stall is soon forgotten.
_MAX_LATENESS = 0.024
_HALF_LIFE = 15.0  # seconds


class Lateness:
    """How many seconds late the ticks have come. The memory of each one fades."""

    def __init__(self) -> None:
        self._worst = self._noted_at = self._excused_until = 0.0

    def worst(self, now: float) -> float:
        return self._worst * math.exp2((self._noted_at - now) / _HALF_LIFE)

    def excuse(self, until: float) -> None:
        """A stall that is announced says nothing about the next one."""
        self._excused_until = until

    def note(self, due: float, now: float) -> None:
        late = min(now - max(due, self._excused_until), _MAX_LATENESS)
        self._worst, self._noted_at = max(self.worst(now), late), now


class Ticker:
    """Ticks fall on multiples of `TICK` on the monotonic clock. The timer runs only while something waits."""

    def __init__(self) -> None:
        self.lateness = Lateness()
        self._waiting: dict[Callable[[], object], None] = {}  # an ordered set
        self._last_tick = 0  # counted in ticks of the monotonic clock
        self._timer_is_set = False

    def call_at_next_tick(self, callback: Callable[[], object]) -> None:
        self._waiting[callback] = None
        if not self._timer_is_set:
            self._timer_is_set = True
            now = time.monotonic()
            tick = max(math.ceil(now / TICK), self._last_tick + 1)  # a timer may fire a little early
            asyncio.get_running_loop().call_later(tick * TICK - now, self._tick, tick)

    def cancel(self, callback: Callable[[], object]) -> None:
        self._waiting.pop(callback, None)

    async def sleep(self, seconds: float) -> None:
        """Until the tick that is nearest to that moment."""
        if seconds <= 0:
            await asyncio.sleep(0)
            return
        tick = round((time.monotonic() + seconds) / TICK)
        while self._last_tick < tick:
            ticked = asyncio.Event()
            self.call_at_next_tick(ticked.set)
            await ticked.wait()

    def _tick(self, tick: int) -> None:
        self._last_tick, self._timer_is_set = tick, False
        self.lateness.note(tick * TICK, time.monotonic())
        due, self._waiting = self._waiting, {}
        for callback in due:
            try:
                callback()
            except Exception:  # the other calls must still get their audio
                log.exception("A tick's callback raised")


_tickers: WeakKeyDictionary[asyncio.AbstractEventLoop, Ticker] = WeakKeyDictionary()


def shared_ticker() -> Ticker:
    """The running event loop's ticker."""
    return _tickers.setdefault(asyncio.get_running_loop(), Ticker())
