"""A call with a remote caller, whatever the protocol: audio both ways, pacing, limits and hanging up.

A transport only translates. It passes its caller's audio and commands to a `Line`, and implements
`Translator` to turn what comes back into its own messages. All of it runs on one event loop.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from s2s import events
from s2s.audio.formats import AudioFormat, StreamEncoder
from s2s.call.call import Call
from s2s.call.commands import Command, Notify
from s2s.call.microphone import check_backlog
from s2s.jobs.clock import Timer
from s2s.messages import Audio
from s2s.transports.pacing import RATE, InputRateLimit, Pacer
from s2s.transports.ticker import TICK, shared_ticker

MAX_UNSENT_BYTES = 4 * 2**20  # about a minute of audio; a client that is this far behind has stopped reading
_RESAMPLER_ROUNDING = 0.0005  # seconds by which a resampler's output may be longer than its input


@dataclass(frozen=True)
class HangUpReason:
    """For the caller, where the protocol has a way to tell them."""

    code: str
    message: str
    by_server: bool = False  # it is no fault of the client's


class Translator(Protocol):
    """What a transport implements. After `on_hang_up`, nothing more is called."""

    def on_event(self, event: events.Event) -> None: ...

    def on_audio(self, data: bytes) -> None:
        """The next piece of the reply that `Line.play` was given."""

    def on_hang_up(self, reason: HangUpReason | None) -> None: ...


class StartCall(Protocol):
    """`Assistant.call`, or a partial of it."""

    def __call__(self, on_event: Callable[[events.Event], object], *, output_rate: int) -> Call: ...


@dataclass(frozen=True)
class _Playback:
    reply_id: str
    encoder: StreamEncoder
    pacer: Pacer


class Line:
    """`lead` is how many seconds of a reply the client is sent before it needs them.

    Pacing and limits follow the call's clock.
    """

    def __init__(
        self,
        start_call: StartCall,
        translator: Translator,
        *,
        id: str = "",
        lead: float = 0.06,
        max_seconds: float | None = None,
        on_close: Callable[[], object] = lambda: None,
    ) -> None:
        self.id = id
        self.closed = False
        self._translator = translator
        self._lead = lead
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._ticker = shared_ticker()
        self._rate_limit = InputRateLimit()
        self._held = b""  # microphone audio that does not yet fill a frame of the VAD
        self._held_format, self._held_seconds = AudioFormat("pcm16", RATE), 0.0
        self._playback: _Playback | None = None
        self._top_up_timer: asyncio.TimerHandle | None = None
        self._limit_timer: Timer | None = None
        self.call = start_call(partial(self._on_loop, self._on_event), output_rate=RATE)
        if max_seconds:
            message = f"The call has reached this server's limit of {max_seconds:g} s."
            expire = partial(self._on_loop, self.hang_up, HangUpReason("session_expired", message))
            self._limit_timer = self.call.clock.call_at(self.call.clock.now() + max_seconds, expire)

    # From the caller

    def check_rate(self, seconds: float) -> None:
        """Raise `Overloaded` if `hear` would refuse this much audio, for a transport that must decode it."""
        self._rate_limit.check(seconds, self.call.clock.now())
        check_backlog(self.call.backlog + seconds)

    def hear(self, data: bytes, format: AudioFormat) -> None:
        """Raises `Overloaded` if the audio comes too fast, and ValueError if it ends in half a sample."""
        if self.closed or not data:
            return
        format.check(data)
        seconds = format.seconds(len(data))
        self.check_rate(seconds)
        self._rate_limit.add(seconds, self.call.clock.now())
        if format != self._held_format:
            self._pass_on_audio()
            self._held_format = format
        self._held += data
        self._held_seconds += seconds
        # Converting costs much the same for any small amount, so it waits until the VAD can use the result.
        # Muted audio must not wait, or it could be heard after the call is unmuted.
        if self._held_seconds + _RESAMPLER_ROUNDING >= self.call.seconds_to_next_frame or self.call.muted:
            self._pass_on_audio()

    def send(self, command: Command, request_id: Hashable = None) -> None:
        """The command takes effect after all the audio that came before it."""
        self._pass_on_audio()
        self.call.send(command, request_id)

    def when_reached(self, callback: Callable[[], object]) -> None:
        """Call back after the events of all the audio and commands so far, and before any later ones."""
        self.send(Notify(partial(self._on_loop, callback)))

    def hang_up(self, reason: HangUpReason | None = None) -> None:
        """For either side. Only the first time counts."""
        if self.closed:
            return
        self.closed = True
        self.call.close()
        self._stop_playback()
        if self._limit_timer:
            self._limit_timer.cancel()
        self._on_close()
        self._translator.on_hang_up(reason)

    def _pass_on_audio(self) -> None:
        held, self._held, self._held_seconds = self._held, b"", 0.0
        if held:
            self.call.hear(self._held_format.decode(held))

    # To the caller

    def play(self, reply_id: str, format: AudioFormat) -> None:
        """Send that reply's audio to the translator in real time, until the reply ends.

        A transport that has a clock of its own, as WebRTC does, reads `call.speaker` instead.
        """
        self._playback = _Playback(reply_id, StreamEncoder(format), Pacer(self._lead))
        self.call.speaker.on_audio(partial(self._on_loop, self._top_up))  # first audio waits for no tick
        self._top_up()

    def get_ahead(self, seconds: float) -> None:
        """Send this much more audio now, since the server is about to stall."""
        self._ticker.lateness.excuse(time.monotonic() + seconds)
        self._top_up(seconds)

    def _top_up(self, extra: float = 0.0) -> None:
        if not (playback := self._playback):
            return
        self._cancel_top_up()
        now = self.call.clock.now()
        ran_dry = playback.pacer.ran_dry(now)
        take = partial(self.call.speaker.take, reply_id=playback.reply_id, ran_dry=ran_dry)
        extra += playback.pacer.shortfall(self._ticker.lateness.worst(time.monotonic()))
        samples, wait = playback.pacer.top_up(take, now, extra)
        if wait == TICK:
            self._ticker.call_at_next_tick(self._top_up)
        elif wait is not None:
            self._top_up_timer = self._loop.call_later(wait, self._top_up)
        if len(samples):
            self._send_audio(playback.encoder.encode(Audio(samples, RATE)))

    def _cancel_top_up(self) -> None:
        self._ticker.cancel(self._top_up)
        if self._top_up_timer:
            self._top_up_timer.cancel()
            self._top_up_timer = None

    def _stop_playback(self) -> None:
        self._playback = None
        self._cancel_top_up()

    def _send_audio(self, data: bytes) -> None:
        if data:
            self._translator.on_audio(data)

    def _on_event(self, event: events.Event) -> None:
        playback = self._playback
        if isinstance(event, events.ReplyEnded) and playback and playback.reply_id == event.reply_id:
            self._stop_playback()
            self._send_audio(playback.encoder.flush())
        if isinstance(event, events.CallEnded):  # by a fault, or by the program that embeds the server
            self.hang_up()
        elif not self.closed:
            self._translator.on_event(event)

    def _on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        """From the call's threads to the loop, which may be gone while they wind down."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(lambda: self.closed or callback(*arguments))


OpenLine = Callable[[StartCall, Translator], Line]
