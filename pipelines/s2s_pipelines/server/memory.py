"""Keeps a server's memory level over many calls, without a gap in anyone's audio."""

import asyncio
import ctypes
import gc
import time
from collections.abc import Callable
from contextlib import suppress

STALL = 0.1  # seconds: the most that a full collection is expected to stop every thread for
_EVERY_CALLS, _EVERY_SECONDS = 16, 30
_NEVER = 2**30

_calls_ended = 0


def call_ended() -> None:
    global _calls_ended
    _calls_ended += 1


async def collect_when_due(before_stall: Callable[[float], object]) -> None:
    """Takes over the full garbage collections, so that callers can first be sent audio to cover each.

    A finished call leaves native buffers in reference cycles, and holes in the heaps of glibc's many threads,
    which it never gives back unasked.
    """
    last_calls, last_time = _calls_ended, time.monotonic()
    while True:
        await asyncio.sleep(1)
        if not gc.get_freeze_count():  # the models are loading, or the process is somebody else's
            continue
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        overdue = gc.get_count()[2] and time.monotonic() - last_time > _EVERY_SECONDS
        if overdue or _calls_ended - last_calls >= _EVERY_CALLS:
            last_calls, last_time = _calls_ended, time.monotonic()
            before_stall(STALL)
            await asyncio.sleep(0.02)  # for that to be written
            gc.collect()
            with suppress(AttributeError, OSError, TypeError):  # not glibc
                await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)
