"""What each of a server's processes is serving, so that limits and draining cover the whole server."""

import fcntl
import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum


class Count(IntEnum):
    CALLS = 0
    COST = 1  # of those calls, in WebSocket calls
    STUCK_JOBS = 2
    REQUESTS = 3  # for speech and transcripts
    DRAINING = 4  # 1 or 0


_BYTES_PER_ROW = 8 * len(Count)


class Ledger:
    """A table with a row for each process, which only that process writes. By default there is one row."""

    def __init__(self, file: int | None = None, row: int = 0) -> None:
        self._file, self._row = file, row
        self._cells = memoryview(bytearray(_BYTES_PER_ROW) if file is None else mmap.mmap(file, 0)).cast("d")

    def share(self, processes: int) -> int:
        """Move to shared memory. A child process inherits that file, and opens it with a row of its own."""
        with tempfile.TemporaryFile(dir="/dev/shm") as unnamed:  # conda's Python has no memfd_create
            file = os.dup(unnamed.fileno())
        os.ftruncate(file, processes * _BYTES_PER_ROW)
        cells = memoryview(mmap.mmap(file, 0)).cast("d")
        cells[: len(Count)] = self._cells
        self._file, self._cells = file, cells
        return file

    def own(self, count: Count) -> float:
        return self._cells[self._row * len(Count) + count]

    def total(self, count: Count) -> float:
        return sum(self._cells[count :: len(Count)])

    def set(self, count: Count, value: float) -> None:
        self._cells[self._row * len(Count) + count] = value

    def clear(self, row: int) -> None:
        """For a process that has died."""
        for count in Count:
            self._cells[row * len(Count) + count] = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        """So that two processes cannot both take the last place. A process that dies lets go of it."""
        if self._file is None:
            yield
            return
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
