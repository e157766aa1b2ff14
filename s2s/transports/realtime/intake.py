"""A caller's audio on its way to the call, limited in rate."""

import time
from collections.abc import Callable

from s2s.audio import from_pcm16
from s2s.errors import Overloaded
from s2s.messages import Audio

BURST = 360.0  # seconds that a client may send at once
PACE = 4.0  # beyond that, in times real time


class Intake:
    def __init__(self, hear: Callable[[Audio], object]) -> None:
        self.seconds = 0.0  # taken so far
        self._hear = hear
        self._paid_until = 0.0  # on `time.monotonic`: when the audio so far is due, at the fastest pace

    def check_pace(self, seconds: float) -> None:
        if max(self._paid_until - time.monotonic(), 0) * PACE + seconds > BURST:
            raise Overloaded(f"Audio may come {BURST:g} s at once, and then at {PACE:g} times real time.")

    def take(self, pcm16: bytes, rate: int) -> None:
        seconds = len(pcm16) / 2 / rate
        self.seconds += seconds
        self._paid_until = max(self._paid_until, time.monotonic()) + seconds / PACE
        if pcm16:
            self._hear(Audio(from_pcm16(pcm16), rate))
