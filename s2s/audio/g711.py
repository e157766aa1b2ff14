"""G.711, the telephone's encoding: one byte for each sample, by the mu-law or the A-law."""

import functools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Law = Literal["mulaw", "alaw"]


def decode(data: bytes, law: Law) -> bytes:
    """To 16-bit PCM."""
    return _levels(law)[np.frombuffer(data, np.uint8)].tobytes()


def encode(pcm16: bytes, law: Law) -> bytes:
    return _codes(law)[np.frombuffer(pcm16, "<u2")].tobytes()


@functools.cache
def _levels(law: Law) -> NDArray[np.int16]:
    """The sample that each byte stands for. A byte holds a sign, a 3-bit exponent and a 4-bit mantissa."""
    bits = np.arange(256) ^ (0xFF if law == "mulaw" else 0x55)
    sign, exponent, mantissa = np.where(bits & 0x80, -1, 1), bits >> 4 & 7, bits & 15
    if law == "mulaw":
        levels = sign * (((8 * mantissa + 132) << exponent) - 132)
    else:
        levels = -sign * np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    return levels.astype("<i2")


@functools.cache
def _codes(law: Law) -> NDArray[np.uint8]:
    """The byte with the nearest level, for each 16-bit sample read as unsigned."""
    order = np.argsort(_levels(law), kind="stable")
    levels = _levels(law)[order].astype(float)
    samples = np.arange(2**16).astype(np.int16)
    return order[np.searchsorted((levels[:-1] + levels[1:]) / 2, samples, side="right")].astype(np.uint8)
