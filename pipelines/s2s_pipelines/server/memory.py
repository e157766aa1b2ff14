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

_calls_ended = 0


def use_one_heap() -> None:
    """Call this before starting threads. Of each further heap, glibc never gives back the last 64 MB."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def freeze_models() -> None:
    """Call this once the models have loaded, so that collections skip their many objects."""
    gc.freeze()


def postpone_collections(postpone: bool) -> None:
    """While the work in progress leaves no reference cycles, a collection would only stall it."""
    gc.set_threshold(_POSTPONED_THRESHOLD if postpone else _USUAL_THRESHOLD)


def count_ended_calls(call: object, event: events.Event) -> None:
    """A listener for `assistant.on_event`."""
    global _calls_ended
    if isinstance(event, events.CallEnded):
        _calls_ended += 1


async def collect_when_due(before_stall: Callable[[float], object]) -> None:
    """Takes over the full collections, so that callers can first be sent extra audio to cover each one.

    They are needed because a finished call leaves native buffers in reference cycles.
    """
    last_calls, last_time = _calls_ended, time.monotonic()
    # Counting the frozen objects visits each one and stalls every call, so it stops once there are any.
    while not gc.get_freeze_count():  # the models are still loading, or we are part of another program
        await asyncio.sleep(1)
    while True:
        await asyncio.sleep(1)
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        overdue = gc.get_count()[2] and time.monotonic() - last_time > _COLLECT_EVERY_SECONDS
        if overdue or _calls_ended - last_calls >= _COLLECT_EVERY_CALLS:
            last_calls, last_time = _calls_ended, time.monotonic()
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
