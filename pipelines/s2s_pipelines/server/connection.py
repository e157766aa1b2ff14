"""One client's connection. It stands between the socket and uvicorn's protocol, and limits what passes."""

import asyncio
import math
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, cast

from s2s.transports.time_budget import TimeBudget

REQUESTS_PER_TURN = 8
PIECE_BYTES = 4096  # parsed at once: as WebSocket frames of the smallest size, they take a few milliseconds


class Wait(Enum):
    """What the server is waiting for the client to do. The value is how many seconds it may take."""

    SEND_HEADERS = 20.0  # the TLS handshake too
    SEND_BODY = math.inf  # `BodyLimit` times it, and can answer 408
    READ = 60.0


class RequestQueue:
    """Lets a few requests be parsed in each turn of the event loop.

    The loop runs all that is ready before any timer, so a thousand at once would hold up the calls' audio.
    """

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        self._run_in_this_turn = 0

    def run(self, parse: Callable[[], None]) -> None:
        """Now, unless it has to wait."""
        self._waiting.append(parse)
        self._run_some()

    def _run_some(self) -> None:
        while self._waiting and self._run_in_this_turn < REQUESTS_PER_TURN:
            if not self._run_in_this_turn:
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._run_in_this_turn += 1
            self._waiting.popleft()()

    def _next_turn(self) -> None:
        self._run_in_this_turn = 0
        self._run_some()


class Connection(asyncio.Protocol, asyncio.Transport):
    """A protocol to the event loop, and a transport to uvicorn."""

    def __init__(
        self,
        client: socket.socket,
        requests: RequestQueue,
        on_wait: Callable[["Connection", Wait | None], None],
        on_close: Callable[["Connection"], None],
    ) -> None:
        self._socket, self._requests = client, requests
        self._on_wait, self._on_close = on_wait, on_close
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._protocol = asyncio.Protocol()
        self._connected = False
        self._expected: Wait | None = Wait.SEND_HEADERS
        self.output_is_stuck = self._input_is_paused = False
        self._unparsed = bytearray()
        self._parse_is_scheduled = False
        self._budget = TimeBudget()

    def expect(self, wait: Wait | None) -> None:
        """None while it is the server's turn, or a call is in progress."""
        self._expected = wait
        self._report_wait()

    def _report_wait(self) -> None:
        if self._connected:
            stuck = self.output_is_stuck or self._transport.is_closing()  # a close waits for the output
            self._on_wait(self, Wait.READ if stuck else self._expected)

    # From the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._connected = cast(asyncio.Transport, transport), True
        self._protocol.connection_made(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._connected = False
        self._unparsed.clear()
        protocol, self._protocol = self._protocol, asyncio.Protocol()  # so that no reference cycle is left
        self._on_close(self)
        protocol.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._unparsed += data
        if not self._parse_is_scheduled:
            self._parse_in_turn()
        if self._unparsed and not self.is_closing():
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self.close()

    def pause_writing(self) -> None:
        self.output_is_stuck = True
        self._report_wait()
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self.output_is_stuck = False
        self._report_wait()
        self._protocol.resume_writing()

    def _parse_in_turn(self) -> None:
        if self._expected is None:  # a call's audio waits for no request
            self._parse()
        else:
            self._parse_is_scheduled = True
            self._requests.run(self._parse)

    def _schedule_parse(self, seconds: float) -> None:
        self._parse_is_scheduled = True
        self._loop.call_later(seconds, self._parse_in_turn)

    def _parse(self) -> None:
        """uvicorn would parse all that has arrived at once, which can take half a second."""
        self._parse_is_scheduled = False
        self._budget.start()
        while self._can_parse() and not self._parse_is_scheduled:
            piece = bytes(self._unparsed[:PIECE_BYTES])
            del self._unparsed[:PIECE_BYTES]
            self._protocol.data_received(piece)
            if (seconds := self._budget.pause()) is not None:
                self._schedule_parse(seconds)
        if not self._unparsed and not self.is_closing():
            self._transport.resume_reading()

    def _can_parse(self) -> bool:
        return bool(self._unparsed) and not self._input_is_paused and not self.is_closing()

    # From uvicorn

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self.is_closing():
            self._transport.write(data)

    def pause_reading(self) -> None:
        self._input_is_paused = True

    def resume_reading(self) -> None:
        self._input_is_paused = False
        if self._unparsed and not self._parse_is_scheduled:
            self._schedule_parse(0)

    def is_closing(self) -> bool:
        return not self._connected or self._transport.is_closing()

    def close(self) -> None:
        if not self.is_closing():
            self._transport.close()
            self._report_wait()

    def abort(self) -> None:
        if self._connected:
            self._transport.abort()
        else:  # in its TLS handshake, it has no transport yet
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
