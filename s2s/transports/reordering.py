"""Puts RTP packets back in order."""

from collections.abc import Callable
from typing import Generic, TypeVar

Packet = TypeVar("Packet")

_MAX_LATE = 100  # packets; one that is further back begins a new numbering


class Reorderer(Generic[Packet]):
    """No one listens to this audio live, so a packet that is next in line need not wait at all."""

    def __init__(self, deliver: Callable[[Packet], object], window: int = 3) -> None:
        self._deliver = deliver
        self._window = window  # a missing packet is given up once this many wait behind it
        self._next: int | None = None
        self._waiting: dict[int, Packet] = {}

    def put(self, sequence_number: int, packet: Packet) -> None:
        if self._next is None:
            self._next = sequence_number
        if sequence_number == self._next and not self._waiting:  # as nearly all are
            self._next = (sequence_number + 1) % 2**16
            self._deliver(packet)
        elif not 0 < (self._next - sequence_number) % 2**16 <= _MAX_LATE:
            self._waiting[sequence_number] = packet
            self._release(self._window)

    def flush(self) -> None:
        """Give up on every missing packet."""
        self._release(1)

    def _release(self, window: int) -> None:
        while self._next is not None and (self._next in self._waiting or len(self._waiting) >= window):
            number = (min((number - self._next) % 2**16 for number in self._waiting) + self._next) % 2**16
            self._next = (number + 1) % 2**16
            self._deliver(self._waiting.pop(number))
