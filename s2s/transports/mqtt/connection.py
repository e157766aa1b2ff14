"""A connection to a broker that reconnects by itself. It has its own thread, so no call waits for it."""

import asyncio
import logging
import random
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import aiomqtt

from s2s.errors import S2SError
from s2s.jobs.event_loop import BackgroundLoop

log = logging.getLogger(__name__)

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 15.0  # the wait doubles after each failure
_KEEPALIVE_SECONDS = 20
_ANSWER_TIMEOUT = 5.0  # seconds
_CLOSE_TIMEOUT = 0.5  # seconds
_MAX_QUEUED = 1000  # messages, each way

# The libraries log each failure again, in their own words.
_library_log = log.getChild("library")
_library_log.setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Connection:
    """`start`, `soon`, `deliver` and `close` are for any thread. The rest runs on the connection's own."""

    def __init__(
        self,
        broker: Broker,
        status_topic: str,
        topics: Sequence[str],
        on_message: Callable[[str, bytes, bool], None],
    ) -> None:
        """`on_message` gets the topic, the payload, and whether it is an old one that the broker retained."""
        self._broker = broker
        self._status_topic = status_topic
        self._topics = topics
        self._on_message = on_message
        self._name = f"s2s-{secrets.token_hex(6)}"  # reused, so reconnecting ends a stale session
        self._client: aiomqtt.Client | None = None  # while connected
        self._retained: dict[str, str] = {}
        self._outbox: asyncio.Queue[tuple[str, str, bool]] = asyncio.Queue()
        self._loop = BackgroundLoop("s2s-mqtt")
        self._started = False
        self._closing = asyncio.Event()

    def start(self) -> None:
        self._started = True
        self._loop.submit(self._run())

    def soon(self, callback: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon(callback, *arguments)

    def deliver(self, topic: str, payload: str, retain: bool) -> None:
        """Wait for the broker to confirm it. It is never queued: a command must not run hours later."""
        if (client := self._client) is None:
            raise S2SError("the MQTT broker cannot be reached, so nothing was sent.")
        sending = client.publish(topic, _encode(payload), qos=1, retain=retain)
        try:
            self._loop.submit(sending).result(2 * _ANSWER_TIMEOUT)
        except (aiomqtt.MqttError, TimeoutError):
            raise S2SError("the MQTT broker did not confirm it. It may or may not have worked.") from None

    def close(self) -> None:
        if self._started:
            self.soon(self._closing.set)  # `_run` says goodbye to the broker, and then stops the loop
        else:
            self._loop.stop()
        self._loop.join(_CLOSE_TIMEOUT)

    def publish(self, topic: str, payload: str, retain: bool = False) -> None:
        """The message is dropped if the broker is disconnected, or far behind and it is not retained."""
        if self._client and (retain or self._outbox.qsize() < _MAX_QUEUED):
            self._outbox.put_nowait((topic, payload, retain))

    def retain(self, topic: str, payload: str) -> None:
        """Publish a change, and again at every connection: a broker may restart with nothing."""
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self.publish(topic, payload, retain=True)

    def republish(self) -> None:
        for topic, payload in [*self._retained.items(), (self._status_topic, "online")]:
            self.publish(topic, payload, retain=True)

    async def _run(self) -> None:
        task = asyncio.create_task(self._stay_connected())
        await self._closing.wait()
        await _stop([task], _CLOSE_TIMEOUT)
        self._loop.stop()

    async def _stay_connected(self) -> None:
        wait, last_error = _MIN_RETRY_SECONDS, ""
        while True:
            began = time.monotonic()
            try:
                async with self._new_client() as client:
                    log.info("Connected to the MQTT broker at %s.", self._broker)
                    last_error = ""
                    await self._serve(client)
            except Exception as error:
                if last_error != str(error):  # log it once, not at every attempt
                    last_error = str(error)
                    log.warning("MQTT broker %s: %s. Talk goes on while it retries.", self._broker, error)
            if time.monotonic() - began > 2 * _MAX_RETRY_SECONDS:
                wait = _MIN_RETRY_SECONDS
            await asyncio.sleep(wait * random.uniform(0.75, 1))
            wait = min(2 * wait, _MAX_RETRY_SECONDS)

    def _new_client(self) -> aiomqtt.Client:
        broker = self._broker
        return aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            identifier=self._name,
            will=aiomqtt.Will(self._status_topic, "offline", qos=1, retain=True),
            keepalive=_KEEPALIVE_SECONDS,
            timeout=_ANSWER_TIMEOUT,
            max_queued_incoming_messages=_MAX_QUEUED,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_library_log,
        )

    async def _serve(self, client: aiomqtt.Client) -> None:
        await client.subscribe([(topic, 1) for topic in self._topics])
        # By the end of a second round trip the retained messages have come. They may change what we publish.
        await client.subscribe(self._status_topic, 1)
        self._client, self._outbox = client, asyncio.Queue()
        tasks = [asyncio.create_task(work(client)) for work in (self._send, self._receive)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._client = None
            await _stop(tasks, 0.02)
            with suppress(aiomqtt.MqttError):  # the last will is sent only if the connection breaks
                await client.publish(
                    self._status_topic, "offline", qos=1, retain=True, timeout=_CLOSE_TIMEOUT
                )

    async def _send(self, client: aiomqtt.Client) -> None:
        while True:
            topic, payload, retain = await self._outbox.get()
            await client.publish(topic, _encode(payload), retain=retain)

    async def _receive(self, client: aiomqtt.Client) -> None:
        for _ in range(len(client.messages)):
            self._handle(await anext(client.messages))
        self.republish()
        async for message in client.messages:
            self._handle(message)

    def _handle(self, message: aiomqtt.Message) -> None:
        topic = message.topic.value
        if topic != self._status_topic:
            self._on_message(topic, message.payload, message.retain)
        elif message.payload == b"offline" and not message.retain:  # an earlier process's last will
            self.publish(topic, "online", retain=True)


async def _stop(tasks: list[asyncio.Task[None]], again_after: float) -> None:
    """Python 3.11's `wait_for` loses a cancel that comes together with its result."""
    while [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=again_after)
    await asyncio.gather(*tasks, return_exceptions=True)


def _encode(payload: str) -> bytes:
    return payload.encode(errors="replace")
