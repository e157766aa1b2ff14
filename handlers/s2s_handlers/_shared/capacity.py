"""For a model that does one job at a time: how many calls it can serve, judged by its speed here."""

import time
from collections.abc import Callable

_MAX_TRIES = 3
_MAX_SECONDS = 1.0  # seconds, after which no further try begins


def calls_by_speed(
    budget: float, work: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> int:
    """How many times `work` fits into `budget` seconds, and at least one.

    The quickest try counts, so that a cold start or a busy moment does not lower the limit for good.
    """
    times: list[float] = []
    while len(times) < _MAX_TRIES and (len(times) < 2 or sum(times) < _MAX_SECONDS):
        started = clock()
        work()
        times.append(clock() - started)
    return max(1, int(budget / min(times)))
