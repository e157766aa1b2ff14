"""Sample formats and rates."""

import numpy as np

from s2s.audio.arrays import small_pieces
from s2s.audio.polyphase import PolyphaseFilter
from s2s.messages import Audio, Samples

LISTENING_RATE = 16_000  # what the VAD, turn and STT stages get
# As arrays, since numpy takes longer to convert a number than to apply it to a packet.
_PCM16_SCALE, _PCM16_MIN, _PCM16_MAX = (np.array(it, np.float32) for it in (32768, -32768, 32767))


def silence(count: int) -> Samples:
    return np.zeros(count, np.float32)


def from_pcm16(data: bytes) -> Samples:
    return np.frombuffer(data, "<i2") / _PCM16_SCALE


def to_pcm16(samples: Samples) -> bytes:
    return b"".join(
        np.minimum(np.maximum(np.rint(piece * _PCM16_SCALE), _PCM16_MIN), _PCM16_MAX).astype("<i2").tobytes()
        for piece in small_pieces(samples)
    )


class Resampler:
    """Converts one stream to `rate`, whatever rates it comes in. A chunk may give no samples.

    The filter must see a little ahead, so the end of each chunk comes out with the next one. With `delay`,
    the stream instead begins with that much silence, and each chunk comes out at its full length.
    """

    def __init__(self, rate: int, *, delay: bool = False) -> None:
        self.rate = rate
        self._delay = delay
        self._source_rate = rate
        self._filter: PolyphaseFilter | None = None

    def convert(self, audio: Audio) -> Samples:
        samples = np.ascontiguousarray(audio.samples, np.float32)
        tail = self.flush() if audio.rate != self._source_rate else ()
        self._source_rate = audio.rate
        if audio.rate != self.rate:
            self._filter = self._filter or PolyphaseFilter(audio.rate, self.rate, self._delay)
            samples = self._filter.convert(samples)
        return np.concatenate([tail, samples]) if len(tail) else samples

    def flush(self) -> Samples:
        """The samples still in the filter, at the end of a stream."""
        finished, self._filter = self._filter, None
        return finished.flush() if finished else silence(0)


def resample(audio: Audio, rate: int) -> Audio:
    """Convert a whole clip."""
    if audio.rate == rate:
        return audio
    import soxr

    return Audio(soxr.resample(audio.samples, audio.rate, rate), rate)
