"""A Realtime session over a WebSocket: audio and events share the one stream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from s2s.transports.line import MAX_UNSENT_BYTES
from s2s.transports.realtime.session import Connect


class Shortcut(Protocol):
    """A way to the socket that has no queue or task, which cost more than handling 20 ms of audio does."""

    def offer_messages_to(self, take: Callable[[bytes], bool]) -> None:
        """`take` is offered short text messages that none waits before. Those it declines arrive as usual."""

    def send_now(self, message: str) -> bool:
        """False if the message has to wait."""


class WebSocketCall:
    has_audio_track = False

    def __init__(self, connect: Connect, shortcut: Shortcut | None = None) -> None:
        self._shortcut = shortcut
        self._awaits_message = False
        self._outbox: asyncio.Queue[str | None] = asyncio.Queue()
        self._unsent = 0
        self.session = connect(self)
        if shortcut:
            shortcut.offer_messages_to(self._take)

    async def run(
        self, messages: AsyncIterator[str | bytes], write: Callable[[str], Awaitable[None]]
    ) -> None:
        """Carry the session until either side ends it."""
        tasks = [asyncio.create_task(self._read(messages)), asyncio.create_task(self._write(write))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self.session.line.hang_up()
            for task in tasks:
                task.cancel()

    def send(self, message: str) -> None:
        if self._shortcut and not self._unsent and self._shortcut.send_now(message):
            return
        self._unsent += len(message)
        self._outbox.put_nowait(message)
        if self._unsent > MAX_UNSENT_BYTES:  # the client has stopped reading
            self.session.line.hang_up()

    def disconnect(self) -> None:
        self._shortcut = None
        self._outbox.put_nowait(None)

    def _take(self, message: bytes) -> bool:
        return self._awaits_message and self.session.receive_if_audio(message)

    async def _read(self, messages: AsyncIterator[str | bytes]) -> None:
        self._awaits_message = True
        async for message in messages:
            self._awaits_message = False
            await self.session.receive(message)
            self._awaits_message = True

    async def _write(self, write: Callable[[str], Awaitable[None]]) -> None:
        while (message := await self._outbox.get()) is not None:
            await write(message)
            self._unsent -= len(message)
