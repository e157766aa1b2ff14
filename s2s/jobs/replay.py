"""A link's input, with as much of its past as another handler would need to take over."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

from s2s.messages import Text

# "start": only before any output, since half an answer cannot be taken back.
# "clause": a TTS, from the clause that it was saying. "anywhere": a stream, such as the microphone.
Resume = Literal["start", "clause", "anywhere"]

_END: Any = object()


class Replay:
    """Positions count the items of the input."""

    def __init__(self, source: Iterator[Any], resume: Resume) -> None:
        self._source = source
        self._resume = resume
        self._lock = threading.Lock()  # an abandoned handler may still be waiting for the source
        self._kept: dict[int, Any] = {}
        self._start = self._pulled = self._asked = self._answered = 0
        self._echoed = self._passed_on = 0  # Texts that the present TTS has yielded, and that any has

    def items(self, abandoned: Callable[[], bool]) -> Iterator[Any]:
        source, kept, position = self._source, self._kept, self._start
        while not abandoned():
            self._asked = position + 1
            with self._lock:
                if position == self._pulled:
                    if (item := next(source, _END)) is _END:
                        return
                    kept[position], self._pulled = item, position + 1
                    if self._resume == "anywhere":
                        self._answered = position
                    while (oldest := next(iter(kept))) < self._answered - 1:
                        del kept[oldest]
                item = kept.get(position)
            if abandoned():
                return
            yield item
            position += 1

    def close(self) -> None:
        self._source, self._kept = iter(()), {}

    def is_news(self, output: Any) -> bool:
        """Note an output. False for a Text that the handler before had yielded already."""
        if self._resume != "clause":
            self._answered = self._pulled
        elif isinstance(output, Text):
            self._echoed += 1
            if self._echoed <= self._passed_on:
                return False
            self._passed_on = self._echoed
        else:
            self._answered = min(self._echoed, self._pulled)
        return True

    def rewind(self) -> bool:
        """Make ready for another handler, if one can take over."""
        if self._resume == "start" and self._answered:
            return False
        if self._resume == "clause" and self._asked == self._answered > self._start:
            self._answered -= 1  # it broke off within this clause
        self._start = self._asked = self._echoed = self._answered
        return True
