"""Turns one engine stream into audio to play. If the model does not stop, it raises `CutShort`."""

from collections.abc import AsyncIterator, Iterator

from s2s import Audio, CutShort, Job, S2SError
from s2s_handlers._engine.models.qwen3_tts.client import Stream
from s2s_handlers._engine.models.qwen3_tts.messages import Samples
from s2s_handlers._engine.models.qwen3_tts.network.config import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE
from s2s_handlers._shared.engine import engine_errors_explained

from .live import LiveFeed
from .options import Options
from .silence import LONGEST_PAUSE_SECONDS, SilenceTracker


def frame_cap(tokens: int) -> int:
    """3.2 s plus 0.8 s per token: about three times what ordinary speech takes."""
    return 40 + 10 * tokens


class Utterance:
    """Iterate it once, on a thread or on an event loop."""

    def __init__(self, stream: Stream, options: Options, job: Job, feed: LiveFeed | None = None) -> None:
        self._stream, self._options, self._job, self._feed = stream, options, job, feed
        self._silence = SilenceTracker(options.trim_silence)
        self._frames = 0

    def __iter__(self) -> Iterator[Audio]:
        for samples in self._stream:
            yield from self._playable(samples)
            if self._reason_to_cut():
                break
        self._finish()

    async def __aiter__(self) -> AsyncIterator[Audio]:
        with engine_errors_explained():
            async for samples in self._stream:
                for audio in self._playable(samples):
                    yield audio
                if self._reason_to_cut():
                    break
        self._finish()

    def _playable(self, samples: Samples) -> Iterator[Audio]:
        self._frames += len(samples) // FRAME_SAMPLES
        self._job.keep_alive()  # leading silence yields nothing
        if len(playable := self._silence.trim(samples)):
            yield Audio(playable, SAMPLE_RATE)
            self._stream.set_deadline(self._job.deadline())

    def _reason_to_cut(self) -> str | None:
        """The engine limits the length itself, except for live text, whose length it cannot know at first."""
        options, feed = self._options, self._feed
        if self._silence.silent_too_long and not options.ignore_eos:
            return f"it had been silent for {LONGEST_PAUSE_SECONDS} s"
        if feed and feed.finished and not options.max_frames and self._frames >= frame_cap(len(feed.tokens)):
            return "that is too long for its text"
        return None

    def _finish(self) -> None:
        options, stop = self._options, self._stream.stop
        if stop == "cancelled":
            return
        if not self._silence.heard:
            raise S2SError("Qwen3-TTS made nothing but silence.")
        cut = None if stop else self._reason_to_cut()
        if stop == "max_frames":
            if self._frames == self._job.settings.tts_options.get("max_frames"):
                return  # the length that this request asked for
            reached = self._frames == options.max_frames
            cut = "it reached max_frames" if reached else "that is too long for its text"
        if cut and not options.ignore_eos:
            seconds = self._frames * FRAME_SECONDS
            raise CutShort(f"Qwen3-TTS did not finish, and was cut at {seconds:.1f} s: {cut}.")
