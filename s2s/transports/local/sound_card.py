"""A call on this machine's microphone and speakers."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import TypeVar

import numpy as np

from s2s.audio import silence
from s2s.call import commands
from s2s.call.call import Call
from s2s.errors import S2SError
from s2s.messages import Audio, Samples
from s2s.transports.local import devices
from s2s.transports.local.doze import Doze
from s2s.transports.local.echo import EchoCanceller

log = logging.getLogger(__name__)

_LATENCIES = (0.02, 0.04, 0.08, 0.16)  # seconds of buffer each way; dropouts move a call up the list
_DROPOUTS, _DROPOUT_WINDOW = 3, 10.0  # so many in so many seconds are too many
_STALL = 3.0  # seconds without a callback; a device that is unplugged often gives no other sign
_RETRY, _SLOWEST_RETRY = 0.5, 3.0  # while a lost device is away, which may be all night
_OPENING, _CLOSING = 15.0, 2.0
_DOZE = 10  # blocks that are taken at once while the call is dormant
_MUTE_BLOCKS = 500  # a live microphone never gives exact zeros for so long

T = TypeVar("T")
Block = tuple[Samples, Samples, bool]  # 10 ms as heard and as played, and whether sound was lost before it


class _Lost(S2SError):
    """The stream would not open, or has died."""


class _Frozen(S2SError):
    """PortAudio has not returned, so there is no opening another stream."""


class LocalAudio:
    """Checks the devices at once, so make it before the models load. Give the call `rate` for output."""

    def __init__(
        self, input: str | None = None, output: str | None = None, echo_cancellation: bool = True
    ) -> None:
        self._names = input, output
        self._latencies = list(_LATENCIES)
        self.route = devices.find_route(input, output)
        self.rate = self.route.rate
        self._canceller = EchoCanceller(self.rate) if echo_cancellation else None
        self._try()

    def run(self, call: Call) -> None:
        """Carry the call until it closes, or until Ctrl-C, which passes on once the devices are free."""
        log.info("Using %s, echo cancellation %s.", self.route, "on" if self._canceller else "off")
        call.send(commands.Configure(rules={"local_speaker": True}))
        if call.rules.wake_phrases:  # always on, and the smallest buffers cost thrice the CPU of the next
            self._latencies = self._latencies[1:] or self._latencies
        while not call.closed:
            try:
                self._carry(call)
            except _Lost as error:
                log.warning("%s Waiting for the device to come back.", error)
                self._find_again(call)

    def _carry(self, call: Call) -> None:
        """The life of one stream. It ends early to have its buffers grown."""
        canceller = self._canceller
        dropouts: list[float] = []
        with self._stream(call.speaker.read) as blocks:
            for heard, played, dropped in self._worth_hearing(call, blocks):
                if dropped and canceller:
                    canceller.note_dropout()
                call.hear(Audio(canceller.process(heard, played) if canceller else heard, self.rate))
                if dropped and len(self._latencies) > 1:
                    now = time.monotonic()
                    dropouts = [*(then for then in dropouts if now - then < _DROPOUT_WINDOW), now]
                    if len(dropouts) >= _DROPOUTS:
                        del self._latencies[0]
                        log.info("Sound keeps dropping out; buffering %.0f ms.", self._latencies[0] * 1000)
                        return

    def _worth_hearing(self, call: Call, blocks: SimpleQueue[Block]) -> Iterator[Block]:
        doze: Doze[Block] = Doze()
        mute_for: float = 0
        while not call.closed:
            step = [self._next(blocks)]
            call.greet()  # it acts only once
            if call.dormant:
                if blocks.qsize() < _DOZE - 1:  # waking for each block would cost more than the work
                    time.sleep(_DOZE / 100)
                step += [self._next(blocks) for _ in range(_DOZE - 1)]
                yield from doze.sift(step, np.concatenate([block[0] for block in step]))
            else:
                yield from doze.release() + step
            if mute_for < _MUTE_BLOCKS:
                mute_for = math.inf if any(block[0].any() for block in step) else mute_for + len(step)
                if _MUTE_BLOCKS <= mute_for < math.inf:
                    log.warning(
                        'Microphone "%s" is silent. Is it muted, or is this terminal not allowed to use it?',
                        self.route.microphone,
                    )

    def _find_again(self, call: Call) -> None:
        """Look by name, since indexes shift, until the devices deliver sound."""
        wait, told = _RETRY, False
        while not call.closed:
            time.sleep(wait)
            wait = min(wait * 1.2, _SLOWEST_RETRY)
            try:
                _unless_frozen(devices.rescan)
                self.route = devices.find_route(*self._names, rates=[self.rate])
                self._try()
            except _Frozen:
                raise
            except S2SError as error:
                if wait == _SLOWEST_RETRY:
                    call.interrupt()  # or it would be said hours late
                    if not told:
                        log.warning("Still waiting for the sound device. %s", error)
                    told = True
            else:
                log.warning("Sound is back: %s.", self.route)
                return

    def _try(self) -> None:
        """Open the devices for a moment, playing silence."""
        with self._stream(silence) as blocks:
            self._next(blocks)

    def _next(self, blocks: SimpleQueue[Block]) -> Block:
        try:
            return blocks.get(timeout=_STALL)
        except Empty:
            raise _Lost(f"Sound has stopped on {self.route}.") from None

    @contextmanager
    def _stream(self, source: Callable[[int], Samples]) -> Iterator[SimpleQueue[Block]]:
        sd, route = devices.portaudio(), self.route
        blocks: SimpleQueue[Block] = SimpleQueue()

        def exchange(heard: Samples, out: Samples, count: int, _time: object, trouble: object) -> None:
            # On the sound card's thread, so it only moves samples.
            played = source(count)
            out[:] = played[:, None]
            mono = heard.mean(axis=1) if route.channels[0] > 1 else heard[:, 0].copy()
            blocks.put((mono, played, bool(trouble)))

        devices_used, latency = (route.microphone.index, route.speaker.index), self._latencies[0]
        layout = route.rate, route.rate // 100, devices_used, route.channels, "float32", latency
        stream = None
        try:
            stream = _unless_frozen(lambda: sd.Stream(*layout, callback=exchange))
            _unless_frozen(stream.start)
            yield blocks
        except sd.PortAudioError as error:
            raise _Lost(f"Cannot open {route}: {error}.") from None
        finally:
            if stream:
                _unless_frozen(stream.close, _CLOSING)


def _unless_frozen(action: Callable[[], T], patience: float = _OPENING) -> T:
    """Under a frozen sound server, PortAudio never returns and is deaf to Ctrl-C; so is its exit."""
    outcome: futures.Future[T] = futures.Future()

    def act() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=act, name="s2s-portaudio", daemon=True).start()
    if not futures.wait([outcome], patience).done:
        atexit.unregister(devices.portaudio()._exit_handler)
        raise _Frozen("The sound system has stopped responding. Restart it, and then s2s.")
    return outcome.result()
