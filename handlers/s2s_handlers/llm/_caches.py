"""Keeps a model's key-value caches between turns, and finds the one that best matches a prompt."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from s2s import Job

Logits = NDArray[np.float32]

_COPY_TOKENS = 8  # copying a cache takes about as long as reading so many


class Network(Protocol):
    """What a backend provides. Only one thread calls it."""

    def new_cache(self) -> Any: ...

    def rewind(self, cache: Any, length: int, *, copy: bool) -> Any:
        """The cache, or a copy, as it was after `length` tokens. None if it cannot be rewound."""

    def forward(self, cache: Any, tokens: list[int]) -> Logits:
        """Add the tokens to the cache, and return the logits for the next token."""


@dataclass(eq=False)
class Slot:
    cache: Any
    tokens: list[int] = field(default_factory=list)
    history: int = 0  # a prompt that differs within this many tokens belongs to another conversation
    user: Job | None = None

    @property
    def busy(self) -> bool:
        return self.user is not None and not self.user.cancelled


class Caches:
    """Holds a cache for each reply in progress, plus `idle` more. Only the network's thread calls it."""

    def __init__(self, network: Network, idle: int) -> None:
        self.network = network
        self.idle = idle
        self._slots: list[Slot] = []  # the least recently used first

    def known(self, tokens: list[int]) -> int:
        """The longest cached prefix of `tokens`. Another call's slot would need a copy, so it is left out."""
        lengths = [(_common_prefix_length(slot.tokens, tokens), slot.history) for slot in self._slots]
        return max((length for length, history in lengths if length >= history), default=0)

    def take(self, tokens: list[int], history: int, job: Job) -> Slot:
        """Give the job the slot that saves it most work. The last token is left to compute."""

        def match(slot: Slot) -> tuple[int, bool]:
            length = _common_prefix_length(slot.tokens, tokens[:-1])
            return length, not slot.busy and length >= slot.history

        def tokens_saved(slot: Slot) -> int:
            length, in_place = match(slot)
            return length if in_place else length - _COPY_TOKENS

        length, cache = 0, None
        if best := max(self._slots, key=tokens_saved, default=None):
            length, in_place = match(best)
            if in_place:
                self._slots.remove(best)
            if length:
                cache = self.network.rewind(best.cache, length, copy=not in_place)
        if cache is None:
            length, cache = 0, self.network.new_cache()
        self._slots.append(slot := Slot(cache, tokens[:length], history, job))
        return slot

    def extend(self, slot: Slot, tokens: list[int]) -> Logits:
        try:
            logits = self.network.forward(slot.cache, tokens)
        except BaseException:
            self._slots.remove(slot)  # its layers may be half written
            raise
        slot.tokens += tokens
        return logits

    def release(self, slot: Slot) -> None:
        slot.user = None
        for stale in [slot for slot in self._slots if not slot.busy][: -self.idle]:
            self._slots.remove(stale)


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
