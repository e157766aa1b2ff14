"""A step's input, with as much of its past as another handler would need to take over."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

from s2s.messages import Text

# From where another handler can take over:
# "start": only before any output, since half an answer cannot be taken back.
# "clause": from the clause that a TTS was saying.
# "anywhere": from the latest item of a stream, such as the microphone.
Resume = Literal["start", "clause", "anywhere"]

_END: Any = object()


class Replay:
    def __init__(self, source: Iterator[Any], resume: Resume) -> None:
        self._source = source
        self._resume = resume
        self._lock = threading.Lock()  # an abandoned handler may still be waiting for the source
        self._kept: dict[int, Any] = {}  # by position in the input
        self._start = 0  # the position at which the current handler began
        self._items_received = 0  # from the source
        self._items_requested = 0  # by the current handler
        self._items_answered = 0  # these need not be given to another handler
        # A TTS yields each Text again before its audio, which tells how far it has got.
        self._texts_yielded = 0  # by the current handler
        self._texts_passed_on = 0  # from any handler

    def items(self, abandoned: Callable[[], bool]) -> Iterator[Any]:
        """The input for the next handler."""
        source, kept, position = self._source, self._kept, self._start
        while not abandoned():
            self._items_requested = position + 1
            with self._lock:
                if position == self._items_received:
                    if (item := next(source, _END)) is _END:
                        return
                    kept[position], self._items_received = item, position + 1
                    if self._resume == "anywhere":
                        self._items_answered = position
                    while (oldest := next(iter(kept))) < self._items_answered - 1:
                        del kept[oldest]
                item = kept.get(position)
            if abandoned():
                return
            yield item
            position += 1

    def close(self) -> None:
        """Free the kept audio now, since a hung handler may hold on to this object."""
        self._source, self._kept = iter(()), {}

    def note_output(self, output: Any) -> bool:
        """Returns whether to pass it on: not if it is a Text that an earlier handler has yielded."""
        if self._resume != "clause":
            self._items_answered = self._items_received
        elif isinstance(output, Text):
            self._texts_yielded += 1
            if self._texts_yielded <= self._texts_passed_on:
                return False
            self._texts_passed_on = self._texts_yielded
        else:
            self._items_answered = min(self._texts_yielded, self._items_received)
        return True

    def rewind(self) -> bool:
        """Get ready for another handler. False if none can take over."""
        if self._resume == "start" and self._items_answered:
            return False
        if self._resume == "clause" and self._items_requested == self._items_answered > self._start:
            self._items_answered -= 1  # it failed in the middle of this clause
        self._start = self._items_requested = self._texts_yielded = self._items_answered
        return True
