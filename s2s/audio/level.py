"""Raises quiet speech to the level that models expect. Nothing is ever made quieter.

Levels are the RMS of a VAD's frame, where 1 is full scale.
"""

from collections.abc import Sequence

import numpy as np

from s2s.audio import LISTENING_RATE
from s2s.messages import Samples, Speech

# A VAD needs less than an STT, and its gain also raises the room's noise and what is left of an echo.
_VAD_LEVEL, _VAD_MAX_GAIN = 0.03, 10.0  # -30 dBFS, 20 dB
_STT_LEVEL, _STT_MAX_GAIN = 0.1, 100.0  # -20 dBFS, 40 dB
_RELEASE_DB_PER_SECOND = 10.0
# The loudest speech this far to either side sets the gain, so that words keep their shape.
_WINDOW_SECONDS = 0.5


class Leveller:
    """For a VAD, which cannot look ahead: the gain falls at once, and recovers slowly."""

    def __init__(self, frame_size: int) -> None:
        self._release = 10 ** (-_RELEASE_DB_PER_SECOND * frame_size / LISTENING_RATE / 20)
        self._level = 0.0

    def gain(self, level: float) -> float:
        """For the next frame, which has this level."""
        self._level = max(min(level, 1.0), self._level * self._release, _VAD_LEVEL / _VAD_MAX_GAIN)
        return max(1.0, _VAD_LEVEL / self._level)


def levelled(frames: Sequence[Speech], threshold: float) -> Samples:
    """The frames joined, for an STT. Only speech sets the gain, so the noise in a pause does not swell."""
    # No numpy call is made for each frame: each would release the GIL, which is slow to regain under load.
    frames = [frame for frame in frames if len(frame.audio.samples)]
    parts = (np.asarray(frame.audio.samples, np.float32).tobytes() for frame in frames)
    samples = np.frombuffer(bytearray().join(parts), np.float32)
    voiced = np.array([frame.probability >= threshold for frame in frames])
    if not voiced.any():
        return samples
    sizes = np.array([len(frame.audio.samples) for frame in frames])
    mean, power = (np.add.reduceat(it, sizes.cumsum() - sizes) / sizes for it in (samples, samples**2))
    ends, levels = sizes.cumsum()[voiced], np.nan_to_num(np.sqrt(abs(power - mean**2)))[voiced].tolist()
    reach = _WINDOW_SECONDS * LISTENING_RATE
    spans = zip(ends.searchsorted(ends - reach), ends.searchsorted(ends + reach), strict=True)
    loudest = np.array([max(levels[first:last]) for first, last in spans])
    gains = _STT_LEVEL / loudest.clip(_STT_LEVEL / _STT_MAX_GAIN, _STT_LEVEL)
    if gains.max() == 1:
        return samples
    raised = samples * np.interp(np.arange(len(samples)), ends, gains).astype(np.float32)
    return raised.clip(-1, 1)
