"""A clock that moves only when a test moves it."""

import threading

from s2s.jobs import clock


class ManualClock(clock.ManualClock):
    """A timer that is already due when it is set runs by itself, as on the system's clock.

    So it does not matter whether another thread sets a timer just before an `advance` or just after.
    A simulated call has no need of this, since it never stops advancing.
    """

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._moving = threading.RLock()

    def call_at(self, when, callback):
        # A time that was worked out from Unix time is off by up to 0.2 µs, so it could miss an advance.
        when = min(when, round(when, 6))
        timer = super().call_at(when, callback)
        if when <= self.now():  # on another thread, as this one may hold a lock that the callback takes
            threading.Thread(target=self.advance, args=[0], daemon=True).start()
        return timer

    def advance(self, seconds):
        with self._moving:
            super().advance(seconds)
            super().advance(0)  # for one that was set after the last timer ran, but before `now` moved
