"""A reply's audio, waiting for the speaker to pull it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Literal

import numpy as np

from s2s.audio import Resampler, silence
from s2s.audio.arrays import join
from s2s.call.script import Script
from s2s.call.tap import Tap
from s2s.messages import Audio, Samples, Text

_MAX_BUFFER_SECONDS = 10.0  # beyond it the TTS waits
_FADE_SECONDS = 0.015
_REFILL_SECONDS = 0.2  # after an underrun, so that a slow TTS gives a few gaps and not a stutter

# A `Reply` sends the last two.
Notice = Literal["ready", "sounding", "text", "drained", "generated", "failed"]


class Playout:
    """The TTS writes, the speaker reads and the conductor pauses or stops it, each on its own thread.

    It starts held. Its callbacks are called under its lock, so they must not block.
    """

    def __init__(
        self,
        rate: int,
        script: Script,
        notify: Callable[[Notice], None],
        on_audio: Callable[[], None],
        on_played: Callable[[Samples, bool], None] | None = None,  # with whether a gap came before
    ) -> None:
        self.underruns = 0  # gaps that the listener heard; a pause is not one
        self._rate = rate
        self._script = script
        self._notify = notify
        self._on_audio = on_audio
        self._on_played = on_played
        self._resampler = Resampler(rate)
        self._changed = threading.Condition()
        self._chunks: deque[Samples] = deque()
        self._buffered = self._played = self._chars_shown = 0
        self._fade_samples = max(1, round(_FADE_SECONDS * rate))
        self._fade_level = self._fade_samples  # the gain, in steps of one sample of the fade
        self._playing = self._ready = self._refilling = self._finished = self._closed = False
        self._played_without_pause = False
        self._last_take_was_short = False

    def write(self, item: Text | Audio) -> None:
        """Waits while full."""
        samples = self._resampler.convert(item) if isinstance(item, Audio) else None
        with self._changed:
            if isinstance(item, Text):
                if not self._closed:
                    self._script.add_text(item)
                    self._append(silence(0))
                return
            self._changed.wait_for(lambda: self._closed or self._buffered < _MAX_BUFFER_SECONDS * self._rate)
            if not self._closed and samples is not None:
                self._script.add_audio(item)
                self._append(samples)

    def break_off(self, whole: bool) -> None:
        """The writer has failed. Unless `whole`, the last piece may lack some of its audio."""
        with self._changed:
            if whole:
                self._script.finish()
            self._script.break_off()
            self._chars_shown = min(self._chars_shown, len(self._script.text))

    def take_back(self) -> None:
        """Drop what has not played, and forget all the words so far. The writer will begin again."""
        with self._changed:
            if not self._closed:
                self._chunks.clear()
                self._buffered = self._chars_shown = 0
                self._refilling = bool(self._played)  # the wait that follows is no underrun
                self._script.pieces.clear()
                self._script.seconds = self.position
                self._changed.notify_all()

    def finish(self) -> None:
        """The writer has no more."""
        with self._changed:
            if not self._closed:
                self._finished = True
                self._script.finish()
                self._append(self._resampler.flush())
                self._end_if_drained()

    def play(self) -> None:
        with self._changed:
            self._playing = True
            self._on_audio()
            self._show_text()
            self._end_if_drained()

    def pause(self) -> None:
        with self._changed:
            if not self._closed:  # a reply that has played to its end must still count as whole
                self._playing = self._played_without_pause = False

    def stop(self) -> tuple[float, str]:
        """Silence it for good. Returns the seconds played, and the words heard."""
        with self._changed:
            whole = self._played_whole()
            self._closed = True
            self._chunks.clear()
            self._changed.notify_all()
            return self.position, self._script.text.strip() if whole else self._script.heard(self.position)

    def unshown_text(self) -> str:
        """What has begun to play since the last call."""
        with self._changed:
            text = self._script.text if self._played_whole() else self._script.begun(self.position)
            fresh, self._chars_shown = text[self._chars_shown :], max(self._chars_shown, len(text))
            return fresh

    @property
    def position(self) -> float:
        return self._played / self._rate

    @property
    def remaining(self) -> float:
        """Seconds left to play; infinite while more may be written."""
        return self._buffered / self._rate if self._finished else float("inf")

    @property
    def buffered(self) -> float:
        """Seconds that are written and have not played."""
        return self._buffered / self._rate

    def take(self, count: int, ran_dry: bool | None = None) -> Samples:
        """Up to `count` samples. It never waits.

        `ran_dry` says whether the listener has played all that it was given. By default it has, if the
        last take came up short.
        """
        with self._changed:
            wanted, ran_dry = count, self._last_take_was_short if ran_dry is None else ran_dry
            self._last_take_was_short = True
            if not self._playing:  # only the rest of the fade-out
                count = min(count, self._fade_level if self._played else 0)
            if self._closed or self._refilling or not count:
                return silence(0)
            if not self._buffered:
                if self._played and self._playing:
                    self._refilling = True
                return silence(0)
            if self._buffered >= _MAX_BUFFER_SECONDS * self._rate:  # the writer may be waiting
                self._changed.notify_all()
            samples = self._apply_fade(self._pop(min(count, self._buffered)))
            if self._on_played:
                self._on_played(samples, ran_dry)
            if ran_dry and self._played_without_pause:
                self.underruns += 1
            self._played_without_pause, self._last_take_was_short = self._playing, len(samples) < wanted
            self._played += len(samples)
            if self._played == len(samples):  # after counting, since `position` is read without the lock
                self._notify("sounding")
            self._show_text()
            self._end_if_drained()
            return samples

    def _append(self, samples: Samples) -> None:
        starved = self._refilling or not self._buffered
        if len(samples):
            self._chunks.append(samples)
            self._buffered += len(samples)
        if self._finished or self._buffered >= _REFILL_SECONDS * self._rate:
            self._refilling = False
        if not self._ready and (self._buffered or self._finished or self._script.silent):
            self._ready = True
            self._notify("ready")
        if self._playing:
            self._show_text()
        if starved and self._playing and self._buffered and not self._refilling:
            self._on_audio()

    def _show_text(self) -> None:
        if len(self._script.begun(self.position)) > self._chars_shown:
            self._notify("text")

    def _pop(self, count: int) -> Samples:
        self._buffered -= count
        parts = []
        while count:
            chunk = self._chunks.popleft()
            if len(chunk) > count:
                self._chunks.appendleft(chunk[count:])
            parts.append(chunk[:count])
            count -= len(parts[-1])
        return join(parts)

    def _apply_fade(self, samples: Samples) -> Samples:
        if self._playing and self._fade_level == self._fade_samples:
            return samples
        steps = np.arange(1, len(samples) + 1)
        levels = np.clip(self._fade_level + (steps if self._playing else -steps), 0, self._fade_samples)
        self._fade_level = int(levels[-1])
        return samples * (levels / self._fade_samples).astype(np.float32)

    def _played_whole(self) -> bool:
        return self._finished and not self._buffered and self._playing and self._script.whole

    def _end_if_drained(self) -> None:
        if self._finished and not self._buffered and self._playing and not self._closed:
            self._closed = True
            self._notify("drained")


class Speaker:
    """Where a transport pulls a call's sound from."""

    def __init__(self, rate: int, tap: Tap | None = None) -> None:
        self.rate = rate
        self.tap = tap
        self._source: tuple[str, Playout] | None = None
        self._callback: Callable[[], object] = lambda: None

    def read(self, count: int, late: bool = False) -> Samples:
        """Exactly `count` samples: silence when the reply is held, paused or out of audio.

        `late` says that this read comes too late for the listener, who has heard a gap.
        """
        source = self._source
        samples = source[1].take(count, late or None) if source else silence(0)
        if not len(samples):
            return silence(count)
        return samples if len(samples) == count else join([samples, silence(count - len(samples))])

    def take(self, count: int, reply_id: str, ran_dry: bool | None = None) -> Samples:
        """Up to `count` samples of that reply alone. See `Playout.take`."""
        source = self._source
        return source[1].take(count, ran_dry) if source and source[0] == reply_id else silence(0)

    def on_audio(self, callback: Callable[[], object]) -> None:
        """Call this, from any thread, when there may be audio after none. It must not block."""
        self._callback = callback

    def connect(self, reply_id: str, playout: Playout) -> None:
        self._source = (reply_id, playout)

    def wake(self) -> None:
        self._callback()
