"""Where the loop runs: on a thread, or in a child process that shares neither the GIL nor its faults."""

import contextlib
import fcntl
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO, Any

from .loop import serve
from .messages import EngineError, Message

log = logging.getLogger(__name__)


class Host(ABC):
    @abstractmethod
    def send(self, command: Message) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _read(self) -> Any: ...

    def receive(self) -> Any:
        """`Loaded`, or a list of outputs. Raises EngineError once the loop has ended."""
        while isinstance(message := self._read(), logging.LogRecord):
            if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                logger.handle(message)
        if isinstance(message, EngineError):
            raise message
        return message


class ThreadHost(Host):
    def __init__(self) -> None:
        self._inbox: SimpleQueue[Message | None] = SimpleQueue()
        self._outbox: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._inbox, self._outbox.put), name="s2s-engine", daemon=True
        )
        self._thread.start()

    def send(self, command: Message) -> None:
        self._inbox.put(command)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join(10)  # Python aborts if it exits while a thread is inside torch

    def _read(self) -> Any:
        return self._outbox.get()


class ProcessHost(Host):
    """Pickles go over the child's standard streams. Unlike multiprocessing, this never imports `__main__`."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import child; child()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert self.process.stdin and self.process.stdout
        self._commands, self._outputs = self.process.stdin, self.process.stdout

    def send(self, command: Message) -> None:
        with contextlib.suppress(OSError, ValueError):  # the reader reports a dead child
            _write(self._commands, command)

    def close(self) -> None:
        self.process.kill()  # it keeps nothing worth saving
        self.process.wait()
        for pipe in (self._commands, self._outputs):
            with contextlib.suppress(OSError):
                pipe.close()

    def _read(self) -> Any:
        try:
            return pickle.load(self._outputs)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return EngineError(f"its process ended with status {self.process.wait()}")


def child() -> None:
    from logging.handlers import QueueHandler
    from types import SimpleNamespace

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    outputs = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the pickles
    with contextlib.suppress(AttributeError, OSError):  # on Linux, room for 10 s of audio each way, not 0.7
        for pipe in (sys.stdin, outputs):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    inbox: SimpleQueue[Message | None] = SimpleQueue()
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock:
            _write(outputs, message)

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the parent has gone, so the card must be freed

    ours = logging.getLogger(__package__)
    ours.setLevel(logging.DEBUG)
    ours.addHandler(QueueHandler(SimpleNamespace(put_nowait=send)))
    threading.Thread(target=listen, daemon=True).start()
    _serve(inbox, send)
    os._exit(1)


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _serve(inbox: SimpleQueue[Message | None], send: Callable[[Any], object]) -> None:
    try:
        serve(inbox, send)
        send(EngineError("it was closed"))
    except Exception as error:
        log.debug("The engine's loop failed", exc_info=True)
        send(EngineError(str(error) or type(error).__name__))
