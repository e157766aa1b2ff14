"""Accepts connections, and drops those that keep the server waiting."""

import asyncio
import logging
import resource
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn

from s2s_pipelines.server.connection import Connection, RequestQueue, Wait
from s2s_pipelines.server.protocols import LimitedHttp, LimitedWebSocket

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 21 * 2**20  # the Realtime API's 15 MiB of audio, as base64 in JSON
UVICORN_LIMITS: dict[str, Any] = {
    "ws": LimitedWebSocket,
    "ws_max_size": MAX_MESSAGE_BYTES,
    "ws_ping_interval": 5,
    "ws_ping_timeout": 20,
}
_ACCEPTS_PER_TURN, _DROPS_PER_TICK = 16, 128  # before the calls in progress get a turn
_KERNEL_UNSENT_BYTES = 128 * 1024  # by default it takes megabytes, which hides whether the client is reading
_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25  # conda's Python has no name for it


class LimitedServer(uvicorn.Server):
    """It accepts connections itself, because uvicorn sees one only after its TLS handshake.

    uvicorn's `limit_concurrency` would not do either: it refuses the newcomer, and keeps those that are idle.
    """

    def __init__(self, options: uvicorn.Config, max_connections: int) -> None:
        super().__init__(options)
        self.clock: Callable[[], float] = time.monotonic
        # Half of the open files are left for everything else, such as requests to the models' servers.
        self.max_connections = min(max_connections, _allow_open_files(2 * max_connections) // 2)
        self._open: set[Connection] = set()
        self._waiting: dict[Connection, tuple[Wait, float]] = {}  # with its deadline; the longest wait first
        self._requests = RequestQueue()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._listeners: list[socket.socket] = []

    @property
    def connection_count(self) -> int:
        return len(self._open)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listeners = sockets or []
        self._listen()

    async def on_tick(self, counter: int) -> bool:
        now = self.clock()
        overdue = [connection for connection, (_, deadline) in self._waiting.items() if deadline <= now]
        for connection in overdue[:_DROPS_PER_TICK]:
            self._drop(connection)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stop_listening()
        self._listeners = []
        await super().shutdown(sockets)
        for connection in list(self._open):
            self._drop(connection)

    def adopt(self, client: socket.socket) -> None:
        """Serve an accepted connection. At the cap, the one that has kept us waiting longest makes room."""
        if len(self._open) >= self.max_connections:
            if not self._waiting:
                client.close()
                return
            self._drop(next(iter(self._waiting)))
        with suppress(OSError):  # the client has already gone
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _KERNEL_UNSENT_BYTES)
        connection = Connection(client, self._requests, self._set_wait, self._forget)
        connection.set_protocol(LimitedHttp(self.config, self.server_state, self.lifespan.state))
        self._open.add(connection)
        self._set_wait(connection, Wait.SEND_HEADERS)
        handshake = asyncio.create_task(self._connect(client, connection))
        self._handshakes.add(handshake)  # the loop holds a task only weakly
        handshake.add_done_callback(self._handshakes.discard)

    async def _connect(self, client: socket.socket, connection: Connection) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: connection, client, ssl=self.config.ssl)
        except OSError:  # the TLS handshake failed
            self._forget(connection)

    def _listen(self) -> None:
        for listener in self._listeners:
            listener.listen(self.config.backlog)
            listener.setblocking(False)
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _stop_listening(self) -> None:
        for listener in self._listeners:
            asyncio.get_running_loop().remove_reader(listener)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                client, _address = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # such as too many open files, which trying again at once would not mend
                log.warning("Cannot accept connections: %s.", error.strerror)
                self._stop_listening()
                asyncio.get_running_loop().call_later(1, self._listen)
                return
            self.adopt(client)

    def _set_wait(self, connection: Connection, wait: Wait | None) -> None:
        if connection in self._waiting and self._waiting[connection][0] is wait:
            return  # the same wait goes on, with the same deadline
        self._waiting.pop(connection, None)
        if wait and connection in self._open:
            self._waiting[connection] = wait, self.clock() + wait.value

    def _drop(self, connection: Connection) -> None:
        self._forget(connection)
        connection.abort()

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._waiting.pop(connection, None)


def _allow_open_files(wanted: int) -> int:
    """Raise the process's limit, often 256 or 1,024, as far as is allowed. Returns how many it may open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed
