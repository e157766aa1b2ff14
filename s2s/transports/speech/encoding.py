"""Audio to the bytes of a response, chunk by chunk. Plain 24 kHz pcm and wav need neither PyAV nor soxr."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from types import SimpleNamespace
from typing import Any, Literal

from s2s.audio import Resampler, silence, to_pcm16
from s2s.messages import Audio, Samples
from s2s.tempo import at_speed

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
# FFmpeg's container, codec and bits a second, and the options that make the container stream.
_COMPRESSED: dict[Format, tuple[str, str, int, dict[str, str]]] = {
    "mp3": ("mp3", "libmp3lame", 96_000, {"write_xing": "0", "id3v2_version": "0"}),
    "opus": ("ogg", "libopus", 48_000, {"page_duration": "20000"}),
    "aac": ("adts", "aac", 64_000, {}),
    "flac": ("flac", "flac", 0, {}),
}
_UNKNOWN_SIZE = 0xFFFFFFFF
_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")


def encode(audio: Iterable[Audio], format: Format, speed: float = 1.0) -> Iterator[bytes]:
    """Nothing is yielded before the first audio, so that an early failure can still set the status."""
    samples = _resampled(audio)
    if speed != 1:
        samples = at_speed(samples, RATE, speed)
    if format in _COMPRESSED:
        yield from _compressed(samples, format)
        return
    chunks = map(to_pcm16, samples)
    if format == "wav":
        yield stream_header(format) + next(chunks, b"")
    yield from chunks


def stream_header(format: Format) -> bytes:
    """What goes before 16-bit samples whose length is not yet known."""
    return _wav_header(_UNKNOWN_SIZE) if format == "wav" else b""


def join(chunks: Iterable[bytes], format: Format) -> bytes:
    """A whole stream as one file, in which a WAV header gives the true size."""
    data = b"".join(chunks)
    if format == "wav":
        return _wav_header(len(data) - _WAV_HEADER.size) + data[_WAV_HEADER.size :]
    return data


def _wav_header(size: int) -> bytes:
    riff_size = min(size + _WAV_HEADER.size - 8, _UNKNOWN_SIZE)
    return _WAV_HEADER.pack(b"RIFF", riff_size, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", size)


def _resampled(audio: Iterable[Audio]) -> Iterator[Samples]:
    resampler = Resampler(RATE)
    yield from filter(len, map(resampler.convert, audio))
    yield from filter(len, [resampler.flush()])


def _frame(samples: Samples) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    return frame


def _compressed(chunks: Iterator[Samples], format: Format) -> Iterator[bytes]:
    import av

    container, codec, bit_rate, options = _COMPRESSED[format]
    written: list[bytes] = []
    pipe: Any = SimpleNamespace(write=written.append)  # it cannot seek, so FFmpeg never goes back
    with av.open(pipe, "w", format=container, options={"flush_packets": "1", **options}) as output:
        stream: Any = output.add_stream(codec, rate=RATE, layout="mono")
        stream.codec_context.bit_rate = bit_rate
        first = next(chunks, silence(RATE // 10))  # decoders refuse a file that has no packet
        for samples in chain([first], chunks):
            output.mux(stream.encode(_frame(samples)))
            if written:
                yield b"".join(written)
                written.clear()
        output.mux(stream.encode(None))
    if written:
        yield b"".join(written)
