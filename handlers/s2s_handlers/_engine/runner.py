"""What the engine's loop needs of a model."""

from abc import ABC, abstractmethod
from typing import Any

from .scheduler import Offer


class Runner(ABC):
    """Keeps the progress of one model's requests. Only the loop's thread calls it."""

    @property
    def cache_tokens(self) -> int:
        """The size of a cache that takes what memory the other models leave. Beside one, they take little."""
        return 0

    @abstractmethod
    def take(self, command: Any) -> None:
        """`Submit`, `Cancel`, or one of the model's own. Its stream may have ended meanwhile."""

    @abstractmethod
    def offer(self, now: float) -> Offer | None:
        """Its most urgent step. Nothing changes until that is run."""

    def shrink(self) -> None:  # noqa: B027
        """Give memory back, since another model is about to load."""

    def grow(self) -> None:  # noqa: B027
        """Take a share of the memory that is free now."""
