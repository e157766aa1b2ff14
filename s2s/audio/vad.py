"""A VAD that scores frames of one size, so that one pass of its model can serve many calls."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from s2s.audio import LISTENING_RATE
from s2s.audio.level import Leveller
from s2s.errors import S2SError
from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.messages import Audio, Samples, Speech

State = TypeVar("State")


class FrameVAD(Handler[Audio, Speech], Generic[State]):
    frame_size: int

    @abstractmethod
    def new_state(self) -> State:
        """What the model remembers of one microphone."""

    @abstractmethod
    def detect(self, frames: Samples, states: Sequence[State]) -> Sequence[float]:
        """The probability of speech in each row, which is the next frame of that state's microphone."""

    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Speech]:
        return self.process_unless(lambda: False, items, job)

    def process_unless(
        self, resting: Callable[[], bool], items: Iterator[Audio], job: Job
    ) -> Iterator[Speech]:
        """While it is `resting`, the model does not run, and no frame is speech."""
        stream = FrameStream(self)
        for audio in items:
            if audio.rate != LISTENING_RATE:
                raise S2SError(f"A VAD takes audio at {LISTENING_RATE} Hz, not {audio.rate}.")
            for frame in stream.cut(audio.samples):
                (probability,) = [0.0] if resting() else self.score([stream], [frame])
                yield Speech(Audio(frame, LISTENING_RATE), probability)
        if len(rest := stream.rest):
            padded = np.pad(rest, (0, self.frame_size - len(rest)))
            yield Speech(Audio(rest, LISTENING_RATE), *self.score([stream], [padded]))

    def score(self, streams: Sequence["FrameStream"], frames: Sequence[Samples]) -> Sequence[float]:
        """One frame of each stream."""
        # Each numpy call releases the GIL, which is slow to get back on a busy server. So there are few of
        # them, and no np.stack, which releases it for every row.
        rows = np.frombuffer(b"".join(frame.tobytes() for frame in frames), np.float32).reshape(
            len(frames), -1
        )
        powers = np.vecdot(rows, rows).tolist()
        if not math.isfinite(sum(powers)):  # one NaN would stay in a recurrent model for the rest of the call
            return self.score(streams, list(np.nan_to_num(rows).clip(-1, 1)))
        size, gains = self.frame_size, []
        for stream, power, total in zip(streams, powers, rows.sum(axis=1).tolist(), strict=True):
            gains.append([stream.leveller.gain(math.sqrt(abs(power / size - (total / size) ** 2)))])
        return self.detect(rows * np.array(gains, np.float32), [stream.state for stream in streams])


class FrameStream:
    """One microphone, on its way through a `FrameVAD`."""

    def __init__(self, vad: FrameVAD[Any]) -> None:
        self.state = vad.new_state()
        self.leveller = Leveller(vad.frame_size)
        self.missing = self._size = vad.frame_size  # samples, until the next frame is whole
        self._rest = bytearray()  # bytes are quicker to join and cut than arrays

    @property
    def rest(self) -> Samples:
        """Less than a frame."""
        return np.frombuffer(self._rest, np.float32)

    def cut(self, samples: Samples) -> list[Samples]:
        """The frames that are now whole."""
        joined = self._rest + np.asarray(samples, np.float32).tobytes()
        count, left = divmod(len(joined) // 4, self._size)
        self._rest, self.missing = joined[4 * count * self._size :], self._size - left
        samples = np.frombuffer(joined, np.float32)
        return [samples[index * self._size : (index + 1) * self._size] for index in range(count)]
