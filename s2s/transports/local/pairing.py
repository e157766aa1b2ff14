"""Pairs each 10 ms that the microphone heard with 10 ms that the speaker played, for the echo canceller."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

from s2s.audio import silence
from s2s.messages import Samples

# In blocks.
WINDOW = 25  # half of what the canceller mutes after a dropout, so that the mute covers the correction too
PATIENCE = 15  # beyond the buffers; a stream that is later than this has probably lost sound


class Block(NamedTuple):
    heard: Samples
    played: Samples
    shifted: bool  # the echo's delay may have changed just before it


class Pairing:
    """Give it the blocks of both streams in the order in which their callbacks ran.

    The canceller needs what was played a steady time before its echo, and never after. So blocks pair off
    in order, however unevenly they arrive, with the speaker's about half a buffer ahead. If two clocks drift
    apart or sound is lost, it drops played blocks or adds silent ones. It never drops a heard block.
    """

    def __init__(self, buffer: int) -> None:
        """`buffer` is the speaker's, in blocks. Nothing that waits in it can have been heard yet."""
        self._buffer = buffer
        self._max_lead = 2 * buffer + PATIENCE
        self._heard: deque[Samples] = deque()
        self._played: deque[Samples] = deque()
        self._leads: list[int] = []  # how many blocks the speaker was ahead, as each heard one came
        self._settled = False  # two streams do not start together
        self._shifted = 0  # how many of the next pairs to mark

    def note_dropout(self) -> None:
        """The streams now catch up in bursts, so the new lead is known only a window later."""
        self._shifted, self._settled = len(self._heard) + 1, False
        self._leads.clear()

    def add_played(self, samples: Samples) -> list[Block]:
        if len(self._played) > self._max_lead:
            self.note_dropout()
            self._played.popleft()
        self._played.append(samples)
        return self._pairs()

    def add_heard(self, samples: Samples) -> list[Block]:
        self._heard.append(samples)
        lead = len(self._played) - len(self._heard)
        self._leads.append(lead)
        if lead < -self._max_lead:
            self.note_dropout()
            self._recentre(lead, len(samples))
        elif len(self._leads) == WINDOW:
            usual = median_low(self._leads)
            # Too small a lead keeps the microphone waiting, and too large a one puts the echo first.
            if not self._settled or usual < 0 or min(self._leads) > self._buffer:
                self._recentre(usual, len(samples))
                if self._settled:
                    self._shifted = len(self._heard)
            self._settled = True
            self._leads.clear()
        return self._pairs()

    def _recentre(self, lead: int, block_size: int) -> None:
        surplus = lead - self._buffer // 2
        for _ in range(min(surplus, len(self._played))):
            self._played.popleft()
        self._played.extend([silence(block_size)] * -surplus)

    def _pairs(self) -> list[Block]:
        blocks = []
        while self._heard and self._played:
            blocks.append(Block(self._heard.popleft(), self._played.popleft(), self._shifted > 0))
            self._shifted = max(0, self._shifted - 1)
        return blocks
