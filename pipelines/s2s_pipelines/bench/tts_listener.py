"""Simulates a player with no buffer, to measure one request's time to first audio (TTFA) and underruns."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from s2s import S2SError
from s2s.audio import from_pcm16
from s2s.messages import Samples
from s2s.transports.speech.encoding import RATE

FRAME_SAMPLES = 1920  # 80 ms, a frame of Qwen3-TTS
_HOP = RATE // 100
_AUDIBLE_POWER = 10 ** (-45 / 10)
_ONSET_SECONDS = 5  # audio that is silent for longer counts as a failure


@dataclass
class Listener:
    """For 16-bit PCM."""

    delay: ClassVar[int] = 0  # samples of silence that the format puts before the audio
    padding: ClassVar[int] = 0  # the most that it puts after

    text: str
    skipped: int | None  # leading samples to treat as silence and not play; None to detect the onset
    frames: int | None = None  # the length that was forced
    due: float = 0.0  # the times are on one monotonic clock
    sent: float = 0.0
    error: str | None = None
    ttfa: float | None = None  # seconds after `sent`
    gaps: list[tuple[float, float]] = field(default_factory=list)  # each underrun's start and length
    arrivals: list[tuple[float, int]] = field(default_factory=list)  # when, and how many bytes of PCM
    _opening: bytearray = field(default_factory=bytearray)

    @property
    def underruns(self) -> int:
        return len(self.gaps)

    @property
    def samples(self) -> int:
        return sum(size for _, size in self.arrivals) // 2

    @property
    def elapsed(self) -> float:
        return self.arrivals[-1][0] - self.sent

    @property
    def wrong_length(self) -> bool:
        """One frame is allowed for, since a server may drop frame 0."""
        if self.frames is None:
            return False
        excess = self.samples - self.delay - self.frames * FRAME_SAMPLES
        return not -FRAME_SAMPLES <= excess <= FRAME_SAMPLES + self.padding

    def hear(self, data: bytes, now: float) -> None:
        self.arrivals.append((now, len(data)))
        if self.skipped is None:
            self._opening += data[: 2 * RATE * _ONSET_SECONDS - len(self._opening)]

    def finish(self, error: str | None = None) -> None:
        onset = self._find_onset() if self.skipped is None else self.delay + self.skipped
        if onset is not None:
            self._play(onset)
        if self.ttfa is None:
            error = error or "no audible audio"
        if self.wrong_length:
            error = error or "not the length asked for"
        self.error = error

    def _find_onset(self) -> int | None:
        opening, self._opening = self._opening, bytearray()
        return first_audible(from_pcm16(bytes(opening[: len(opening) // 2 * 2])))

    def _play(self, onset: int) -> None:
        skipped = 0 if self.skipped is None else onset
        position, queued_until = 0.0, None
        for now, size in self.arrivals:
            start, position = max(position, skipped), position + size / 2
            if position <= start:
                continue
            if queued_until is not None and now > queued_until:
                self.gaps.append((queued_until, now - queued_until))
            plays_at: float = max(now, queued_until or now)
            if start <= onset < position:
                self.ttfa = plays_at + (onset - start) / RATE - self.sent
            queued_until = plays_at + (position - start) / RATE


class Mp3Listener(Listener):
    """Audio is playable once its whole MP3 frame has arrived. Only the opening is decoded, to be cheap."""

    delay = 576 + 529  # LAME's, and every decoder's
    padding = 2 * 576
    _FRAME = 576  # samples, at 24 kHz

    def __init__(self, *arguments: Any) -> None:
        import av

        super().__init__(*arguments)
        self._decoder: Any = av.CodecContext.create("mp3float", "r")
        self._decoded: list[Samples] = []
        self._onset: int | None = None

    def hear(self, data: bytes, now: float) -> None:
        packets = self._decoder.parse(data) if data else []
        self.arrivals.append((now, 2 * self._FRAME * len(packets)))
        for packet in packets:
            seeking = self.skipped is None and self._onset is None
            if self._decoded and not (seeking and len(self._decoded) * self._FRAME < RATE * _ONSET_SECONDS):
                break
            self._decode(packet)

    def finish(self, error: str | None = None) -> None:
        super().finish(error)
        self._decoder, self._decoded = None, []

    def _decode(self, packet: Any) -> None:
        import av

        try:
            [frame] = self._decoder.decode(packet)
        except (av.FFmpegError, ValueError):
            frame = None
        if frame is None or (frame.rate, frame.samples) != (RATE, self._FRAME):
            raise S2SError("the audio is not a bare 24 kHz mp3 stream")
        self._decoded.append(frame.to_ndarray()[0])
        if self.skipped is None and np.square(self._decoded[-1]).max() >= _AUDIBLE_POWER:
            self._onset = first_audible(np.concatenate(self._decoded))

    def _find_onset(self) -> int | None:
        return self._onset


LISTENERS = {"pcm": Listener, "mp3": Mp3Listener}


def first_audible(samples: Samples) -> int | None:
    """Where the first of two 20 ms windows, 10 ms apart, that both reach -45 dBFS begins."""
    hops = np.square(samples[: len(samples) // _HOP * _HOP]).reshape(-1, _HOP).mean(axis=1)
    loud = (hops[:-1] + hops[1:]) / 2 >= _AUDIBLE_POWER
    found = np.flatnonzero(loud[:-1] & loud[1:])
    return int(found[0]) * _HOP if len(found) else None
