"""Audio to the bytes of a response, chunk by chunk. Plain 24 kHz pcm and wav need neither PyAV nor soxr."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Literal, NamedTuple

import numpy as np

from s2s.audio import Resampler, to_pcm16
from s2s.audio.tempo import Stretcher
from s2s.audio.wav import WAV_HEADER, wav_header
from s2s.messages import Audio, Samples
from s2s.transports.codecs import Compression, Compressor

RATE = 24_000
Format = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
MEDIA_TYPES: dict[Format, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
# Each is set to hold back little audio, since the listener has that much less in hand.
_COMPRESSIONS: dict[Format, Compression] = {
    "mp3": Compression(
        "mp3", "libmp3lame", {"b": "96000", "reservoir": "0"}, {"write_xing": "0", "id3v2_version": "0"}
    ),
    "opus": Compression(
        "ogg", "libopus", {"b": "48000", "compression_level": "5"}, {"page_duration": "20000"}
    ),
    "aac": Compression("adts", "aac", {"b": "64000"}),
    "flac": Compression("flac", "flac", {"frame_size": "960"}),
}
# Of Qwen3-TTS's first 160 ms, mp3 can play only 74 and aac 43. A client that began with those would hear the
# next short delay as a gap, so a compressed stream begins with at least this much.
_MIN_START_SECONDS = 0.15


class Encoded(NamedTuple):
    data: bytes  # empty while the encoder waits for more audio
    seconds: float  # that it plays for, without the codec's lead-in


class Encoder:
    """One response's audio: `encode` each chunk, and then `finish`."""

    def __init__(self, format: Format, speed: float = 1.0) -> None:
        self._resampler = Resampler(RATE)
        self._stretcher = Stretcher(RATE, speed) if speed != 1 else None
        self._unsent = [wav_header(RATE)] if format == "wav" else []
        self._seconds_sent = 0.0
        self._compressor = None
        if format in _COMPRESSIONS:
            pipe = SimpleNamespace(write=self._unsent.append)  # it cannot seek, so FFmpeg never goes back
            self._compressor = Compressor(pipe, _COMPRESSIONS[format], RATE)

    @staticmethod
    def is_cheap(format: Format, speed: float) -> bool:
        """Whether it takes microseconds a chunk, rather than milliseconds."""
        return format not in _COMPRESSIONS and speed == 1

    def encode(self, audio: Audio) -> Encoded:
        samples = self._resampler.convert(audio)
        if self._stretcher:
            samples = self._stretcher.convert(samples)
        # A header waits for audio, so that an early failure can still set the status.
        return self._pack(samples) if len(samples) else Encoded(b"", 0)

    def finish(self) -> Encoded:
        samples = self._resampler.flush()
        if self._stretcher:
            samples = np.concatenate([self._stretcher.convert(samples), self._stretcher.flush()])
        return self._pack(samples, last=True)

    def _pack(self, samples: Samples, last: bool = False) -> Encoded:
        if self._compressor:
            self._compressor.write(samples)
            if last:
                self._compressor.close()
            elif self._compressor.seconds_written < _MIN_START_SECONDS:
                return Encoded(b"", 0)
            seconds = self._compressor.seconds_written - self._seconds_sent
        else:
            self._unsent.append(to_pcm16(samples))
            seconds = len(samples) / RATE
        self._seconds_sent += seconds
        data = b"".join(self._unsent)
        self._unsent.clear()
        return Encoded(data, seconds)


def join(chunks: Iterable[bytes], format: Format) -> bytes:
    """A whole stream as one file, in which a WAV header gives the true size."""
    data = b"".join(chunks)
    if format == "wav":
        return wav_header(RATE, len(data) - WAV_HEADER.size) + data[WAV_HEADER.size :]
    return data
