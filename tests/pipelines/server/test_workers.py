"""A server of several processes behaves as one."""

import asyncio
import os
import re
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from aiortc import RTCConfiguration, RTCPeerConnection

from s2s import S2SError
from s2s_pipelines import Assistant
from tests.fakes import fake_config, fake_overrides
from tests.pipelines.server.clients import PATIENCE, Server, announced_port, serving, settings, typed
from tests.waiting import wait_until

HANDLER = """
import os
from s2s import Handler, Prompt, Text

class SaysItsProcess(Handler[Prompt, Text]):
    def __init__(self):
        if os.environ.get("FAIL_IN_WORKERS") and os.getppid() != int(os.environ["FAIL_IN_WORKERS"]):
            raise MemoryError

    def process(self, items, job):
        for _ in items:
            yield Text(str(os.getpid()))
"""
PLACES = 20  # so many calls are all but sure to reach both processes


@contextmanager
def two_processes(folder, **options):
    (folder / "mine.py").write_text(HANDLER)
    overrides = fake_overrides(
        f"llm.type={folder}/mine.py:SaysItsProcess", "server.workers=2", f"server.max_calls={PLACES}"
    )
    with serving("--port=0", *settings(overrides), **options) as process:
        yield process


def process_of(client):
    client.send("conversation.item.create", item=typed("Who are you?"))
    client.send("response.create", response={"output_modalities": ["text"]})
    return int(client.until("response.output_text.done")[-1]["text"])


def metric(server, name):
    return float(re.search(rf"^{name} (\S+)$", server.request("GET", "/metrics").text, re.MULTILINE)[1])


def is_refused(server, code):
    with server.dial() as client:
        return client.first.get("error", {}).get("code") == code


async def offer_without_addresses():
    """It takes a place, and no packet is ever sent for it."""
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    peer.addTransceiver("audio")
    peer.createDataChannel("oai-events")
    offer = await peer.createOffer()
    await peer.close()
    return offer.sdp


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and " Z " not in status.read_text()


@pytest.mark.slow
def test_limits_metrics_hanging_up_and_draining_cover_every_process(tmp_path):
    with two_processes(tmp_path) as main, ExitStack() as stack:
        server = Server(announced_port(main))
        wait_until(lambda: metric(server, "process_max_fds") > os.sysconf("SC_OPEN_MAX"))  # both answer
        calls = {}
        for _ in range(PLACES):
            client = stack.enter_context(server.dial())
            calls.setdefault(process_of(client), []).append(client)
        (worker,) = calls.keys() - {main.pid}
        for _ in range(8):  # each of these may reach either process
            assert is_refused(server, "server_full")
            assert metric(server, "s2s_open_calls") == PLACES

        os.kill(worker, signal.SIGKILL)
        survivors = calls[main.pid]
        assert any("Worker 1 ended with status -9" in line for line in main.stderr)
        assert metric(server, "s2s_open_calls") == len(survivors)
        assert metric(server, "s2s_calls_total") == PLACES  # a counter never falls

        def reach_a_new_worker():
            with ExitStack() as attempt:
                client = attempt.enter_context(server.dial())
                if client.first["type"] != "error" and (pid := process_of(client)) != main.pid:
                    stack.push(attempt.pop_all())
                    found.extend([client, pid])
            return found

        found = []
        wait_until(reach_a_new_worker)
        in_worker, worker = found
        survivors[0].socket.close()
        wait_until(lambda: metric(server, "s2s_open_calls") == len(survivors))
        for _ in range(8):
            answer = server.request(
                "POST", "/v1/realtime/calls", content=asyncio.run(offer_without_addresses())
            )
            hang_up = f"{answer.headers['location']}/hangup"
            assert [server.request("POST", hang_up).status_code for _ in range(2)] == [200, 404]
        for client in survivors:
            client.socket.close()

        for pid in (worker, main.pid):  # as a service manager may
            os.kill(pid, signal.SIGTERM)
        wait_until(lambda: server.request("GET", "/ready").status_code == 503)
        assert all(is_refused(server, "server_stopping") for _ in range(8))
        assert process_of(in_worker) == worker  # the main process has no call of its own, and still waits
        stack.close()
        assert main.wait(PATIENCE) == 0
        assert not is_alive(worker)
        assert "Traceback" not in main.stderr.read()


@pytest.mark.slow
def test_a_worker_that_cannot_load_stops_the_server(tmp_path):
    with two_processes(tmp_path, env={"FAIL_IN_WORKERS": str(os.getpid())}) as main:
        assert main.wait(PATIENCE) == 1
        assert re.search("A worker process could not start: Cannot load llm.*MemoryError", main.stderr.read())


@pytest.mark.slow
def test_workers_end_with_a_main_process_that_is_killed(tmp_path):
    with two_processes(tmp_path) as main:
        announced_port(main)
        children = [path.read_text() for path in Path(f"/proc/{main.pid}/task").glob("*/children")]
        pids = " ".join(children).split()
        assert pids
        main.kill()
        wait_until(lambda: not any(map(is_alive, pids)))


def test_a_program_cannot_ask_for_workers():
    with Assistant(fake_config("server.workers=2")) as assistant, pytest.raises(S2SError, match="s2s serve"):
        assistant.serve()


@pytest.mark.slow
def test_every_process_serves_on_a_python_that_was_built_for_an_old_linux(tmp_path, monkeypatch):
    """conda's, for one, lacks these names."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, socket\nvars(os).pop('memfd_create', 0)\nvars(socket).pop('TCP_NOTSENT_LOWAT', 0)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with two_processes(tmp_path) as main, ExitStack() as stack:
        server = Server(announced_port(main))
        wait_until(lambda: metric(server, "process_max_fds") > os.sysconf("SC_OPEN_MAX"))  # both answer
        assert len({process_of(stack.enter_context(server.dial())) for _ in range(PLACES)}) == 2
