"""The server's life: claim the port, answer while the models load, and drain or stop on a signal."""

import asyncio
import errno
import ipaddress
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from types import FrameType

import uvicorn

from s2s import S2SError
from s2s_pipelines.config import Config, extras
from s2s_pipelines.config.phone import TWILIO_PATH
from s2s_pipelines.loading.assistant import BaseAssistant
from s2s_pipelines.server import memory
from s2s_pipelines.server.access import require_strong_key
from s2s_pipelines.server.app import ONLY_TWILIO, create_app, serves_only_twilio
from s2s_pipelines.server.listener import UVICORN_LIMITS, LimitedServer
from s2s_pipelines.server.models import Models

log = logging.getLogger(__name__)


def run(
    config: Config,
    *,
    tts_only: bool = False,
    stt_only: bool = False,
    assistant: BaseAssistant | None = None,
    on_interrupt: Callable[[], object] = lambda: None,
) -> None:
    """Serve until a signal comes or the assistant is closed. A failure to load is raised."""
    if _in_event_loop():
        raise S2SError(
            "serve() blocks, so it cannot run inside an event loop. "
            "Use `await asyncio.to_thread(assistant.serve)`."
        )
    if assistant and assistant.closed:
        raise S2SError("This assistant is closed.")
    if (config.server.workers or 1) > 1 and (assistant or tts_only or stt_only or config.mqtt):
        raise S2SError(
            "server.workers works only with `s2s serve`, and without --stt-only, --tts-only or mqtt."
        )
    if config.wyoming:
        extras.require("wyoming")
    if config.phone.sip:
        extras.require("sip")
    memory.use_one_heap()
    key = api_key()
    models = Models(config, tts_only, assistant, stt_only=stt_only)
    failures: list[BaseException] = []
    with listen(config.server.host, config.server.port, key, config.server.allow_unauthenticated) as port:
        server = create_server(models, key)
        server.on_interrupt = on_interrupt
        if config.wyoming:
            from s2s_pipelines.server.wyoming import WyomingPort

            server.other_ports.append(WyomingPort(config.wyoming, models).serving())
        if config.phone.sip and models.has_llm:
            from s2s_pipelines.server.sip import open_sip

            server.other_ports.append(open_sip(config.phone.sip, models).serving())
        urls = _urls(port, server.config.is_ssl)
        _write_url_file(urls[0])

        def load() -> None:
            try:
                models.load(None if assistant else port)
            except BaseException as error:
                failures.append(error)
                server.should_exit = True
            else:
                models.collector.take_over()
                while not server.started:  # quick models can be ready before the port and the signals are
                    time.sleep(0.01)
                log.info("Ready. %s", _directions(models, urls, key))

        # A daemon, so that Ctrl-C need not wait for a download.
        threading.Thread(target=load, name="s2s-load", daemon=True).start()
        try:
            server.run([port])
        except KeyboardInterrupt:  # before uvicorn had taken the signal over
            on_interrupt()
            raise
        finally:
            if assistant is None:  # or else its maker closes it
                models.close()
    if failures:
        raise failures[0]


def _directions(models: Models, urls: list[str], key: str | None) -> str:
    if serves_only_twilio(models, key):
        return f"Twilio's webhook is at {urls[0]}{TWILIO_PATH}. {ONLY_TWILIO}"
    offers = [
        (models.has_llm, "Talk at", ""),
        (bool(models.twilio), "Twilio's webhook is at", TWILIO_PATH),
        (models.stt_only, "Transcription is at", "/v1/audio/transcriptions"),
        (models.tts_only, "Speech is at", "/v1/audio/speech"),
    ]
    return "; ".join(f"{what} {' or '.join(url + path for url in urls)}" for on, what, path in offers if on)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _write_url_file(url: str) -> None:
    """For a health check, which cannot know the port and scheme that the flags and the config come to."""
    if path := os.environ.get("S2S_URL_FILE"):
        try:
            Path(path).write_text(f"{url}\n")
        except OSError as error:
            raise S2SError(f"S2S_URL_FILE: cannot write {path}: {error.strerror}.") from None


class DrainingServer(LimitedServer):
    """SIGTERM lets the work in progress finish, up to a limit. Ctrl-C or a second SIGTERM stops at once."""

    def __init__(self, options: uvicorn.Config, models: Models) -> None:
        super().__init__(options, models.config.server.max_connections)
        self.on_interrupt: Callable[[], object] = lambda: None
        self.obeys_signals = True  # a worker follows the main process instead
        self.other_ports: list[AbstractAsyncContextManager[None]] = []  # served for as long as HTTP is
        self._serving = AsyncExitStack()
        self._models = models
        self._answering: asyncio.Task[None] | None = None
        self._give_up: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        for port in self.other_ports:
            await self._serving.enter_async_context(port)
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.obeys_signals:
            return
        if sig == signal.SIGINT:
            self.on_interrupt()
        self.should_exit |= sig != signal.SIGTERM or self._models.calls.draining
        self._models.calls.drain()

    async def on_tick(self, counter: int) -> bool:
        self._models.calls.publish_counts()
        if (peers := self._models.peers) and not self._answering:
            self._answering = asyncio.create_task(peers.answer_with(self._models.answer_peer))
        if self._models.assistant and self._models.assistant.closed:
            self.should_exit = True
            self._models.calls.drain()
        if self.obeys_signals and self._models.calls.draining and not self.should_exit:
            busy, limit = self._models.busy, self._models.config.server.drain_seconds
            if busy and self._give_up is None:
                log.info("Stopping in at most %g s. Calls and requests still in progress: %d", limit, busy)
                self._give_up = time.monotonic() + limit
            self.should_exit |= not busy or time.monotonic() >= (self._give_up or 0)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._models.calls:
            self._models.calls.hang_up_all()
            await asyncio.sleep(0.05)  # for that to be written
        await self._serving.aclose()
        await super().shutdown(sockets)


def _not_of_stopping(record: logging.LogRecord) -> bool:
    """uvicorn cancels what outlasts a shutdown, and then reports each one as a crash."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not cancelled and "timeout graceful shutdown" not in str(record.msg)


def create_server(models: Models, key: str | None) -> DrainingServer:
    server, certificate, private_key = models.config.server, None, None
    if server.https or server.certificate:
        from s2s_pipelines.server.https import certificate_files

        certificate, private_key = certificate_files(server)
    logging.getLogger("uvicorn.error").addFilter(_not_of_stopping)
    # uvicorn's debug log prints headers and frames, which hold the key and what people say.
    options = uvicorn.Config(
        create_app(models, key),
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        ssl_certfile=certificate,
        ssl_keyfile=private_key,
        ws_per_message_deflate=False,  # audio hardly shrinks, and it costs time
        timeout_graceful_shutdown=1,
        **UVICORN_LIMITS,
    )
    return DrainingServer(options, models)


def listen(
    host: str, port: int, key: str | None = None, allow_unauthenticated: bool = False
) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = min(found)  # IPv4 first
        if not ipaddress.ip_address(address[0]).is_loopback:
            exposure = f"Listening on {host} lets other machines use this server."
            require_strong_key(key, allow_unauthenticated, exposure)
        return socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise S2SError(
                f"Port {port} is in use. Stop what uses it, or choose another with --port."
            ) from None
        raise S2SError(f"Cannot listen on {host}, port {port}: {error}") from None


def api_key() -> str | None:
    key = os.environ.get("S2S_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise S2SError("S2S_API_KEY travels in an HTTP header, so it may hold only printable ASCII.")
    return key or None


def _urls(listener: socket.socket, secure: bool) -> list[str]:
    bound, port = listener.getsockname()[:2]
    hosts = [{"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)]
    if secure and bound == "0.0.0.0":
        from s2s_pipelines.server.https import lan_addresses

        hosts += lan_addresses()
    scheme = "https" if secure else "http"
    return [f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}" for host in hosts]
