"""A Realtime session over a WebSocket: audio and events share the one stream."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from s2s.messages import Samples
from s2s.transports.realtime.formats import RATE
from s2s.transports.realtime.session import MAX_UNSENT_BYTES, Connect

STEP = 0.02  # seconds between top-ups
_FAIR_SHARE, _MESSAGE_COST = 32_000, 2_000  # characters read before other calls get a turn


class Pacer:
    """Keeps a client `lead` seconds ahead, so that the call knows what was heard and can still pause."""

    def __init__(self, lead: float) -> None:
        self._lead = max(lead, STEP)
        self._dry_at = 0.0  # when the client runs out: the moment it began, plus all that was sent since

    def ran_dry(self, now: float) -> bool:
        """Whether the client has played all that was sent, be it the reply or this server that is late."""
        return now >= self._dry_at

    def top_up(
        self, take: Callable[[int], Samples], now: float, extra: float = 0.0
    ) -> tuple[Samples, float | None]:
        """The samples that are due, and the wait for the next; None if it is the speaker that lags."""
        self._dry_at = max(self._dry_at, now)
        wanted = max(round((now + self._lead + extra - self._dry_at) * RATE), 0)
        samples = take(wanted)
        self._dry_at += len(samples) / RATE
        if len(samples) == wanted:
            return samples, min(STEP, self._lead / 2)
        # Asking once more as the client runs out is how the speaker learns that it must refill.
        return samples, self._dry_at - now if len(samples) else None


class WebSocketCall:
    has_audio_track = False

    def __init__(self, connect: Connect, lead: float) -> None:
        self._lead, self._extra_lead = lead, 0.0
        self._outbox: asyncio.Queue[str | None] = asyncio.Queue()
        self._unsent = 0
        self._wake = asyncio.Event()
        self.session = connect(self)
        self.session.on_audio(self._wake.set)

    async def run(
        self, messages: AsyncIterator[str | bytes], write: Callable[[str], Awaitable[None]]
    ) -> None:
        """Carry the session until either side ends it."""
        tasks = [
            asyncio.create_task(work) for work in (self._read(messages), self._write(write), self._pace())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self.session.close()
            for task in tasks:
                task.cancel()

    def send(self, message: str) -> None:
        self._unsent += len(message)
        self._outbox.put_nowait(message)
        if self._unsent > MAX_UNSENT_BYTES:  # the client has stopped reading
            self.hang_up()

    def get_ahead(self, seconds: float) -> None:
        """Send this much more audio now, since the server is about to stall."""
        self._extra_lead = seconds
        self._wake.set()

    def hang_up(self) -> None:
        self.session.close()
        self._outbox.put_nowait(None)

    async def _read(self, messages: AsyncIterator[str | bytes]) -> None:
        unbroken = 0
        async for message in messages:
            self.session.receive(message)
            unbroken += len(message) + _MESSAGE_COST
            if unbroken > _FAIR_SHARE:  # a fast uploader must not keep other calls waiting
                unbroken = 0
                await asyncio.sleep(0)

    async def _write(self, write: Callable[[str], Awaitable[None]]) -> None:
        while (message := await self._outbox.get()) is not None:
            await write(message)
            self._unsent -= len(message)

    async def _pace(self) -> None:
        speaker, reply_id, pacer = self.session.call.speaker, None, Pacer(self._lead)
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            if reply_id != self.session.reply_id:
                reply_id, pacer = self.session.reply_id, Pacer(self._lead)
            wait, extra, self._extra_lead = None, self._extra_lead, 0.0
            if reply_id:
                now = time.monotonic()
                take = partial(speaker.take, reply_id=reply_id, ran_dry=pacer.ran_dry(now))
                samples, wait = pacer.top_up(take, now, extra)
                self.session.send_audio(samples)
            timer = None if wait is None else loop.call_later(wait, self._wake.set)
            await self._wake.wait()
            if timer:
                timer.cancel()
