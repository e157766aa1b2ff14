"""The microphone's and the speaker's PortAudio streams, read as one row of blocks.

They are not one duplex stream, because on ALSA a single dropout can leave that polling in a busy loop.
"""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np

from s2s.errors import S2SError
from s2s.messages import Samples
from s2s.transports.local import devices
from s2s.transports.local.pairing import Block, Pairing

_STALL_SECONDS = 3.0  # without a callback; a device that is unplugged often gives no other sign
_OPEN_TIMEOUT, _CLOSE_TIMEOUT = 15.0, 2.0

T = TypeVar("T")


class DeviceLost(S2SError):
    """A stream would not open, or has died."""


class PortAudioFrozen(S2SError):
    """PortAudio has not returned, so no other stream can be opened."""


class Streams:
    """The two callbacks run on the sound card's threads, so they only move samples."""

    def __init__(self, route: devices.Route, latency: float, source: Callable[[int], Samples]) -> None:
        self._route, self._latency, self._source = route, latency, source
        self._arrivals: SimpleQueue[tuple[devices.Kind, Any, bool]] = SimpleQueue()  # True after a dropout
        self._pairing = Pairing(round(latency * 100))
        self._paired: deque[Block] = deque()
        self._last_kind, self._in_a_row = "", 0

    @contextmanager
    def running(self) -> Iterator[Self]:
        sd, route = devices.portaudio(), self._route

        def open_stream(kind: Any, device: devices.Device, channels: int, callback: object) -> Any:
            layout = route.rate, route.rate // 100, device.index, channels, "float32", self._latency
            stream = call_with_timeout(lambda: kind(*layout, callback=callback))
            opened.callback(call_with_timeout, stream.close, _CLOSE_TIMEOUT)
            return stream

        try:
            with ExitStack() as opened:
                microphone = open_stream(sd.RawInputStream, route.microphone, route.channels[0], self._hear)
                speaker = open_stream(sd.RawOutputStream, route.speaker, route.channels[1], self._play)
                call_with_timeout(microphone.start)
                call_with_timeout(speaker.start)
                yield self
        except sd.PortAudioError as error:
            raise DeviceLost(f"Cannot open {route}: {error}.") from None

    def _hear(self, buffer: Any, count: int, _time: object, status: object) -> None:
        self._arrivals.put(("input", buffer[:], bool(status)))

    def _play(self, buffer: Any, count: int, _time: object, status: object) -> None:
        played = self._source(count)
        buffer[:] = played.repeat(self._route.channels[1])
        self._arrivals.put(("output", played, bool(status)))

    def read_many(self, count: int) -> list[Block]:
        """It sleeps until they are there, since waking for each block costs more than the work."""
        waiting = len(self._paired) + self._arrivals.qsize() // 2
        time.sleep(max(0, count - waiting) / 100)
        return [self.read() for _ in range(count)]

    def read(self) -> Block:
        while not self._paired:
            kind, sound, dropped = self._next_arrival()
            if dropped:
                self._pairing.note_dropout()
            if kind == "output":
                self._paired += self._pairing.add_played(sound)
            else:
                heard, channels = np.frombuffer(sound, np.float32), self._route.channels[0]
                mono = heard if channels == 1 else heard.reshape(-1, channels).mean(axis=1)
                self._paired += self._pairing.add_heard(mono)
        return self._paired.popleft()

    def _next_arrival(self) -> tuple[devices.Kind, Any, bool]:
        """Raises if both streams have stopped, or if one goes on without the other."""
        if self._in_a_row < _STALL_SECONDS * 100:
            with suppress(Empty):
                kind, _, _ = arrival = self._arrivals.get(timeout=_STALL_SECONDS)
                self._last_kind, self._in_a_row = kind, self._in_a_row + 1 if kind == self._last_kind else 1
                return arrival
        raise DeviceLost(f"Sound has stopped on {self._route}.")


def call_with_timeout(action: Callable[[], T], timeout: float = _OPEN_TIMEOUT) -> T:
    """If the sound server freezes, PortAudio's calls and its exit handler hang, and ignore Ctrl-C."""
    outcome: futures.Future[T] = futures.Future()

    def act() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=act, name="s2s-portaudio", daemon=True).start()
    if not futures.wait([outcome], timeout).done:
        atexit.unregister(devices.portaudio()._exit_handler)
        raise PortAudioFrozen("The sound system has stopped responding. Restart it, and then s2s.")
    return outcome.result()
