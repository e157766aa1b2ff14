"""Echo cancellation: removes the speaker's sound from the microphone's."""

from collections import deque

import numpy as np

from s2s.audio import silence
from s2s.messages import Samples

# Spans of time, in blocks of 10 ms.
_LONGEST_DELAY = 80  # from the callback to the speaker, and back to the callback
_WINDOW = 8
_GAIN_HISTORY = 300  # of sound from the speaker, over which the echo's strength is known
_HANGOVER = 20
_MIN_ECHO_RUN = 12  # a shorter run of high correlation may be chance
_MUTE_AFTER_DROPOUT = 50
_SETTLING = 400  # of sound from the speaker, in which a new stream's delay may still drift
_SETTLING_AFTER_DROPOUT = 200

_ECHO_CORRELATION = 0.7  # a correlation that two different voices seldom reach
_STILL_ECHO_CORRELATION = 0.5  # an echo's own falls nearly this far in its hissed sounds
_LOUDER, _FAR_LOUDER = 1.4, 4.0  # 3 and 12 dB
_AUDIBLE = 0.02
_CORRELATION_RATE = 14_000  # or a little more
_PRE_EMPHASIS = 0.95  # without it, any two vowels of one pitch look alike


class EchoCanceller:
    """WebRTC's canceller, with a rule for each of the two ways in which it fails a voice agent.

    It leaks while it learns the room, and for up to two seconds after a dropout shifts the echo's delay;
    a VAD takes even a faint scrap of that for speech. So a microphone that is mostly a copy of what was
    played is silenced. So is one that is no louder than the echo, at those times and while the likeness dips.
    Where it finds no echo, as on headphones, it mutes the person for the first several seconds of
    sound. So a microphone that is far louder than any echo could be is passed untouched.
    """

    def __init__(self, rate: int) -> None:
        from pywebrtc_audio import AudioProcessor

        self._processor = AudioProcessor(sample_rate=rate, echo_cancellation=True)
        self._stride = max(1, rate // _CORRELATION_RATE)
        block = rate // 100 // self._stride
        self._heard, self._played = silence(_WINDOW * block), silence((_LONGEST_DELAY + _WINDOW) * block)
        self._heard_levels = deque([0.0] * _LONGEST_DELAY, _LONGEST_DELAY)
        self._played_levels = deque([0.0] * _LONGEST_DELAY, _LONGEST_DELAY)
        self._gains: deque[float] = deque(maxlen=_GAIN_HISTORY)  # upper bounds on the echo's gain
        self._bypassed_for = self._louder_for = self._muted_for = self._correlated_for = 0
        self._settling_for = _SETTLING
        self._in_echo = False

    @property
    def expects_echo(self) -> bool:
        return any(self._played_levels)

    def note_dropout(self) -> None:
        """Sound was lost, so the echo of the next moment will not match what was played."""
        if self.expects_echo:
            self._muted_for = _MUTE_AFTER_DROPOUT
        self._settling_for = max(self._settling_for, _SETTLING_AFTER_DROPOUT)

    def process(self, heard: Samples, played: Samples) -> Samples:
        """10 ms of each. `played` must come a steady time before its echo, as a `Pairing` sees to."""
        clean: Samples = self._processor.process(heard, played)
        self._heard, self._played = self._slide(self._heard, heard), self._slide(self._played, played)
        level = float(heard.std())
        echo = self._loudest_echo(level, float(played.std()))
        far_louder = echo is not None and level > _FAR_LOUDER * echo
        louder = not any(self._played_levels) if echo is None else level > _LOUDER * echo
        self._louder_for = _HANGOVER if louder else max(0, self._louder_for - 1)
        self._settling_for = max(0, self._settling_for - bool(played.any()))
        self._muted_for = max(0, self._muted_for - 1)
        if self._muted_for:
            return silence(len(heard))
        correlation = _peak_correlation(self._heard, self._played)
        self._correlated_for = self._correlated_for + 1 if correlation > _ECHO_CORRELATION else 0
        self._in_echo = correlation > (_STILL_ECHO_CORRELATION if self._in_echo else _ECHO_CORRELATION)
        if self._correlated_for:
            if far_louder and self._correlated_for > _MIN_ECHO_RUN:
                self._gains.clear()  # the volume went up, or the headphones came out
            self._bypassed_for = 0
            return silence(len(heard))
        if (self._settling_for or self._in_echo) and not self._louder_for:
            return silence(len(heard))
        self._bypassed_for = _HANGOVER if far_louder else max(0, self._bypassed_for - 1)
        return heard if self._bypassed_for else clean

    def _loudest_echo(self, heard: float, played: float) -> float | None:
        """The level that the echo could have now. None if that is not known, or nothing plays."""
        self._heard_levels.append(heard)
        self._played_levels.append(played)
        # The oldest block's echo has come by now. A person or a noise can only raise the bound.
        if self._played_levels[0] > _AUDIBLE:
            self._gains.append(max(self._heard_levels) / self._played_levels[0])
        if not self._gains or not any(self._played_levels):
            return None
        return min(self._gains) * max(self._played_levels)

    def _slide(self, history: Samples, block: Samples) -> Samples:
        decimated = block.reshape(-1, self._stride).mean(axis=1)
        return np.concatenate([history[len(decimated) :], decimated])


def _peak_correlation(heard: Samples, played: Samples) -> float:
    """The best normalised correlation of `heard` with any stretch of `played`."""
    if not played.any():
        return 0.0
    short, long = (x[1:].astype(float) - _PRE_EMPHASIS * x[:-1] for x in (heard, played))
    size = -(-len(long) // 2048) * 2048  # quick to transform
    products = np.fft.irfft(np.fft.rfft(long, size) * np.fft.rfft(short, size).conj())
    running = np.concatenate([[0], np.cumsum(long**2)])
    energies = running[len(short) :] - running[: -len(short)]
    squares = products[: len(energies)] ** 2 / ((energies + 1e-6) * (short @ short + 1e-12))
    return float(np.sqrt(squares.max()))
