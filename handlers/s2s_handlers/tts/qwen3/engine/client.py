"""The caller's side of the engine. Every method is thread-safe, and only iterating waits."""

import asyncio
import itertools
import logging
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import numpy as np

from ..model.config import FRAME_CODES, FRAME_SAMPLES, FRAME_SECONDS
from .hosts import ProcessHost, ThreadHost
from .messages import (
    READ_AHEAD_FRAMES,
    Append,
    Cancel,
    Command,
    EngineError,
    EngineFull,
    Pace,
    Ready,
    Request,
    Samples,
    Setup,
    Stop,
    Submit,
)

log = logging.getLogger(__name__)


class Stream:
    """Yields 24 kHz samples in whole frames. Iterate it to its end or cancel it: it holds a row till then."""

    def __init__(self, engine: "Engine", number: int) -> None:
        self.stop: Stop | None = None  # why it ended, once iteration has
        self._codes = array("h")  # flat, as a list for each frame would set off the garbage collector
        self._engine, self._number = engine, number
        self._outputs: SimpleQueue[Samples | Stop | EngineError] = SimpleQueue()
        self._wake: Callable[[], object] = lambda: None  # an event loop that waits for them
        self._read = 0
        self._paced = Pace(number, 0, None)

    @property
    def codes(self) -> list[list[int]]:
        """16 for each frame that has arrived."""
        return np.reshape(self._codes[:], (-1, FRAME_CODES)).tolist()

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
            self._pace(self._paced.origin)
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
        self._engine._send(Append(self._number, tuple(tokens), final))

    def set_deadline(self, deadline: float) -> None:
        """When, on `time.monotonic`, the listener runs out of what has been read from this stream so far.

        Without it, playback is taken to start with the first chunk.
        """
        origin, known = deadline - self._read * FRAME_SECONDS, self._paced.origin
        if known is None or abs(origin - known) > 0.01:
            self._pace(origin)

    def cancel(self) -> None:
        """End the iteration at once, and free the row after the step that is running."""
        self.stop = self.stop or "cancelled"
        self._put("cancelled")
        self._engine._cancel(self._number)

    def _put(self, output: Samples | Stop | EngineError) -> None:
        self._outputs.put(output)
        with suppress(RuntimeError):  # the event loop has closed
            self._wake()

    def _pace(self, origin: float | None) -> None:
        self._paced = Pace(self._number, self._read, origin)
        self._engine._send(self._paced)


class Engine:
    """Loads the model and warms it up; on CUDA in a child process, which is replaced if it dies."""

    def __init__(self, setup: Setup, *, process: bool | None = None) -> None:
        log.info("Qwen3-TTS engine profile: %s", setup.profile.describe())
        self._setup = setup
        self._host_type = (
            ProcessHost if (setup.device != "cpu" if process is None else process) else ThreadHost
        )
        self._lock = threading.RLock()  # keeps `_streams` in step with the commands that were sent
        self._streams: dict[int, Stream] = {}
        self._numbers = itertools.count()
        self._trouble: str | None = None
        self._closed = False
        self._host = self._host_type(setup)
        self.ready: Ready = self._host.wait_until_ready()
        log.info("Qwen3-TTS engine: %s, up to %d streams", self.ready.description, self.ready.streams)
        threading.Thread(target=self._receive, name="s2s-qwen3-client", daemon=True).start()

    @property
    def running(self) -> bool:
        return self._trouble is None

    def submit(self, request: Request) -> Stream:
        """Raises EngineFull if there is no free row, and EngineError if the request can never be served."""
        if (rows := len(request.prompt.rows)) >= self.ready.context:
            raise EngineError(f"The prompt has {rows} tokens, and there is room for {self.ready.context - 1}")
        if min((request.max_frames, *(request.chunk_frames or ()))) < 1:
            raise EngineError("max_frames and chunk_frames must be at least 1")
        with self._lock:
            if self._trouble:
                raise EngineError(self._trouble)
            if len(self._streams) >= self.ready.streams:
                raise EngineFull(f"All {self.ready.streams} streams of the speech engine are in use")
            number = next(self._numbers)
            stream = self._streams[number] = Stream(self, number)
            self._host.send(Submit(number, request))
        return stream

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._fail("The speech engine is closed")
        self._host.close()

    def _send(self, command: Command) -> None:
        with self._lock:
            if command.stream in self._streams:
                self._host.send(command)

    def _cancel(self, number: int) -> None:
        with self._lock:
            self._send(Cancel(number))
            self._streams.pop(number, None)

    def _fail(self, trouble: str) -> None:
        with self._lock:
            self._trouble = trouble
            while self._streams:
                self._streams.popitem()[1]._put(EngineError(trouble))

    def _receive(self) -> None:
        while True:
            try:
                outputs = self._host.receive()
            except EngineError as error:
                if self._closed or not self._restart(error):
                    return
                continue
            for output in outputs:
                with self._lock:
                    stream = (self._streams.pop if output.stop else self._streams.get)(output.stream, None)
                if stream and output.samples:
                    stream._codes.extend(itertools.chain.from_iterable(output.codes))
                    stream._put(np.frombuffer(output.samples, np.float32))
                if stream and output.stop:
                    stream._put(output.stop)

    def _restart(self, error: EngineError) -> bool:
        log.error("The speech engine stopped, and is starting again: %s", error)
        self._host.close()
        with self._lock:
            if self._closed:
                return False
            self._fail(f"The speech engine is starting again after a fault: {error}")
            self._host = self._host_type(self._setup)
        try:
            self.ready = self._host.wait_until_ready()
        except EngineError as again:
            self._fail(f"The speech engine could not start again: {again}")
            return False
        with self._lock:
            if not self._closed:
                self._trouble = None
        return True
