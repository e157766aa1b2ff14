"""What each stage may yield. It is checked as it leaves, so that the right handler gets the blame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from s2s.errors import S2SError
from s2s.messages import Audio, Finished, Prompt, Speech, Text, ToolCall, Transcript, Usage


def only(*kinds: type, audible: bool = False) -> Callable[[Any], None]:
    """A check that raises. A microphone may give NaN, but `audible` audio must be finite."""

    def check(item: Any) -> None:
        if not isinstance(item, kinds):
            names = " or ".join(kind.__name__ for kind in kinds)
            raise S2SError(f"it must yield {names}, not {type(item).__name__}")
        if missing := _missing(item):
            raise S2SError(f"its {type(item).__name__} must have {missing}")
        if audible and isinstance(item, Audio) and not np.isfinite(item.samples).all():
            raise S2SError("its Audio must have finite samples")

    return check


part_of_reply = only(Text, Audio, ToolCall, Usage, audible=True)


def _missing(item: Any) -> str | None:
    match item:
        case Audio(samples, rate):
            if not (isinstance(samples, np.ndarray) and samples.ndim == 1 and samples.dtype.kind == "f"):
                return "a one-dimensional array of float samples"
            if not (isinstance(rate, int | np.integer) and 1000 <= rate <= 384_000):
                return "a rate in whole Hz, from 1,000 to 384,000"
        case Speech(audio, probability):
            return _missing(Finished(probability)) or (
                _missing(audio) if isinstance(audio, Audio) else "an Audio"
            )
        case Finished(probability):
            if not (isinstance(probability, float | int | np.floating | np.bool) and 0 <= probability <= 1):
                return "a probability from 0 to 1"
        case Text(text, other) | Transcript(text, other):
            if not (isinstance(text, str) and isinstance(other, str | None)):
                return "strings"
        case ToolCall(name, arguments):
            if not (isinstance(name, str) and isinstance(arguments, str)):
                return "a name, and its arguments as a string of JSON"
        case Usage(read, written):
            if not (isinstance(read, int) and isinstance(written, int)):
                return "whole numbers"
        case Prompt(messages):
            if not isinstance(messages, tuple | list):
                return "a tuple of Messages"
    return None
