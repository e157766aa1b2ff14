"""A call on this machine's microphone and speakers."""

import logging
import math
import time
from collections.abc import Iterator

import numpy as np

from s2s.audio import silence
from s2s.call import commands
from s2s.call.call import Call
from s2s.errors import S2SError
from s2s.messages import Audio, Samples
from s2s.transports.local import devices
from s2s.transports.local.echo import EchoCanceller
from s2s.transports.local.noise_gate import NoiseGate
from s2s.transports.local.pairing import Block
from s2s.transports.local.streams import DeviceLost, PortAudioFrozen, Streams, call_with_timeout

log = logging.getLogger(__name__)

_LATENCIES = (0.02, 0.04, 0.08, 0.16)  # seconds of buffer each way; dropouts move a call up the list
_DROPOUTS, _DROPOUT_WINDOW = 3, 10.0  # this many within this many seconds make the buffers grow
_SAME_DROPOUT = 0.6  # seconds in which one dropout may shift the pairing several times
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 3.0  # while a lost device is away, which may be all night
_STEP_BLOCKS = 10  # are taken at once while the call is dormant, as one step of the noise gate
_WAKE_WORD_BLOCKS = 30  # with a wake word; the call catches up before a short request or `wake_answer` is due
_MUTE_BLOCKS = 500  # a live microphone never gives exact zeros for so long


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
        self._test_devices()

    def run(self, call: Call) -> None:
        """Run the call until it closes. Ctrl-C is raised again once the devices are released."""
        log.info("Using %s, echo cancellation %s.", self.route, "on" if self._canceller else "off")
        call.send(commands.Configure(rules={"local_speaker": True}))
        if call.rules.wake_phrases:  # it runs all day, and the smallest buffers triple the CPU use
            self._latencies = self._latencies[1:] or self._latencies
        while not call.closed:
            try:
                self._run_streams(call)
            except DeviceLost as error:
                log.warning("%s Waiting for the device to come back.", error)
                self._reconnect(call)

    def _run_streams(self, call: Call) -> None:
        """Returns early after too many dropouts, so that the streams reopen with larger buffers."""
        canceller = self._canceller
        dropouts: list[float] = []
        with Streams(self.route, self._latencies[0], call.speaker.read).running() as streams:
            for heard, played, shifted in self._gated_blocks(call, streams):
                if shifted and canceller:
                    canceller.note_dropout()
                call.hear(Audio(canceller.process(heard, played) if canceller else heard, self.rate))
                if shifted and len(self._latencies) > 1:
                    now = time.monotonic()
                    if not dropouts or now - dropouts[-1] >= _SAME_DROPOUT:
                        dropouts = [*(then for then in dropouts if now - then < _DROPOUT_WINDOW), now]
                    if len(dropouts) >= _DROPOUTS:
                        del self._latencies[0]
                        log.info("Sound keeps dropping out; buffering %.0f ms.", self._latencies[0] * 1000)
                        return

    def _gated_blocks(self, call: Call, streams: Streams) -> Iterator[Block]:
        gate: NoiseGate[Block] = NoiseGate()
        mute_for: float = 0
        while not call.closed:
            blocks = [streams.read()]
            call.greet()  # it acts only once
            if call.dormant:
                count = _WAKE_WORD_BLOCKS if call.rules.wake_by_sound else _STEP_BLOCKS
                blocks += streams.read_many(count - 1)
                steps = (blocks[start : start + _STEP_BLOCKS] for start in range(0, count, _STEP_BLOCKS))
                passed = [block for step in steps for block in gate.filter(step, _heard(step))]
                if passed and call.rules.wake_by_sound and not self._may_hold_echo(passed):
                    # A television keeps the gate open, and cancelling no echo would cost more than the rest.
                    call.hear(Audio(_heard(passed), self.rate))
                else:
                    yield from passed
            else:
                yield from gate.release() + blocks
            if mute_for < _MUTE_BLOCKS:
                mute_for = math.inf if _heard(blocks).any() else mute_for + len(blocks)
                if _MUTE_BLOCKS <= mute_for < math.inf:
                    log.warning(
                        'Microphone "%s" is silent. Is it muted, or is this terminal not allowed to use it?',
                        self.route.microphone,
                    )

    def _may_hold_echo(self, blocks: list[Block]) -> bool:
        if not self._canceller:
            return False
        return self._canceller.expects_echo or bool(np.concatenate([block.played for block in blocks]).any())

    def _reconnect(self, call: Call) -> None:
        """Look by name, since indexes shift, until the devices deliver sound."""
        wait, warned = _FIRST_RETRY_SECONDS, False
        while not call.closed:
            time.sleep(wait)
            wait = min(wait * 1.2, _MAX_RETRY_SECONDS)
            try:
                call_with_timeout(devices.rescan)
                self.route = devices.find_route(*self._names, rates=[self.rate])
                self._test_devices()
            except PortAudioFrozen:
                raise
            except S2SError as error:
                if wait == _MAX_RETRY_SECONDS:
                    call.interrupt()  # or it would be said hours late
                    if not warned:
                        log.warning("Still waiting for the sound device. %s", error)
                    warned = True
            else:
                log.warning("Sound is back: %s.", self.route)
                return

    def _test_devices(self) -> None:
        """Open the devices for a moment, playing silence."""
        with Streams(self.route, self._latencies[0], silence).running() as streams:
            streams.read()


def _heard(blocks: list[Block]) -> Samples:
    return np.concatenate([block.heard for block in blocks])
