"""The microphone's recent past, and the job that makes sense of a stretch of it."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from s2s.audio import LISTENING_RATE, silence
from s2s.errors import StageError
from s2s.job import Chain, Channel, Job
from s2s.messages import Audio, Finished, Samples, Settings, Transcript
from s2s.stages import Stages


class Recording:
    """Its length is the call's clock."""

    def __init__(self) -> None:
        self._frames: deque[Samples] = deque()
        self._first = self._end = 0

    @property
    def now(self) -> float:
        return self._end / LISTENING_RATE

    def append(self, samples: Samples) -> None:
        self._frames.append(samples)
        self._end += len(samples)

    def forget_before(self, seconds: float) -> None:
        while self._frames and self._first + len(self._frames[0]) < seconds * LISTENING_RATE:
            self._first += len(self._frames.popleft())

    def cut(self, start: float, end: float) -> Audio:
        first, last = (max(0, round(edge * LISTENING_RATE) - self._first) for edge in (start, end))
        return Audio(np.concatenate([silence(0), *self._frames])[first:last], LISTENING_RATE)


class Utterance:
    """Runs the STT and, beside it, the turn stage. Each callback comes once, from another thread."""

    def __init__(
        self,
        stages: Stages,
        audio: Audio,
        settings: Settings,
        on_transcript: Callable[[Transcript, StageError | None], None],
        on_verdict: Callable[[Finished, StageError | None], None] | None,
        on_recovery: Callable[[StageError], None],
        deadline: Callable[[], float] = time.monotonic,
    ) -> None:
        self.asked = time.monotonic()
        self._job = Job(settings, deadline)
        transcripts: list[Transcript] = []
        verdicts = [Finished(1.0)]  # a broken turn stage must not make every answer late
        evidence: Channel[Audio | Transcript] = Channel()
        evidence.put(audio)

        def transcribed(error: StageError | None) -> None:
            text = " ".join(part.text.strip() for part in transcripts).strip()
            transcript = Transcript(text, transcripts[0].language if transcripts else None)
            on_transcript(transcript, error)
            evidence.put(transcript)
            evidence.close()

        links = stages.transcribing(audio.seconds)
        Chain(self._job, links, [audio], transcripts.append, transcribed, on_recovery)
        if on_verdict:

            def judged(error: StageError | None) -> None:
                on_verdict(verdicts[-1], error)

            Chain(self._job, stages.judging(), evidence, verdicts.append, judged, on_recovery)

    def cancel(self) -> None:
        self._job.cancel()
