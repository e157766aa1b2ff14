"""Array operations that keep the GIL.

numpy releases the GIL for any operation on more than 500 elements. On a busy server, getting it back takes
about 100 µs, which is far longer than the work on a few milliseconds of audio.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s2s.messages import Samples

_PIECE_SIZE = 500
_MAX_PIECES = 8  # a longer array is rare enough to be worth a release


def join(parts: Sequence[Samples]) -> Samples:
    """Like `np.concatenate`: the result is a new float32 array."""
    buffers = [np.asarray(part, np.float32).tobytes() for part in parts]  # `.data` is slower for short ones
    return np.frombuffer(bytearray().join(buffers), np.float32)


def copy(samples: NDArray[Any]) -> Samples:
    """A new, flat float32 array."""
    return np.frombuffer(bytearray(np.asarray(samples, np.float32).tobytes()), np.float32)


def small_pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views that numpy can each work on without releasing the GIL, or else the whole array."""
    if not _PIECE_SIZE < len(array) <= _PIECE_SIZE * _MAX_PIECES:
        return [array]
    return [array[start : start + _PIECE_SIZE] for start in range(0, len(array), _PIECE_SIZE)]
