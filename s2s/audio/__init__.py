"""Sample formats and rates."""

from typing import Any

import numpy as np

from s2s.messages import Audio, Samples

LISTENING_RATE = 16_000  # what the VAD, turn and STT stages get


def silence(count: int) -> Samples:
    return np.zeros(count, np.float32)


def from_pcm16(data: bytes) -> Samples:
    return np.frombuffer(data, "<i2").astype(np.float32) / np.float32(32768)


def to_pcm16(samples: Samples) -> bytes:
    return np.minimum(np.maximum(np.rint(samples * 32768), -32768), 32767).astype("<i2").tobytes()


class Resampler:
    """Converts one stream to `rate`, whatever rates it comes in. A chunk may give no samples."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._source_rate = rate
        self._stream: Any = None

    def convert(self, audio: Audio) -> Samples:
        samples = np.ascontiguousarray(audio.samples, np.float32)
        tail = self.flush() if audio.rate != self._source_rate else silence(0)
        self._source_rate = audio.rate
        if audio.rate != self.rate:
            if self._stream is None:
                import soxr

                self._stream = soxr.ResampleStream(audio.rate, self.rate, 1, quality="LQ")
            samples = self._stream.resample_chunk(samples)
        return np.concatenate([tail, samples]) if len(tail) else samples

    def flush(self) -> Samples:
        """The samples still in the filter, at the end of a stream."""
        stream, self._stream = self._stream, None
        return silence(0) if stream is None else stream.resample_chunk(silence(0), last=True)


def resample(audio: Audio, rate: int) -> Audio:
    """Convert a whole clip."""
    if audio.rate == rate:
        return audio
    import soxr

    return Audio(soxr.resample(audio.samples, audio.rate, rate), rate)
