"""Audio files: reading whatever people save, and a call from one file to another."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from s2s.audio import resample, silence
from s2s.errors import S2SError
from s2s.messages import Audio, Samples
from s2s.transports.audio_output import AudioOutput, reason

if TYPE_CHECKING:
    from s2s.call import Call

log = logging.getLogger(__name__)

MAX_SECONDS = 3600  # a file is held in memory
_STEPS_PER_SECOND = 100
_TAIL_SECONDS = 0.5  # of silence after the input, so that the VAD has seen its last word


def read_audio(path: str | Path) -> Audio:
    """A file's sound as mono, at its own rate. A damaged file gives what is left, with a warning."""
    import av

    try:
        # FFmpeg gets an open file and no protocols, so neither a name nor a playlist can lead it elsewhere.
        with Path(path).expanduser().open("rb") as file:
            _check_header(file.peek(8)[:8], Path(file.name))
            # Tags are often not UTF-8. PyAV 18, the last for Python 3.11, must be told not to mind.
            lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
            with av.open(file, "r", options={"protocol_whitelist": ""}, **lenient) as media:
                return _decode(media, path)
    except S2SError as error:
        why = str(error)
    except (av.FFmpegError, ValueError):
        why = "it is not audio (such as WAV, FLAC, MP3, M4A or Ogg), or it is damaged"
    except OSError as error:
        why = reason(error)
    raise S2SError(f"Cannot read {path}: {why}.")


def _check_header(header: bytes, path: Path) -> None:
    """Catch what FFmpeg would pass over in silence."""
    if not header:
        raise S2SError("it is empty")
    if header.startswith(b"RIFX"):  # it would be read as little-endian, which is loud noise
        raise S2SError("it is a big-endian WAV; save it as an ordinary WAV or as FLAC")
    promised = int.from_bytes(header[4:], "little")  # programs that stream put a huge number here
    if header.startswith(b"RIFF") and path.is_file() and path.stat().st_size < promised < 0x7F00_0000:
        log.warning("%s is cut short: its header promises more than it holds.", path)


def _decode(media: Any, path: str | Path) -> Audio:
    import av

    if not media.streams.audio:
        raise S2SError("it has no sound track")
    parts = []
    # Files that were joined can change their format part way.
    for (rate, channels, _), frames in itertools.groupby(
        _frames(media, path), lambda frame: (frame.rate, frame.layout.nb_channels, frame.format.name)
    ):
        to_float = av.AudioResampler(format="flt")
        blocks = [block.to_ndarray()[0] for frame in frames for block in to_float.resample(frame)]
        parts.append(Audio(_mono(np.concatenate(blocks).reshape(-1, channels)), rate))
    if not parts:
        raise S2SError("it holds no samples")
    rate = max(part.rate for part in parts)
    return Audio(np.concatenate([resample(part, rate).samples for part in parts]), rate)


def _frames(media: Any, path: str | Path) -> Iterator[Any]:
    import av

    seconds, damaged = 0.0, False
    stream = media.streams.best("audio") or media.streams.audio[0]
    for packet in media.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, damaged = [], True
        for frame in frames:
            seconds += frame.samples / frame.rate
            yield frame
        if max(seconds, (media.duration or 0) / av.time_base) > MAX_SECONDS:
            raise S2SError(f"it is longer than {MAX_SECONDS // 60} minutes")
    if damaged and seconds:
        log.warning("%s is damaged or cut short; using the %.1f s that could be read.", path, seconds)


def _mono(channels: Samples) -> Samples:
    """Mix at the loudest channel's peak. A mean would fade a lone channel and cancel an inverted one."""
    if not np.isfinite(channels).all():
        raise S2SError("some of its samples are not numbers")
    peaks = np.abs(channels).max(axis=0)
    channels = channels / max(1, peaks.max())  # floats are sometimes saved at the scale of integers
    likeness = channels[:, peaks.argmax()] @ channels
    mix: Samples = channels @ np.where(likeness < 0, -1, 1).astype(np.float32)
    peak = np.abs(mix).max()
    return mix * (min(1, peaks.max()) / peak) if peak else mix


def write_audio(path: str | Path, audio: Audio) -> None:
    """Save a whole clip. An old file stays until the new one is whole."""
    with AudioOutput(path) as output:
        output.write(audio)


def check_writable(path: str | Path) -> None:
    AudioOutput(path)


class FileCall:
    """A call's audio, from one file and to another. An exception in its block keeps an old output."""

    def __init__(self, input: str | Path, output: str | Path | None = None) -> None:
        self._heard = read_audio(input)
        self._output: AudioOutput | None = None
        if output is not None:
            target = Path(output).expanduser()
            if target.exists() and target.samefile(Path(input).expanduser()):
                raise S2SError(f"The output would overwrite the input, {input}.")
            self._output = AudioOutput(output)

    def run(self, call: Call) -> None:
        for audio in _play(call, self._heard):
            if self._output:
                self._output.write(audio)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self._output:
            self._output.__exit__(*error)


def run_file_call(call: Call, input: Audio) -> Audio:
    """All that the speaker played in answer to `input`, on the same clock."""
    return Audio(np.concatenate([audio.samples for audio in _play(call, input)]), call.speaker.rate)


def _play(call: Call, input: Audio) -> Iterator[Audio]:
    """Play `input` to the call in real time, then silence until it is done. Yields the speaker's audio."""

    def span(step: int, rate: int) -> tuple[int, int]:
        return step * rate // _STEPS_PER_SECOND, (step + 1) * rate // _STEPS_PER_SECOND

    yield Audio(silence(0), call.speaker.rate)  # so that an encoder is opened before the clock starts
    call.greet()
    origin = time.monotonic()
    for step in itertools.count():
        start, stop = span(step, call.speaker.rate)
        yield Audio(call.speaker.read(stop - start), call.speaker.rate)
        time.sleep(max(0, origin + (step + 1) / _STEPS_PER_SECOND - time.monotonic()))
        # Asked after the sleep, when the call has had time to deal with the step before.
        if call.closed or (step / _STEPS_PER_SECOND > input.seconds + _TAIL_SECONDS and call.settled()):
            break
        start, stop = span(step, input.rate)
        heard = input.samples[start:stop]
        call.hear(Audio(np.concatenate([heard, silence(stop - start - len(heard))]), input.rate))
