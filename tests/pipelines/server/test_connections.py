"""What one connection may hold: its headers, its time, and a place under the cap."""

import asyncio
import http.client
import json
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from s2s_pipelines.server import body_limit
from s2s_pipelines.server.connection import RequestQueue
from s2s_pipelines.server.models import Models
from s2s_pipelines.server.protocols import LimitedWebSocket
from s2s_pipelines.server.run import create_server, listen
from tests.clock import ManualClock
from tests.fakes import fake_config
from tests.pipelines.server.clients import PATIENCE, Server
from tests.waiting import wait_until

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\n"
UPGRADE = (
    b"GET /v1/realtime HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


class Rig(Server):
    """A server whose deadlines follow a manual clock."""

    def __init__(self, port, server):
        super().__init__(port)
        self.clock, self._server = ManualClock(), server
        server.clock = self.clock.now

    @property
    def connections(self):
        return self._server.connection_count

    def open(self, data=b""):
        client = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        client.sendall(data)
        return client


@contextmanager
def running(*overrides):
    models = Models(fake_config(*overrides))
    models.load()
    server, listener = create_server(models, None), listen("127.0.0.1", 0)
    rig = Rig(listener.getsockname()[1], server)
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield rig
    finally:
        server.should_exit = True
        models.close()


@pytest.fixture(scope="module")
def shared_rig():
    with running("server.max_connections=4") as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    wait_until(lambda: not shared_rig.connections)
    return shared_rig


def answer(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def wait_for_close(client):
    with suppress(ConnectionError):
        while client.recv(2**16):
            pass


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (b"Cookie: " + b"a" * 65_000 + b"\r\n", 200),
        (b"Cookie: " + b"a" * 70_000 + b"\r\n", 431),
        (b"Cookie: " + b"a" * 2**22 + b"\r\n", 431),
        (b"a: b\r\n" * 255, 200),
        (b"a: b\r\n" * 256, 431),
    ],
    ids=["65 KB", "70 KB", "4 MiB", "256 headers", "257 headers"],
)
def test_headers_are_limited_and_the_client_can_read_why(rig, headers, status):
    with rig.open(HEALTH + headers + b"\r\n") as client:
        got, body = answer(client)
    assert got == status
    assert status == 200 or "256 headers, in 65,536 bytes" in body["error"]["message"]


def test_the_limit_is_for_each_request_and_leaves_out_the_body(rig):
    body = json.dumps({"input": "Hi.", "speed": 99}).encode().ljust(100_000)
    headers = b"Cookie: %b\r\nContent-Length: %d\r\n\r\n" % (b"a" * 40_000, len(body))
    with rig.open() as client:
        for _ in range(2):
            client.sendall(POST + headers + body)
            assert answer(client)[1]["error"]["param"] == "speed"


@pytest.mark.parametrize(
    "data",
    [POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: " + b"a" * 70_000, (HEALTH + b"\r\n") * 100],
    ids=["an endless trailer", "100 requests at once"],
)
def test_a_connection_that_would_fill_the_memory_is_dropped(rig, data):
    with rig.open(data) as client:
        wait_for_close(client)


def test_headers_must_come_within_20_s_however_they_trickle_but_a_call_may_be_quiet(rig):
    with rig.open() as silent, rig.open(HEALTH) as slow, rig.dial() as caller:
        rig.clock.advance(19)
        with rig.open(HEALTH) as later:
            wait_until(lambda: rig.connections == 4)
            slow.sendall(b"a: b\r\n")
            rig.clock.advance(1)
            wait_for_close(silent)
            wait_for_close(slow)
            later.sendall(b"\r\n")
            assert answer(later)[0] == 200
            later.sendall(HEALTH)  # which stops uvicorn's own timer
            caller.update()
            rig.clock.advance(3600)
            wait_for_close(later)
        assert caller.update(instructions="Still here.")["instructions"] == "Still here."


@pytest.mark.parametrize("path", [b"/v1/audio/speech", b"/v1/realtime/calls"])
def test_a_body_that_does_not_arrive_gets_408(rig, monkeypatch, path):
    monkeypatch.setattr(body_limit, "BODY_SECONDS", 0.01)
    with rig.open(b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{" % path) as client:
        status, body = answer(client)
    assert (status, body["error"]["code"]) == (408, "request_timeout")


def test_a_body_earns_time_by_what_has_arrived(rig, monkeypatch):
    monkeypatch.setattr(body_limit, "BODY_SECONDS", -1)
    start, rest = b'{"input": "Hi.",'.ljust(3000), b'"speed": 99}'
    monkeypatch.setattr(body_limit, "MIN_BYTES_PER_SECOND", 10)
    with rig.open(POST + b"Content-Length: %d\r\n\r\n" % len(start + rest) + start) as client:
        rig.request("GET", "/health")  # by its answer, the server is waiting for the rest
        client.sendall(rest)
        assert answer(client)[1]["error"]["param"] == "speed"


@pytest.mark.parametrize(
    "data", [b"", HEALTH, POST + b"Content-Length: 9\r\n\r\n{"], ids=["nothing", "headers", "body"]
)
def test_idle_connections_make_room_for_callers_and_displace_no_call(rig, data):
    with ExitStack() as stack:
        first = stack.enter_context(rig.dial())
        idle = [stack.enter_context(rig.open(data)) for _ in range(12)]
        wait_for_close(idle[0])
        with rig.dial() as second:
            assert first.update() and second.update()
            assert rig.connections == 4


def test_with_every_connection_at_work_the_newcomer_is_closed(rig):
    with ExitStack() as stack:
        callers = [stack.enter_context(rig.dial()) for _ in range(4)]
        with rig.open() as newcomer:
            wait_for_close(newcomer)
        assert all(caller.update() for caller in callers)


def test_connections_that_never_begin_tls_are_counted_and_timed(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with running("server.https=true", "server.max_connections=2") as rig:
        trust = ssl.create_default_context(cafile=tmp_path / "s2s/https.pem")
        url = f"wss://127.0.0.1:{rig.port}/v1/realtime"

        async def call(oldest, newer):  # the threaded client now and then hangs in a handshake over TLS
            async with connect_async(url, ssl=trust, proxy=None) as caller:
                assert "session.created" in await asyncio.wait_for(caller.recv(), PATIENCE)
                wait_for_close(oldest)
                rig.clock.advance(20)
                wait_for_close(newer)
                assert rig.connections == 1

        with rig.open() as oldest, rig.open() as newer:
            asyncio.run(call(oldest, newer))


def test_a_client_that_stops_reading_loses_its_socket(rig):
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", rig.port))
        client.sendall(UPGRADE)
        assert b"101" in client.recv(100)
        update = json.dumps({"type": "session.update", "session": {"instructions": "a" * 32_000}}).encode()
        client.sendall((b"\x81\xfe" + len(update).to_bytes(2) + bytes(4) + update) * 20)  # each is echoed
        wait_until(lambda: rig.clock.advance(60) or not rig.connections)


def test_only_a_call_may_send_a_large_message(rig):
    url = f"ws://127.0.0.1:{rig.port}/v1/audio/speech/ws"
    with connect(url, subprotocols=["nari.speech.v1"], proxy=None) as client:
        client.recv(PATIENCE)
        client.socket.sendall(b"\x81\xff" + (2**20 + 1).to_bytes(8) + bytes(4))  # only the frame's header
        with pytest.raises(ConnectionClosed, match="1009"):
            client.recv(PATIENCE)


def test_eight_requests_are_parsed_in_each_turn_of_the_loop():
    async def parse_20():
        queue, parsed, counts = RequestQueue(), [], []
        for number in range(20):
            queue.run(partial(parsed.append, number))
        for _ in range(3):
            counts.append(len(parsed))
            await asyncio.sleep(0)
        return counts, parsed

    assert asyncio.run(parse_20()) == ([8, 16, 20], list(range(20)))


def test_a_flood_of_frames_is_parsed_in_small_pieces(rig, monkeypatch):
    sizes, parse = [], LimitedWebSocket.data_received
    monkeypatch.setattr(
        LimitedWebSocket, "data_received", lambda self, data: sizes.append(len(data)) or parse(self, data)
    )
    with rig.dial() as client:
        client.socket.socket.sendall((b"\x8a\x80" + bytes(4)) * 3000)  # empty pongs
        assert client.update()
    assert max(sizes) == 4096


def test_small_writes_are_not_held_back(rig):
    with rig.dial():
        (protocol,) = rig._server.server_state.connections
        assert protocol.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
