"""Speech made faster or slower, at its own pitch."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from s2s.audio import silence
from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.messages import Audio, Samples


class Stretcher:
    """Changes the speed of one stream. A chunk may give no samples."""

    def __init__(self, rate: int, speed: float) -> None:
        import av.filter

        self._rate = rate
        self._graph: Any = av.filter.Graph()
        self._graph.threads = (
            1  # or it starts a pool, which lives until the garbage collector finds the graph
        )
        tempos = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2  # one atempo is clean from 0.5 to 2
        self._graph.link_nodes(
            self._graph.add("abuffer", f"sample_rate={rate}:sample_fmt=flt:channel_layout=mono"),
            *(self._graph.add("atempo", str(tempo)) for tempo in tempos),
            self._graph.add("abuffersink"),
        ).configure()

    def convert(self, samples: Samples) -> Samples:
        import av

        if not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32)[None], "flt", "mono")
        frame.sample_rate = self._rate
        return self._push(frame)

    def flush(self) -> Samples:
        """The samples still in the filter, at the end of the stream."""
        return self._push(None)

    def _push(self, frame: Any) -> Samples:
        self._graph.push(frame)
        ready = [silence(0)]
        try:
            while True:
                ready.append(self._graph.pull().to_ndarray()[0])
        except (BlockingIOError, EOFError):
            return np.concatenate(ready)


class Tempo(Handler[Audio, Audio]):
    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Audio]:
        for first in items:
            stretcher = Stretcher(first.rate, job.settings.speed)
            for audio in chain([first], items):
                if len(samples := stretcher.convert(audio.samples)):
                    yield Audio(samples, first.rate)
            if len(samples := stretcher.flush()):
                yield Audio(samples, first.rate)
