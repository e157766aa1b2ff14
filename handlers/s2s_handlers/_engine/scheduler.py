"""Which model's step runs next. `plan` is pure, and knows neither torch nor the clock."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from .messages import Output


class Stage(IntEnum):
    """The order among steps that are due.

    Speech about to run dry is first. The STT goes before the LLM because a step of the LLM costs the same for
    one turn as for dozens, so turns that wait for each other there finish sooner than if they went in line.
    """

    TTS = 0
    STT = 1
    LLM = 2


class Offer(NamedTuple):
    """The step that one model would run next."""

    due: float  # when a listener needs it, on `time.monotonic`
    stage: Stage
    run: Callable[[], Sequence[Output]]


def plan(offers: Iterable[Offer], now: float) -> Offer | None:
    """Steps that are due go by stage, however late they are. With time to spare, the soonest goes first."""
    return min(offers, key=lambda offer: (max(offer.due, now), offer.stage), default=None)
