"""The handler's side of Qwen3-TTS in the engine."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import numpy as np

from s2s_handlers._engine import client
from s2s_handlers._engine.messages import EngineError

from .messages import READ_AHEAD_FRAMES, Append, Output, Pace, Request, Samples, Setup, Stop
from .network.config import FRAME_SAMPLES, FRAME_SECONDS

log = logging.getLogger(__name__)


class Stream(client.Stream):
    """Yields 24 kHz samples in whole frames. It holds a slot until it is read to its end or cancelled."""

    def __init__(self, owner: client.Client) -> None:
        super().__init__(owner)
        self.stop: Stop | None = None  # why it ended; set when iteration ends
        self._outputs: SimpleQueue[Samples | Stop | EngineError] = SimpleQueue()
        self._wake: Callable[[], object] = lambda: None  # wakes an event loop that waits for outputs
        self._read = 0
        self._paced = Pace(self.number, 0, None)

    def __iter__(self) -> Iterator[Samples]:
        return self

    def __next__(self) -> Samples:
        output = self.stop or self._outputs.get()
        if isinstance(output, EngineError):
            self._outputs.put(output)  # so that asking again fails again
            raise output
        if isinstance(output, str):
            self.stop = output
            raise StopIteration
        self._read += len(output) // FRAME_SAMPLES
        if self._read - self._paced.frames_read >= READ_AHEAD_FRAMES // 4:
            self._pace(self._paced.playback_start)
        return output

    def __aiter__(self) -> "Stream":
        self._arrived = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, self._arrived.set)
        return self

    async def __anext__(self) -> Samples:
        while not self.stop and self._outputs.empty():
            await self._arrived.wait()
            self._arrived.clear()
        if (samples := next(self, None)) is None:
            raise StopAsyncIteration
        return samples

    def append(self, tokens: Iterable[int], *, final: bool = False) -> None:
        """More text for a live request. With `final`, the engine adds the token that ends the text."""
        self.send(Append(self.number, tuple(tokens), final))

    def set_deadline(self, deadline: float) -> None:
        """Say when the listener will have played all audio read so far, as a `time.monotonic` value.

        Without it, playback is assumed to start with the first chunk.
        """
        playback_start, known = deadline - self._read * FRAME_SECONDS, self._paced.playback_start
        if known is None or abs(playback_start - known) > 0.01:
            self._pace(playback_start)

    def cancel(self) -> None:
        self.stop = self.stop or "cancelled"
        super().cancel()

    def receive(self, output: Output) -> None:
        if output.samples:
            self._put(np.frombuffer(output.samples, np.float32))

    def end(self, stop: Stop | EngineError) -> None:
        self._put(stop)

    def _put(self, output: Samples | Stop | EngineError) -> None:
        self._outputs.put(output)
        with suppress(RuntimeError):  # the event loop has closed
            self._wake()

    def _pace(self, playback_start: float | None) -> None:
        self._paced = Pace(self.number, self._read, playback_start)
        self.send(self._paced)


class Qwen3TTSClient(client.Client):
    name = "Qwen3-TTS"
    opener = f"{__package__}.runner:open_runner"

    def __init__(self, setup: Setup, *, process: bool | None = None) -> None:
        log.info("Qwen3-TTS engine profile: %s", setup.profile.describe())
        super().__init__(setup, process=process)

    def submit(self, request: Request) -> Stream:
        """Raises EngineFull if there is no free slot, and EngineError if the request can never be served."""
        if (rows := len(request.prompt.rows)) >= self.ready.context:
            raise EngineError(f"The prompt has {rows} tokens, and there is room for {self.ready.context - 1}")
        if min((request.max_frames, *(request.chunk_frames or ()))) < 1:
            raise EngineError("max_frames and chunk_frames must be at least 1")
        return self.start(Stream(self), request)
