"""Encodes mono samples in a compressed format with PyAV, a piece at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from s2s.audio import silence
from s2s.messages import Samples


@dataclass(frozen=True)
class Compression:
    """In FFmpeg's names."""

    container: str
    codec: str
    codec_options: Mapping[str, str] = field(default_factory=dict)
    container_options: Mapping[str, str] = field(default_factory=dict)

    def nearest_rate(self, wanted: int) -> int:
        """The lowest rate of the codec's that loses nothing, or else its highest."""
        import av

        rates = getattr(av.Codec(self.codec, "w"), "audio_rates", None) or [wanted]
        return min((rate for rate in rates if rate >= wanted), default=max(rates))


class Compressor:
    """Writes each packet to `file` as soon as the codec lets go of it."""

    def __init__(self, file: Any, compression: Compression, rate: int) -> None:
        import av

        self.seconds_written = 0.0  # of the audio that it was given; the codec still holds the rest
        self._rate = rate
        self._samples_given = 0
        options = {"flush_packets": "1", **compression.container_options}
        self._container = av.open(file, "w", compression.container, container_options=options)
        self._stream: Any = self._container.add_stream(
            compression.codec, rate, dict(compression.codec_options), layout="mono"
        )
        self._container.start_encoding()

    def write(self, samples: Samples) -> None:
        import av

        if not len(samples):
            return
        frame = av.AudioFrame.from_ndarray(np.clip(samples, -1, 1, dtype=np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.pts = self._rate, self._samples_given
        self._samples_given += len(samples)
        self._mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if not self._samples_given:
                self.write(silence(self._rate // 10))  # decoders refuse a file that has no packet
            self._mux(self._stream.encode(None))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:  # the codec's lead-in, which a player may skip, comes before time 0
            self.seconds_written = max(self.seconds_written, (packet.pts + packet.duration) / self._rate)
        self._container.mux(packets)
