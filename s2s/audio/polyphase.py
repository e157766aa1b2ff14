"""The filter inside `Resampler`. It holds back or delays by 2 ms at most, from 8 kHz up.

soxr, which converts whole clips, would hold back 11 to 32 ms of a stream, and every turn would wait for that.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from s2s.messages import Samples

_ZERO_CROSSINGS = 16  # on each side of the sinc
_MAX_PHASES = 1024  # an odd ratio, such as 44,101 to 16,000, uses the nearest of this many
_MAX_SIMPLE_RATIO = 6
_BLOCK_PERIODS = 8  # a product for each period would cost more in overhead than in arithmetic
_MAX_BLOCKS = 128  # in one product, since a larger one would wake BLAS's threads
_BATCH_SIZE = 65_536  # input samples copied at a time, so that a long chunk needs little memory


class PolyphaseFilter:
    """Every `down` input samples become `up` output samples, each a weighted sum of the inputs around it."""

    def __init__(self, source_rate: int, rate: int, delay: bool) -> None:
        self._down, self._up = Fraction(source_rate, rate).as_integer_ratio()
        self._simple = max(self._down, self._up) <= _MAX_SIMPLE_RATIO
        self._reach, self._taps = _taps(self._down, self._up, self._simple)
        # Float32 samples; bytes are quicker to join and cut than arrays.
        self._held = bytes(4 * self._reach * (2 if delay else 1))
        self._offset = 0  # of the next output after the first `_reach` held, in 1/up of an input sample

    def convert(self, samples: Samples) -> Samples:
        held = self._held + samples.tobytes()
        usable = max(0, len(held) // 4 - 2 * self._reach)
        output = self._by_blocks(held, usable) if self._simple else self._by_lookup(held, usable)
        used, self._offset = divmod(self._offset + len(output) * self._down, self._up)
        self._held = held[4 * used :]
        return output

    def flush(self) -> Samples:
        owed = ((len(self._held) // 4 - self._reach) * self._up - self._offset) / self._down
        return self.convert(np.zeros(self._reach + _MAX_SIMPLE_RATIO, np.float32))[: max(0, round(owed))]

    def _by_blocks(self, held: bytes, usable: int) -> Samples:
        """For a simple ratio, as most microphones have: one matrix turns inputs into a block of outputs."""
        periods = usable // self._down
        blocks, width = -(-periods // _BLOCK_PERIODS), len(self._taps)
        padded = held + bytes(4 * width)  # the last block may be partial
        windows = np.ndarray(
            (blocks, width), np.float32, padded, strides=(4 * _BLOCK_PERIODS * self._down, 4)
        )
        if blocks <= _MAX_BLOCKS:
            output: Samples = windows.dot(self._taps)
        else:
            batches = np.split(windows, range(_MAX_BLOCKS, blocks, _MAX_BLOCKS))
            output = np.concatenate([batch.dot(self._taps) for batch in batches])
        return output.ravel()[: periods * self._up]

    def _by_lookup(self, held: bytes, usable: int) -> Samples:
        phases, width = self._taps.shape
        windows = np.ndarray((usable, width), np.float32, held, strides=(4, 4))
        positions = range(self._offset, usable * self._up, self._down)
        output = np.zeros(len(positions), np.float32)
        size = max(1, _BATCH_SIZE // width)
        for first in range(0, len(positions), size):
            batch = positions[first : first + size]
            starts, offsets = np.divmod(np.arange(batch.start, batch.stop, batch.step), self._up)
            taps = self._taps.take(offsets * phases // self._up, axis=0)
            np.einsum("ij,ij->i", windows[starts], taps, out=output[first : first + size])
        return output


@functools.lru_cache(maxsize=16)
def _taps(down: int, up: int, simple: bool) -> tuple[int, Samples]:
    """How many inputs the filter reads on each side, and a Kaiser-windowed sinc for each phase."""
    cutoff = min(1, up / down)
    reach = math.ceil(_ZERO_CROSSINGS / cutoff)
    if simple:  # the phases are the outputs of one block, over the same inputs
        span, centres = _BLOCK_PERIODS * down, np.arange(_BLOCK_PERIODS * up) * down / up
    else:  # the phases are the places between two inputs where an output can fall
        phases = min(up, math.ceil(_MAX_PHASES * cutoff))
        span, centres = 1, np.arange(phases) / phases
    distances = np.arange(-reach, reach + span) - centres[:, None]
    window = np.i0(8 * np.sqrt(np.clip(1 - (distances / reach) ** 2, 0, 1)))
    taps = np.sinc(0.95 * cutoff * distances) * window * (np.abs(distances) <= reach)
    taps /= taps.sum(axis=1, keepdims=True)
    return reach, np.ascontiguousarray(taps.T if simple else taps, np.float32)
