"""Audio files: reading whatever people save, and a call from one file to another."""

from __future__ import annotations

import itertools
import logging
import math
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from s2s.audio import Resampler, resample, silence
from s2s.errors import S2SError
from s2s.messages import Audio, Samples
from s2s.transports.local.audio_output import AudioOutput, reason

if TYPE_CHECKING:
    from s2s.call.call import Call

log = logging.getLogger(__name__)

MAX_SECONDS = 3600  # for `read_audio`, which holds a file in memory
_FIRST_BLOCK_SECONDS = 30  # enough to judge the channels by
_BLOCK_SECONDS = 0.25  # little enough to decode between two steps of a call
_STEPS_PER_SECOND = 100
_TAIL_SECONDS = 0.5  # of silence after the input, so that the VAD has seen its last word


def read_audio(path: str | Path) -> Audio:
    """A file's sound as mono, at its own rate. A damaged file gives what is left, with a warning."""
    blocks = list(stream_audio(path, MAX_SECONDS))
    rate = max(block.rate for block in blocks)
    parts = (
        resample(Audio(np.concatenate([block.samples for block in run]), run_rate), rate)
        for run_rate, run in itertools.groupby(blocks, lambda block: block.rate)
    )
    return Audio(np.concatenate([part.samples for part in parts]), rate)


def stream_audio(path: str | Path, max_seconds: float = math.inf) -> Generator[Audio, None, None]:
    """Like `read_audio`, a block at a time. Files that were joined can change their rate part way."""
    import av

    try:
        # FFmpeg gets an open file and no protocols, so neither a name nor a playlist can lead it elsewhere.
        with Path(path).expanduser().open("rb") as file:
            _check_header(file.peek(8)[:8], Path(file.name))
            # Tags are often not UTF-8. PyAV 18, the last for Python 3.11, must be told not to mind.
            lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
            with av.open(file, "r", options={"protocol_whitelist": ""}, **lenient) as media:
                yield from _decode(media, path, max_seconds)
                return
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


def _decode(media: Any, path: str | Path, max_seconds: float) -> Iterator[Audio]:
    if not media.streams.audio:
        raise S2SError("it has no sound track")
    mixer = None
    for (rate, channels, _), frames in itertools.groupby(
        _frames(media, path, max_seconds),
        lambda frame: (frame.rate, frame.layout.nb_channels, frame.format.name),
    ):
        mixer = _Mixer(channels)
        for block in _blocks(frames):
            yield Audio(mixer.mix(block.reshape(-1, channels)), rate)
    if mixer is None:
        raise S2SError("it holds no samples")


def _blocks(frames: Iterable[Any]) -> Iterator[Samples]:
    """Frames of one format, joined as interleaved floats."""
    import av

    to_float = av.AudioResampler(format="flt")
    block: list[Samples] = []
    seconds_short: float = _FIRST_BLOCK_SECONDS
    for frame in frames:
        for converted in to_float.resample(frame):
            block.append(converted.to_ndarray()[0])
            seconds_short -= converted.samples / converted.rate
        if seconds_short <= 0:
            yield np.concatenate(block)
            block, seconds_short = [], _BLOCK_SECONDS
    if block:
        yield np.concatenate(block)


def _frames(media: Any, path: str | Path, max_seconds: float) -> Iterator[Any]:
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
        if max(seconds, (media.duration or 0) / av.time_base) > max_seconds:
            raise S2SError(f"it is longer than {max_seconds / 60:g} minutes")
    if damaged and seconds:
        log.warning("%s is damaged or cut short; using the %.1f s that could be read.", path, seconds)


class _Mixer:
    """Mixes at the loudest channel's peak. A mean would fade a lone channel and cancel an inverted one.

    It judges by all that it has seen so far, so the level does not jump from block to block.
    """

    def __init__(self, channels: int) -> None:
        self._peaks = np.zeros(channels)
        self._likeness = np.zeros((channels, channels))
        self._mix_peak = 0.0

    def mix(self, channels: Samples) -> Samples:
        if not np.isfinite(channels).all():
            raise S2SError("some of its samples are not numbers")
        wide = channels.astype(np.float64)
        self._peaks = np.maximum(self._peaks, np.abs(wide).max(axis=0))
        self._likeness += wide.T @ wide
        mix = wide @ np.where(self._likeness[self._peaks.argmax()] < 0, -1.0, 1.0)
        self._mix_peak = max(self._mix_peak, np.abs(mix).max())
        peak = min(1, self._peaks.max())  # floats are sometimes saved at the scale of integers
        return (mix * (peak / self._mix_peak if self._mix_peak else 1)).astype(np.float32)


def write_audio(path: str | Path, audio: Audio) -> None:
    """Save a whole clip. An old file stays until the new one is whole."""
    with AudioOutput(path) as output:
        output.write(audio)


def check_writable(path: str | Path) -> None:
    AudioOutput(path)


class FileCall:
    """A call's audio, from one file and to another. An exception in its block keeps an old output."""

    def __init__(self, input: str | Path, output: str | Path | None = None) -> None:
        self._input = stream_audio(input)
        self._first = next(self._input)  # so that a bad file is refused before the models load
        self._output: AudioOutput | None = None
        if output is not None:
            target = Path(output).expanduser()
            if target.exists() and target.samefile(Path(input).expanduser()):
                raise S2SError(f"The output would overwrite the input, {input}.")
            self._output = AudioOutput(output)

    def run(self, call: Call) -> None:
        for audio in _play(call, self._first, self._input):
            if self._output:
                self._output.write(audio)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._input.close()
        if self._output:
            self._output.__exit__(*error)


def run_file_call(call: Call, input: Audio) -> Audio:
    """All that the speaker played in answer to `input`, on the same clock."""
    return Audio(np.concatenate([audio.samples for audio in _play(call, input)]), call.speaker.rate)


def _play(call: Call, first: Audio, rest: Iterable[Audio] = ()) -> Iterator[Audio]:
    """Play the input to the call in real time, then silence until it is done. Yields the speaker's audio."""
    blocks = _at_rate(itertools.chain([first], rest), first.rate)
    unheard, samples_read = silence(0), 0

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
        input_ended = step / _STEPS_PER_SECOND > samples_read / first.rate + _TAIL_SECONDS
        if call.closed or (input_ended and call.settled()):
            break
        start, stop = span(step, first.rate)
        while len(unheard) < stop - start and (block := next(blocks, None)) is not None:
            unheard = np.concatenate([unheard, block]) if len(unheard) else block
            samples_read += len(block)
        heard, unheard = unheard[: stop - start], unheard[stop - start :]
        call.hear(Audio(np.concatenate([heard, silence(stop - start - len(heard))]), first.rate))


def _at_rate(blocks: Iterable[Audio], rate: int) -> Iterator[Samples]:
    resampler = Resampler(rate)
    yield from map(resampler.convert, blocks)
    yield resampler.flush()
