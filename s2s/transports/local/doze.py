"""Spares a sleeping call the sound of a quiet room, which is most of what it hears."""

from collections import deque
from typing import Generic, TypeVar

import numpy as np

from s2s.messages import Samples

T = TypeVar("T")

# In steps of 100 ms.
_MEMORY = 50  # over which the room's own level is its least
_LEAD_IN = 7  # more than a turn's pre-roll
_ALERT = 20
_STIR = 1.4  # 3 dB: a voice as loud as the room's noise


class Doze(Generic[T]):
    """Holds back steady noise. A stir is passed on with what came just before and after it."""

    def __init__(self) -> None:
        self._levels: deque[tuple[float, float]] = deque(maxlen=_MEMORY)
        self._held: deque[list[T]] = deque(maxlen=_LEAD_IN)
        self._alert = 0

    def sift(self, step: list[T], heard: Samples) -> list[T]:
        """`step` is 100 ms of blocks, and `heard` their samples. Returns the blocks worth hearing now."""
        # Rumble would hide a voice from the first measure, and hiss from the second.
        levels = float(heard.std()), float(np.diff(heard[::4]).std())
        self._levels.append(levels)
        floors = map(min, zip(*self._levels, strict=True))
        stirs = any(level > _STIR * floor for level, floor in zip(levels, floors, strict=True))
        self._alert = _ALERT if stirs else max(0, self._alert - 1)
        self._held.append(step)
        return self.release() if self._alert else []

    def release(self) -> list[T]:
        blocks = [block for step in self._held for block in step]
        self._held.clear()
        return blocks
