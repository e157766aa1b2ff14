"""Keeps a server's memory level over many calls, and garbage collection out of the audio's way."""

import ctypes
import gc
import itertools
from contextlib import suppress

_EVERY = 16  # calls
_GROWTH = 100_000  # objects; above what a full load of speech requests holds
_ended = itertools.count(1)


def models_loaded() -> None:
    """A collection stalls every stream for as long as it has objects to look at. So it skips those of the
    models, and does not start for a swing in the number of speech requests, which leave no garbage."""
    gc.freeze()
    gc.set_threshold(_GROWTH)


def call_ended() -> None:
    """A finished call leaves native buffers in reference cycles, which Python collects only every few
    hundred calls, and holes in the heaps of glibc's many threads, which it never gives back unasked."""
    # Only once the models' objects are frozen is a full collection short enough for live calls.
    if next(_ended) % _EVERY == 0 and gc.get_freeze_count():
        gc.collect()
        with suppress(AttributeError, OSError, TypeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)
