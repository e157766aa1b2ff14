"""Keeps a server's memory level over many calls."""

import ctypes
import gc
import itertools
from contextlib import suppress

_EVERY = 16  # calls
_ended = itertools.count(1)


def call_ended() -> None:
    """A finished call leaves native buffers in reference cycles, which Python collects only every few
    hundred calls, and holes in the heaps of glibc's many threads, which it never gives back unasked."""
    # Only once the models' objects are frozen is a full collection short enough for live calls.
    if next(_ended) % _EVERY == 0 and gc.get_freeze_count():
        gc.collect()
        with suppress(AttributeError, OSError, TypeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)
