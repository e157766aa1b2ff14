"""Finds the pauses in speech, by its loudness."""

from collections.abc import Iterator

import numpy as np
import numpy.ma  # else `percentile` imports it in the middle of a turn, and stalls every call for 40 ms

from s2s.audio import LISTENING_RATE
from s2s.messages import Samples

SHORTEST_PIECE, LONGEST_PIECE = 2, 8  # seconds
_FRAME = LISTENING_RATE // 50  # samples
_PAUSE = 10  # frames


def pieces(samples: Samples) -> Iterator[Samples]:
    """All of the audio, cut at pauses if it is long."""
    while (seconds := len(samples) / LISTENING_RATE) > LONGEST_PIECE:
        cut = quiet_point(samples, SHORTEST_PIECE, min(LONGEST_PIECE, seconds - SHORTEST_PIECE))
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def quiet_point(samples: Samples, start: float, end: float) -> int:
    """The index of the middle of the quietest fifth of a second between two times."""
    first = int(start * LISTENING_RATE)
    energy = _energy(samples[first : int(end * LISTENING_RATE)])
    return first + (int(np.convolve(energy, np.ones(_PAUSE), "valid").argmin()) + _PAUSE // 2) * _FRAME


def loud_seconds(samples: Samples) -> float:
    """The time spent within 20 dB of the loudest sounds, and 6 dB above the background."""
    energy = _energy(samples)
    background, loudest = np.percentile(energy, [10, 95])
    return int((energy > max(loudest / 100, background * 4)).sum()) * _FRAME / LISTENING_RATE


def _energy(samples: Samples) -> Samples:
    return np.square(samples[: len(samples) // _FRAME * _FRAME]).reshape(-1, _FRAME).sum(1)
