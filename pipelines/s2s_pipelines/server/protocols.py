"""uvicorn's HTTP and WebSocket protocols, with the limits that they lack and a shortcut for audio."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from s2s.transports.api_errors import error_response
from s2s.transports.line import MAX_UNSENT_BYTES
from s2s_pipelines.server.body_limit import MAX_BODY_BYTES
from s2s_pipelines.server.connection import Connection, Wait

MAX_HEADER_BYTES = 64 * 1024  # with the request line. Other servers allow 8 to 32 KiB
MAX_HEADERS = 256
MAX_PIPELINED_REQUESTS = 16
MAX_SHORTCUT_BYTES = 32 * 1024  # half a second of audio


class LimitedHttp(HttpToolsProtocol):
    transport: Connection
    _header_bytes = 0  # since the parser last produced anything, so a chunked body's trailer counts too
    _refused = False

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return  # closing now would reset the connection, and the client might never read why
        self._header_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > MAX_PIPELINED_REQUESTS:
            self.transport.abort()
        elif self._header_bytes > MAX_HEADER_BYTES:
            self._refuse_headers()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) == MAX_HEADERS:
            self._refuse_headers()
            raise ValueError("too many headers")  # the only way to stop the parser
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self.transport.expect(Wait.SEND_BODY)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self.cycle and not self.cycle.response_complete:
            self.transport.expect(None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self.transport.expect(Wait.SEND_HEADERS)
        super().on_response_complete()

    def handle_websocket_upgrade(self) -> None:
        if self.url.partition(b"?")[0] != b"/v1/realtime":  # only calls, which are few, bring audio
            self.config = copy.copy(self.config)
            self.config.ws_max_size = MAX_BODY_BYTES
        self.transport.expect(None)
        super().handle_websocket_upgrade()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            super().send_400_response(msg)

    def _refuse_headers(self) -> None:
        if self._refused:
            return
        self._refused = True
        if self.cycle and not self.cycle.response_complete:  # another answer may be under way
            self.transport.abort()
            return
        message = f"A request may have at most {MAX_HEADERS} headers, in {MAX_HEADER_BYTES:,} bytes."
        response = error_response(431, "headers_too_large", message)
        headers = [b"%b: %b\r\n" % header for header in [*response.raw_headers, (b"connection", b"close")]]
        self.transport.write(b"".join([STATUS_LINE[431], *headers, b"\r\n", response.body]))


class LimitedWebSocket(WebSocketsSansIOProtocol):
    """It is also a call's `Shortcut`."""

    transport: Connection
    _take: Callable[[bytes], bool] | None = None

    def offer_messages_to(self, take: Callable[[bytes], bool]) -> None:
        self._take = take

    def send_now(self, message: str) -> bool:
        if self.conn.state is not State.OPEN or self.transport.output_is_stuck:
            return False
        self.conn.send_text(message.encode())
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True

    async def run_asgi(self) -> None:
        scope = cast(dict[str, Any], self.scope)
        scope["s2s.shortcut"] = self
        try:
            await super().run_asgi()
        finally:  # so that no reference cycle is left
            self._take = scope["s2s.shortcut"] = None

    def handle_text(self, event: Frame) -> None:
        may_offer = event.fin and self.queue.empty() and len(event.data) <= MAX_SHORTCUT_BYTES
        if not (may_offer and self._take and self._take(bytes(event.data))):
            super().handle_text(event)

    def handle_ping(self) -> None:
        super().handle_ping()
        if self.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:  # of pongs that the client never reads
            self.transport.abort()

    def on_task_complete(self, task: asyncio.Task[None]) -> None:
        self.transport.expect(Wait.READ)  # the closing frame
        super().on_task_complete(task)
