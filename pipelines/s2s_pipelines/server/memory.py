"""When a server collects garbage. A collection stops every thread, so it must not leave a gap in audio.

The engine and the speech API's encoders are processes of their own, and decide for themselves.
"""

import asyncio
import ctypes
import gc
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from s2s import events

MAX_STALL_SECONDS = 0.1  # the longest that a full collection is expected to take
_COLLECT_EVERY_CALLS, _COLLECT_EVERY_SECONDS = 16, 30
_RETURN_EVERY_SECONDS = 10
_TRIM_SECONDS = 0.05  # the longest that giving it back is expected to take
_WRITE_SECONDS = 0.02  # for the audio that covers a stall to be written
_M_ARENA_MAX = -8  # from malloc.h
_USUAL_THRESHOLD = gc.get_threshold()[0]
_POSTPONED_THRESHOLD = 100_000  # more objects than a full load of speech requests holds
_NEVER = 2**30


def use_one_heap() -> None:
    """Call this before starting threads. Of each further heap, glibc never gives back the last 64 MB."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def postpone_collections(postpone: bool) -> None:
    """While the work in progress leaves no reference cycles, a collection would only stall it."""
    gc.set_threshold(_POSTPONED_THRESHOLD if postpone else _USUAL_THRESHOLD)


class Collector:
    """Takes over the full collections, so that callers can first be sent extra audio to cover each one.

    They are needed because a finished call leaves native buffers in reference cycles.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._last_time = clock, clock()
        self._calls_ended = 0  # since the last collection
        self._in_charge = False

    def take_over(self) -> None:
        """Call this once the models have loaded, so that collections skip their many objects."""
        gc.freeze()
        self._in_charge = True

    def count_ended_calls(self, call: object, event: events.Event) -> None:
        """A listener for `assistant.on_event`."""
        if isinstance(event, events.CallEnded):
            self._calls_ended += 1

    async def run(self, before_stall: Callable[[float], object]) -> None:
        while True:
            await asyncio.sleep(1)
            await self.collect_if_due(before_stall)

    async def collect_if_due(self, before_stall: Callable[[float], object]) -> None:
        if not self._in_charge:  # the models are still loading, or we are part of another program
            return
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        overdue = gc.get_count()[2] and self._clock() - self._last_time > _COLLECT_EVERY_SECONDS
        if overdue or self._calls_ended >= _COLLECT_EVERY_CALLS:
            self._calls_ended, self._last_time = 0, self._clock()
            before_stall(MAX_STALL_SECONDS)
            await asyncio.sleep(_WRITE_SECONDS)
            gc.collect()


@asynccontextmanager
async def returning_free_memory(before_stall: Callable[[float], object], app: object) -> AsyncIterator[None]:
    """An app's lifespan. What one client's large message took would otherwise stay with the process."""

    async def regularly() -> None:
        while True:
            await asyncio.sleep(_RETURN_EVERY_SECONDS)
            before_stall(_TRIM_SECONDS)  # every other thread's allocations wait for it
            await asyncio.sleep(_WRITE_SECONDS)
            threading.Thread(target=_return_free_memory, name="s2s-trim", daemon=True).start()

    task = asyncio.create_task(regularly())
    yield
    task.cancel()


def _return_free_memory() -> None:
    """glibc keeps the freed parts of its heap until it is asked for them."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(function: str, *arguments: int) -> None:
    with suppress(AttributeError, OSError):  # another C library
        getattr(ctypes.CDLL(None), function)(*arguments)
