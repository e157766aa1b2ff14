"""A call's input, from the transport through the VAD to the call's thread.

Commands travel in the same queue as the audio, so each takes effect after the audio sent before it.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from s2s.audio import LISTENING_RATE, Resampler, silence
from s2s.call.call_thread import CallThread
from s2s.call.listener import Command, Receiver
from s2s.call.stages import Stages
from s2s.call.tap import Tap
from s2s.errors import Overloaded, StageError
from s2s.jobs.job import Job
from s2s.messages import Audio, Speech, WakeWord

MAX_BACKLOG_SECONDS = 360
MAX_WAITING_COMMANDS = 1024
JITTER_SECONDS = 0.4  # audio may be this late before the client counts as having stopped
_FILLER_SECONDS = 0.032  # the length of each silent frame that stands in for missing audio


def check_backlog(seconds: float) -> None:
    if seconds > MAX_BACKLOG_SECONDS:
        raise Overloaded(f"More than {MAX_BACKLOG_SECONDS} s of audio is waiting to be heard.")


class Batching(NamedTuple):
    """Frames with a speech probability from `low` up to `high` need not wake the call's thread.

    Waking a thread costs more than the VAD does, and most frames change nothing.
    """

    low: float = 0.0
    high: float = 0.0
    seconds: float = 0.0  # of such frames may wait


class Microphone:
    def __init__(
        self,
        stages: Stages,
        job: Job,
        thread: CallThread,
        on_vad_ended: Callable[[StageError | None], None],
        tap: Tap | None,
        wake_by_sound: bool,
    ) -> None:
        self.muted = False
        self.batching = Batching()  # set by the conductor
        self.dormant = False  # set by the conductor: only a wake word matters now
        self._clock = stages.clock
        self._thread = thread
        self._tap = tap
        # Without the delay, a VAD frame that ends with a packet would wait for the whole of the next one.
        self._resampler = Resampler(LISTENING_RATE, delay=True)
        self._input_lock = threading.Lock()
        self._unflushed = False
        self._overdue_at = 0.0  # when the client counts as having stopped sending
        self._waiting: deque[tuple[Speech, float] | WakeWord | Command] = deque()  # past the VAD
        # Each of these counters is written by one thread at a time.
        self._samples_received = self._samples_detected = self._samples_due = self._samples_handled = 0
        self._commands_received = self._commands_done = 0
        self._wake_words_detected = self._wake_words_handled = 0
        receiver = Receiver(
            lambda: self.muted, self._on_detected, on_vad_ended, thread.report_recovery, self._vad_may_rest
        )
        self._listener = stages.listen(job, receiver, wake_by_sound)

    # From the transport

    def hear(self, audio: Audio) -> None:
        seconds = audio.seconds
        check_backlog(self.backlog + seconds)
        self._unflushed = True
        self._overdue_at = self._clock.now() + min(seconds, 1.0) + JITTER_SECONDS
        with self._input_lock:
            samples = self._resampler.convert(audio)
            self._samples_received += len(samples)
            if self._tap:
                self._tap.arrived(len(samples))
            self._listener.put(silence(len(samples)) if self.muted else samples)

    def flush(self) -> None:
        """Push the last samples through the resampler and the VAD's unfinished frame."""
        if self._unflushed:
            self.hear(Audio(silence(LISTENING_RATE // 25), LISTENING_RATE))
            self._unflushed = False

    def put_command(self, command: Callable[[], object]) -> None:
        if self.waiting_commands >= MAX_WAITING_COMMANDS:
            raise Overloaded(f"More than {MAX_WAITING_COMMANDS} commands are waiting.")
        self.put_task(command)

    def put_task(self, task: Callable[[], object]) -> None:
        """Like a command, but never refused."""
        with self._input_lock:
            self._commands_received += 1
            self._listener.put(task)

    @property
    def backlog(self) -> float:
        """Seconds of audio that are not yet dealt with, apart from a batch that is still filling."""
        before_vad = self._samples_received - self._listener.samples_done
        return (before_vad + max(0, self._samples_due - self._samples_handled)) / LISTENING_RATE

    @property
    def seconds_to_next_frame(self) -> float:
        return self._listener.seconds_to_next_frame

    @property
    def waiting_commands(self) -> int:
        return self._commands_received - self._commands_done

    # On the VAD's thread

    def _vad_may_rest(self) -> bool:
        """The VAD runs ahead of the call's thread, so it starts at a wake word without being told."""
        return self._wake_words_handled == self._wake_words_detected and self.dormant

    def _on_detected(self, item: Speech | WakeWord | Command) -> None:
        if isinstance(item, Speech):
            self._waiting.append((item, self._clock.now()))
            self._samples_detected += len(item.audio.samples)
            low, high, seconds = self.batching
            waiting = (self._samples_detected - self._samples_handled) / LISTENING_RATE
            if low <= item.probability < high and waiting < seconds:
                return
        else:
            self._wake_words_detected += isinstance(item, WakeWord)
            self._waiting.append(item)
        self._samples_due = self._samples_detected
        self._thread.wake()

    # On the call's thread

    def deliver_next(self, hear: Callable[[Speech, float], None], on_wake_word: Callable[[], None]) -> bool:
        """Run the next command, or give `hear` the next frame and its arrival time. False if none waits."""
        if not self._waiting:
            return False
        item = self._waiting.popleft()
        if isinstance(item, tuple):
            hear(*item)
            self._samples_handled += len(item[0].audio.samples)
        elif isinstance(item, WakeWord):
            on_wake_word()
            self.dormant = False
            self._wake_words_handled += 1
        else:
            item()
            self._commands_done += 1
        return True

    def filler(self) -> Speech | None:
        """A frame of silence in place of one that is overdue, if any is."""
        if self._behind or self._clock.now() < self._overdue_at:
            return None
        self._overdue_at += _FILLER_SECONDS
        return Speech(Audio(silence(round(_FILLER_SECONDS * LISTENING_RATE)), LISTENING_RATE), 0.0)

    @property
    def next_filler_at(self) -> float:
        """The earliest time at which `filler` is worth asking."""
        busy_until = self._clock.now() + _FILLER_SECONDS if self._behind else 0.0
        return max(self._overdue_at, busy_until)

    @property
    def _behind(self) -> bool:
        return self.backlog >= 0.001

    def drop_waiting(self) -> list[Speech]:
        """Returns the frames among them that were only waiting for their batch to fill."""
        waiting, self._waiting = self._waiting.copy(), deque()
        frames = [item[0] for item in waiting if isinstance(item, tuple)]
        return frames if sum(frame.audio.seconds for frame in frames) <= self.batching.seconds else []
