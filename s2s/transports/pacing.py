"""How fast audio may go to a client, and how fast it may come from one."""

from collections.abc import Callable

from s2s.errors import Overloaded
from s2s.messages import Samples
from s2s.transports.leaky_bucket import LeakyBucket
from s2s.transports.ticker import TICK

RATE = 24_000  # of the speaker that a line pulls a reply from
MAX_BURST_SECONDS = 360.0  # of audio that a client may send at once
MAX_SPEED = 4.0  # after that burst, as a multiple of real time
_STALL_FACTOR = 5  # the next stall may be this many times as long as the worst recent one


class Pacer:
    """Keeps a client `lead` seconds ahead, so that the call knows what was heard and can still pause."""

    def __init__(self, lead: float) -> None:
        self._lead = max(lead, TICK)
        self._dry_at = 0.0  # when the client runs out: the moment it began, plus all that was sent since

    def ran_dry(self, now: float) -> bool:
        """Whether the client has played all that was sent, because the reply or this server was late."""
        return now >= self._dry_at

    def shortfall(self, lateness: float) -> float:
        """The extra lead that a server needs, if its ticks have been this late.

        A longer lead would slow every barge-in, so only a server that stalls takes it.
        """
        return max(TICK + _STALL_FACTOR * lateness - self._lead, 0.0)

    def top_up(
        self, take: Callable[[int], Samples], now: float, extra: float = 0.0
    ) -> tuple[Samples, float | None]:
        """The samples that are due, and how long to wait for the next: None if the speaker has none."""
        self._dry_at = max(self._dry_at, now)
        wanted = max(round((now + self._lead + extra - self._dry_at) * RATE), 0)
        samples = take(wanted)
        self._dry_at += len(samples) / RATE
        if len(samples) == wanted:
            return samples, min(TICK, self._lead / 2)
        # Asking once more as the client runs out is how the speaker learns that it must refill.
        return samples, self._dry_at - now if len(samples) else None


class InputRateLimit(LeakyBucket):
    """It is filled with seconds of a client's audio."""

    def __init__(self) -> None:
        super().__init__(MAX_BURST_SECONDS, MAX_SPEED)

    def check(self, seconds: float, now: float) -> None:
        if self.seconds_until_room(seconds, now):
            raise Overloaded(
                f"Audio may come {MAX_BURST_SECONDS:g} s at once, and then at {MAX_SPEED:g} times real time."
            )
