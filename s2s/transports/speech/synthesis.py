"""One job of a TTS handler, read from asyncio as encoded audio."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from s2s.audio import to_pcm16
from s2s.errors import S2SError, StageError
from s2s.handler import Handler
from s2s.job import Chain, Job, Link
from s2s.messages import Audio, Settings, Text
from s2s.transports.speech.encoding import Format, encode, stream_header

MAX_UNREAD_BYTES = 8 << 20
MAX_WAIT_SECONDS = 120.0  # for a chunk; Qwen3-TTS on a small CPU takes about a second a frame


class _Listener:
    """Plays each chunk on arrival. It is apart from `Synthesis` so that the job holds no cycle."""

    _dry_at = 0.0

    def hear(self, seconds: float) -> None:
        self._dry_at = max(self._dry_at, time.monotonic()) + seconds

    def deadline(self) -> float:
        return self._dry_at or time.monotonic()


class Synthesis(Handler[Text, bytes]):
    """Wraps the TTS as its job's last stage, so that encoding takes no thread and no hop of its own.

    `start`, then `read` until None, and `cancel` in any case.
    """

    def __init__(
        self, tts: Handler[Text, Any], settings: Settings, format: Format = "pcm", speed: float = 1.0
    ) -> None:
        self._tts, self._format, self._speed = tts, format, speed
        self._listener = _Listener()
        self._job = Job(settings, self._listener.deadline)
        self._loop = asyncio.get_running_loop()
        self.ended = self._loop.create_future()  # when the handler has returned; a cancel only asks it to
        self._output: asyncio.Queue[bytes | StageError | None] = asyncio.Queue()
        self._bytes_made = 0  # the job's thread writes this, and feeds the listener
        self._bytes_read = 0
        self._direct: AsyncIterator[Audio] | None = None  # the handler's audio, if it needs no thread

    def start(self, texts: Iterable[Text], before: Sequence[Link] = ()) -> None:
        if isinstance(texts, list) and len(texts) == 1 and not before and self._start_directly(texts[0]):
            return
        Chain(self._job, [*before, Link("tts", self)], texts, self._deliver, partial(self._soon, self._end))

    async def read(self) -> bytes | None:
        """The next chunk, or None after the last or a cancel. Raises `StageError` if the handler fails."""
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                item = await (self._read_directly(self._direct) if self._direct else self._output.get())
        except TimeoutError:
            raise StageError("tts", S2SError(f"it gave no audio for {MAX_WAIT_SECONDS:g} s")) from None
        if self._job.cancelled:
            return None
        if isinstance(item, StageError):
            raise item
        self._bytes_read += len(item or b"")
        return item

    @property
    def cancelled(self) -> bool:
        return self._job.cancelled

    @property
    def direct(self) -> bool:
        """Whether it runs on the event loop, with no thread."""
        return self._direct is not None

    def cancel(self) -> None:
        if not self.ended.done():
            self._job.cancel()
            self._output.put_nowait(None)
            if self.direct:
                self.ended.set_result(None)

    def process(self, items: Iterator[Text], job: Job) -> Iterator[bytes]:
        outputs = self._tts.process(items, job)
        try:
            yield from encode(self._audio(outputs, job), self._format, self._speed)
        finally:
            getattr(outputs, "close", lambda: None)()

    def _start_directly(self, text: Text) -> bool:
        """Threads that take turns at the interpreter lock delay every chunk, so a handler that only waits
        for an engine may give its 24 kHz audio to the event loop. Encoders are too slow to run there."""
        speak = getattr(self._tts, "speak_without_waiting", None)
        if speak and self._format in ("pcm", "wav") and self._speed == 1:
            try:
                audio = speak(text.text, self._job)
            except Exception as error:
                raise StageError("tts", error) from error
            self._direct = audio and aiter(audio)
        return self.direct

    async def _read_directly(self, outputs: AsyncIterator[Audio]) -> bytes | None:
        try:
            audio = await anext(outputs, None)
        except Exception as error:
            raise StageError("tts", error) from error
        if audio is None:
            return None
        self._listener.hear(audio.seconds)
        return (b"" if self._bytes_read else stream_header(self._format)) + to_pcm16(audio.samples)

    def _audio(self, outputs: Iterator[Any], job: Job) -> Iterator[Audio]:
        for item in outputs:
            if job.cancelled:  # the handler's own, which hears of a cancel a moment after ours
                return
            if isinstance(item, Audio):
                self._listener.hear(item.seconds / self._speed)
                yield item

    def _deliver(self, chunk: bytes) -> None:
        self._soon(self._output.put_nowait, chunk)
        self._bytes_made += len(chunk)
        while self._bytes_made - self._bytes_read > MAX_UNREAD_BYTES and not self._job.cancelled:
            self._job.sleep(0.1)  # the reader has minutes in hand, so polling delays nothing

    def _end(self, error: StageError | None) -> None:
        self.ended.set_result(None)
        self._output.put_nowait(error)

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:  # the loop has closed
            self._job.cancel()
