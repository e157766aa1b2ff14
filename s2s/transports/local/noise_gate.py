"""Saves CPU while a call waits for its wake phrase, by not passing on the sound of a quiet room."""

from collections import deque
from typing import Generic, TypeVar

import numpy as np

from s2s.messages import Samples

T = TypeVar("T")

# In steps of 100 ms.
_NOISE_FLOOR_STEPS = 50  # the noise floor is the lowest level in this time
_PRE_ROLL_STEPS = 7  # more than a turn's pre-roll
_HANGOVER_STEPS = 20
_OPEN_RATIO = 1.4  # 3 dB: a voice as loud as the room's noise


class NoiseGate(Generic[T]):
    """Holds back steady noise. A louder sound is passed on, with the audio just before and after it."""

    def __init__(self) -> None:
        self._levels: deque[tuple[float, float]] = deque(maxlen=_NOISE_FLOOR_STEPS)
        self._held: deque[list[T]] = deque(maxlen=_PRE_ROLL_STEPS)
        self._open_steps = 0

    def filter(self, step: list[T], heard: Samples) -> list[T]:
        """`step` is 100 ms of blocks, and `heard` their samples. Returns the blocks to pass on now."""
        # Rumble would hide a voice from the first measure, and hiss from the second.
        levels = float(heard.std()), float(np.diff(heard[::4]).std())
        self._levels.append(levels)
        floors = map(min, zip(*self._levels, strict=True))
        louder = any(level > _OPEN_RATIO * floor for level, floor in zip(levels, floors, strict=True))
        self._open_steps = _HANGOVER_STEPS if louder else max(0, self._open_steps - 1)
        self._held.append(step)
        return self.release() if self._open_steps else []

    def release(self) -> list[T]:
        blocks = [block for step in self._held for block in step]
        self._held.clear()
        return blocks
