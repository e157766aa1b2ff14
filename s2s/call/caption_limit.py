"""Limits captions across all calls. In a crowd they would triple the STT's work, and nobody waits for one."""

import math
import threading

PER_SECOND = 8  # one caller needs fewer than 2


class CaptionLimit:
    """A token bucket that holds one second's worth."""

    def __init__(self) -> None:
        self._tokens = 0.0
        self._counted_at = -math.inf
        self._lock = threading.Lock()

    def allows(self, now: float) -> bool:
        """Whether a caption may start. If so, it is counted."""
        with self._lock:
            if now > self._counted_at:
                self._tokens = min(PER_SECOND, self._tokens + (now - self._counted_at) * PER_SECOND)
                self._counted_at = now
            if self._tokens < 1:
                return False
            self._tokens -= 1
            return True
