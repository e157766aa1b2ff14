"""A few child processes that encode for the event loop.

A second of mp3 costs about 5 ms, too much for the loop itself. Threads would not do either: PyAV takes the
interpreter lock several times for each 24 ms of audio, and leaves cyclic garbage, whose collection stalls
every stream.
"""

import asyncio
import gc
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress
from typing import Any

from s2s.errors import Failure
from s2s.messages import Audio
from s2s.transports.speech.encoding import Encoded, Encoder, Format

MAX_PROCESSES = 4
_LENGTH_BYTES = 4  # before each reply


class EncoderPool:
    """Used from one event loop. The processes start when first needed, and end with the loop."""

    def __init__(self) -> None:
        self._size = min(MAX_PROCESSES, max(1, (os.cpu_count() or 1) // 2))
        self._children: list[_Child] = []
        self._numbers = itertools.count()

    def open(self, format: Format, speed: float) -> "RemoteEncoder":
        self._children = [child for child in self._children if child.alive]
        while len(self._children) < self._size:
            self._children.append(_Child())
        child = min(self._children, key=lambda child: child.encoders)
        return RemoteEncoder(child, next(self._numbers), format, speed)


class RemoteEncoder:
    """An `Encoder` in a child process. `close` it once, finished or not; it gives nothing after that."""

    def __init__(self, child: "_Child", number: int, format: Format, speed: float) -> None:
        self._child, self._number = child, number
        self._closed = False
        child.encoders += 1
        child.send("open", number, (format, speed))  # now, while the TTS makes its first audio

    async def encode(self, audio: Audio) -> Encoded:
        return await self._ask("encode", audio)

    async def finish(self) -> Encoded:
        return await self._ask("finish")

    def close(self) -> None:
        self._closed = True
        self._child.encoders -= 1
        self._child.send("close", self._number)

    async def _ask(self, command: str, audio: Audio | None = None) -> Encoded:
        return Encoded(b"", 0) if self._closed else await self._child.ask(command, self._number, audio)


class _Child:
    """Commands and replies are pickles on a socket pair. The replies come in the order of the commands."""

    def __init__(self) -> None:
        self.encoders = 0
        self._waiting: deque[asyncio.Future[Encoded]] = deque()
        self._unsent: list[bytes] = []  # commands sent before the stream was open
        self._writer: asyncio.StreamWriter | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent
            )
        self._receiving = asyncio.create_task(self._receive(ours))

    @property
    def alive(self) -> bool:
        return not self._receiving.done()

    def send(self, command: str, number: int, argument: Any = None) -> None:
        message = pickle.dumps((command, number, argument))
        if self._writer is None:
            self._unsent.append(message)
        elif not self._writer.is_closing():
            self._writer.write(message)

    async def ask(self, command: str, number: int, argument: Any = None) -> Encoded:
        if not self.alive:
            raise _stopped()
        self._waiting.append(reply := asyncio.get_running_loop().create_future())
        self.send(command, number, argument)
        return await reply

    async def _receive(self, connection: socket.socket) -> None:
        try:
            with suppress(EOFError, OSError):
                reader, self._writer = await asyncio.open_connection(sock=connection, limit=1 << 20)
                self._writer.writelines(self._unsent)
                self._unsent.clear()
                while True:
                    length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                    encoded = pickle.loads(await reader.readexactly(length))
                    if not (reply := self._waiting.popleft()).cancelled():
                        reply.set_result(encoded)
        finally:
            (self._writer or connection).close()
            self.process.kill()
            self.process.wait()
            for reply in self._waiting:
                if not reply.cancelled():
                    reply.set_exception(_stopped())


def _stopped() -> Failure:
    return Failure("its audio encoder stopped")


def serve() -> None:
    """The child. Any fault ends it, with a traceback, and the next request starts another."""
    import av  # noqa: F401

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a draining server still needs it
    gc.freeze()  # so that a collection looks only at the open encoders
    encoders: dict[int, Encoder] = {}
    connection = socket.socket(fileno=0)
    commands = connection.makefile("rb")
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            command, number, argument = pickle.load(commands)
            if command == "open":
                encoders[number] = Encoder(*argument)
            elif command == "close":
                del encoders[number]
                gc.collect()  # PyAV leaves 100 KB in cycles
            else:
                encoder = encoders[number]
                reply = pickle.dumps(encoder.encode(argument) if command == "encode" else encoder.finish())
                connection.sendall(len(reply).to_bytes(_LENGTH_BYTES) + reply)
