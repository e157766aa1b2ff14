"""Notices handlers that hang, and remembers those that failed. One thread does it for every call."""

from __future__ import annotations

import logging
import math
import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from s2s.jobs.job import Link, Run

log = logging.getLogger(__name__)

LOADING = 120.0  # seconds: the deadline of a handler that says that it is not ready
REST = 30.0  # seconds for which a handler that has failed stands behind its fallback
STUCK_AFTER = 2.0  # seconds from a cancel
MOST_STUCK = 32  # jobs in one handler; past it, new ones fail at once and leak no more threads
_POLL = 0.1


class Watch:
    def __init__(self) -> None:
        self.stuck: frozenset[Run] = frozenset()  # cancelled, but their handlers have not returned
        self._runs: set[Run] = set()
        self._failed_at: dict[tuple[str, int], float] = {}
        self._lock = threading.Lock()
        self._watching = False

    def add(self, run: Run) -> None:
        with self._lock:
            self._runs.add(run)
            if not self._watching:
                threading.Thread(target=self._patrol, name="s2s-watch", daemon=True).start()
                self._watching = True

    def remove(self, run: Run) -> None:
        with self._lock:
            self._runs.discard(run)

    def note_failure(self, link: Link) -> None:
        self._failed_at[link.stage, id(link.handler)] = time.monotonic()

    def doubts(self, link: Link) -> bool:
        """Whether a fallback should go first."""
        failed_at = self._failed_at.get((link.stage, id(link.handler)), -math.inf)
        return time.monotonic() - failed_at < REST or not link.handler.ready

    def jammed(self, link: Link) -> bool:
        return sum(run.link.handler is link.handler for run in self.stuck) >= MOST_STUCK

    def _patrol(self) -> None:
        while self._watching_on():
            time.sleep(_POLL)
            with self._lock:
                runs = list(self._runs)
            now = time.monotonic()
            stuck = frozenset(run for run in runs if now - run.cancelled_at > STUCK_AFTER)
            for run in stuck - self.stuck:
                log.debug("A cancelled job is stuck in the %s handler", run.link.stage)
            self.stuck = stuck
            for run in runs:
                try:
                    run.check_deadline(now)
                except Exception:  # such as a handler's `ready`; the other runs must still be watched
                    log.exception("Could not check on the %s handler", run.link.stage)

    def _watching_on(self) -> bool:
        with self._lock:
            self._watching = bool(self._runs)
            self.stuck &= self._runs
            return self._watching
