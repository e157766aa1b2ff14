"""Which model's step runs next. `plan` is pure, and knows neither torch nor the clock."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from .messages import Output


class Stage(IntEnum):
    """Among steps that are due, the one nearest to the listener's ear goes first."""

    TTS = 0
    LLM = 1
    STT = 2


class Offer(NamedTuple):
    """The step that one model would run next."""

    due: float  # when a listener needs it, on `time.monotonic`
    stage: Stage
    run: Callable[[], Sequence[Output]]


def plan(offers: Iterable[Offer], now: float) -> Offer | None:
    """Steps that are due go by stage, however late they are. With time to spare, the soonest goes first.

    So speech about to run dry never waits for a new turn, and turns are finished before more are begun.
    """
    return min(offers, key=lambda offer: (max(offer.due, now), offer.stage), default=None)
