"""How many jobs each stage is running in this process, for the metrics."""

import threading
from collections import Counter

_running: Counter[str] = Counter()
_lock = threading.Lock()


def started(stage: str) -> None:
    with _lock:
        _running[stage] += 1


def ended(stage: str) -> None:
    with _lock:
        _running[stage] -= 1


def running(stage: str) -> int:
    """A cancelled job counts until its handler returns."""
    return _running[stage]
