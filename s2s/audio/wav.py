"""The header of a mono 16-bit WAV file. Unlike `wave`, it can precede audio of unknown length."""

import struct

UNKNOWN_SIZE = 0xFFFFFFFF  # also the largest that a WAV header holds
WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")


def wav_header(rate: int, size: int = UNKNOWN_SIZE) -> bytes:
    """What goes before `size` bytes of 16-bit samples."""
    riff_size = min(size + WAV_HEADER.size - 8, UNKNOWN_SIZE)
    return WAV_HEADER.pack(b"RIFF", riff_size, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", size)
