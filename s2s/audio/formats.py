"""Mono audio as bytes on a wire."""

from dataclasses import dataclass
from typing import Literal

from s2s.audio import Resampler, from_pcm16, g711, to_pcm16
from s2s.messages import Audio, Samples


@dataclass(frozen=True)
class AudioFormat:
    encoding: Literal["pcm16"] | g711.Law
    rate: int

    def seconds(self, byte_count: float) -> float:
        return byte_count / (2 if self.encoding == "pcm16" else 1) / self.rate

    def check(self, data: bytes) -> None:
        if self.encoding == "pcm16" and len(data) % 2:
            raise ValueError("The audio ends in half a sample.")

    def decode(self, data: bytes) -> Audio:
        """Raises ValueError if the data ends in half a sample."""
        pcm16 = data if self.encoding == "pcm16" else g711.decode(data, self.encoding)
        return Audio(from_pcm16(pcm16), self.rate)

    def encode(self, samples: Samples) -> bytes:
        """The samples must be at this format's rate."""
        pcm16 = to_pcm16(samples)
        return pcm16 if self.encoding == "pcm16" else g711.encode(pcm16, self.encoding)


class StreamEncoder:
    """Resamples and encodes one stream of audio."""

    def __init__(self, format: AudioFormat) -> None:
        self._format = format
        self._resampler = Resampler(format.rate)

    def encode(self, audio: Audio) -> bytes:
        return self._format.encode(self._resampler.convert(audio))

    def flush(self) -> bytes:
        return self._format.encode(self._resampler.flush())
