"""A server in a process of its own, so that a benchmark does not share its interpreter."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from s2s import S2SError
from s2s_pipelines.config import Config, as_yaml

_READY_SECONDS = 1800  # it may have models to download


@dataclass(frozen=True)
class ChildServer:
    address: str
    key: str
    pid: int


@contextmanager
def child_server(config: Config, *flags: str, quiet: bool = False) -> Iterator[ChildServer]:
    """`s2s serve` on a free loopback port, once it is ready. `quiet` hides the log line of each reply."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    key = secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="s2s-bench-") as scratch:
        file = Path(scratch, "config.yaml")
        file.write_text(as_yaml(config, secrets=True), encoding="utf-8")
        serve = ["serve", *flags, "--config", str(file), "--host", "127.0.0.1", "--port", str(port)]
        child = subprocess.Popen(
            [sys.executable, "-m", "s2s_pipelines", *serve],
            env={**os.environ, "S2S_API_KEY": key},
            stderr=subprocess.PIPE if quiet else None,
        )
        if child.stderr:
            threading.Thread(target=_forward_log, args=[child.stderr], daemon=True).start()
        try:
            _await_ready(child, f"http://127.0.0.1:{port}/ready")
            yield ChildServer(f"127.0.0.1:{port}", key, child.pid)
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.kill()


def _forward_log(lines: Iterable[bytes]) -> None:
    for line in lines:
        if b" outcome=" not in line:
            print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _await_ready(child: "subprocess.Popen[bytes]", url: str) -> None:
    deadline = time.monotonic() + _READY_SECONDS
    with httpx.Client(trust_env=False) as client:
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return
            time.sleep(0.1)
    raise S2SError("The server did not become ready.")
