"""Two replicas under `serve run`. test_cluster.py runs this where there is only loopback."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets import ConnectionClosed, InvalidStatus

from s2s_pipelines.config import as_yaml
from tests.fakes import fake_config
from tests.pipelines.server.clients import Server, of_type, typed
from tests.pipelines.server.test_webrtc import CALLS, calling
from tests.transports.phone.twilio_stand_in import Twilio, incoming_call
from tests.waiting import wait_until

SECRET = "a-key-that-is-long-enough"
KEY = {"Authorization": f"Bearer {SECRET}"}
MAX_CALLS = 6  # more than the five that Ray allows by default
LINGER = 0.5  # Ray counts a request for a moment after its end
SERVE = Path(sys.executable).with_name("serve")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if up(name)] == ["lo"]
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks for cloud metadata
    stages = [
        "llm.type=tests.pipelines.server.stages:ProcessLLM",
        "tts.chars_per_second=400",
        "tts.delay_ms=0",
    ]
    limits = [f"server.max_calls={MAX_CALLS}", "server.drain_seconds=120"]
    (home / "s2s.yaml").write_text(as_yaml(fake_config(*stages, *limits, *Twilio.CONFIG), secrets=True))
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return os.environ | quiet | {"HOME": str(home), "S2S_API_KEY": SECRET, "PYTHONPATH": str(Path.cwd())}


@pytest.fixture(scope="module")
def launched(environment):
    command = [SERVE, "run", "s2s_pipelines.cluster:app", "config=~/s2s.yaml", "replicas=2"]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def up(interface):
    return "UP" in subprocess.check_output(["ip", "-brief", "link", "show", interface], text=True)


@pytest.fixture
def cluster(launched):
    def idle():
        assert launched.poll() is None
        with suppress(httpx.HTTPError):
            return list(open_calls(server).values()) == [0, 0]

    server = Server(8000)
    wait_until(idle, 150, pause=0.5)
    time.sleep(LINGER)
    return server


def open_calls(server):
    report = server.request("GET", "/metrics", headers=KEY).raise_for_status().text
    (family,) = (it for it in text_string_to_metric_families(report) if it.name == "s2s_open_calls")
    return {sample.labels["replica"]: sample.value for sample in family.samples}


def process_of(client):
    client.send("conversation.item.create", item=typed("Where are you?"))
    client.send("response.create")
    (done,) = of_type(client.until("response.done"), "response.output_audio_transcript.done")
    return int(done["transcript"])


def dial(stack, server, count, headers=KEY):
    return [stack.enter_context(server.dial(additional_headers=headers)) for _ in range(count)]


def test_calls_spread_evenly_and_stay_put_until_all_is_full(cluster):
    with ExitStack() as stack:
        clients = dial(stack, cluster, 2 * MAX_CALLS)
        processes = [process_of(client) for client in clients]
        assert list(Counter(processes).values()) == [MAX_CALLS, MAX_CALLS]
        assert [process_of(client) for client in clients] == processes
        assert dial(stack, cluster, 1)[0].first["error"]["code"] == "server_full"


def test_the_replicas_and_the_proxy_keep_the_priority_of_the_command(cluster):
    priorities = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # the process has just ended
            if file.read_bytes().startswith((b"ray::ServeReplica", b"ray::ProxyActor")):
                priorities.append(os.getpriority(os.PRIO_PROCESS, int(file.parent.name)))
    assert priorities == [os.nice(0)] * 3


def test_a_ticket_from_twilios_webhook_opens_one_call_on_any_replica(cluster):
    twilio = Twilio(cluster)
    twiml = twilio.ring(form := incoming_call())
    with twilio.stream(form, twiml) as first:
        first.press("1#")
        assert first.is_answered()
        with twilio.stream(form, twiml) as second:  # it goes to the replica with fewer calls
            second.press("1#")
            assert not second.is_answered()


def test_a_spoken_turn_and_speech_pass_the_proxy_and_only_with_the_key(cluster):
    with cluster.dial(additional_headers=KEY) as client:
        client.speak()
        assert of_type(client.until("response.done"), "response.output_audio.delta")
    speech = {"model": "tts-1", "voice": "alloy", "input": "Hello there.", "response_format": "wav"}
    assert cluster.request("POST", "/v1/audio/speech", json=speech, headers=KEY).content[:4] == b"RIFF"
    assert cluster.request("POST", "/v1/audio/speech", json=speech).status_code == 401
    assert cluster.request("GET", "/ready").status_code == 200
    assert "<title>" in cluster.request("GET", "/").text
    with pytest.raises(InvalidStatus, match="401"), cluster.dial():
        pass


def test_one_client_secret_opens_calls_on_both(cluster):
    asked = {"session": {"instructions": "Be brief."}}
    secret = cluster.request("POST", "/v1/realtime/client_secrets", json=asked, headers=KEY).json()["value"]
    with ExitStack() as stack:
        clients = dial(stack, cluster, 4, {"Authorization": f"Bearer {secret}"})
        assert len({process_of(client) for client in clients}) == 2
        assert [client.first["session"]["instructions"] for client in clients] == ["Be brief."] * 4


def test_a_webrtc_call_counts_for_routing_and_the_other_replica_can_hang_it_up(cluster):
    async def offer(caller):
        headers = KEY | {"Content-Type": "application/sdp"}
        response = cluster.request("POST", CALLS, content=await caller.offer(), headers=headers)
        await caller.accept(response)
        return response.headers["Location"] + "/hangup"

    async def talk():
        async with calling() as caller:
            hang_up = await offer(caller)
            for _ in range(4):  # as the hang-up will, each goes to the replica that has no call
                with cluster.dial(additional_headers=KEY):
                    assert list(open_calls(cluster).values()) == [1, 1]
                while sum(open_calls(cluster).values()) > 1:
                    await asyncio.sleep(0.05)
                await asyncio.sleep(LINGER)
            assert cluster.request("POST", hang_up, headers=KEY).status_code == 200
            while any(open_calls(cluster).values()):
                await asyncio.sleep(0.05)
            assert cluster.request("POST", hang_up, headers=KEY).status_code == 404

    asyncio.run(talk())


def test_killing_a_replica_ends_only_its_calls_and_it_is_replaced(cluster):
    with ExitStack() as stack:
        processes = {client: process_of(client) for client in dial(stack, cluster, 4)}
        victim, survivor = set(processes.values())
        os.kill(victim, signal.SIGKILL)
        assert victim not in [process_of(client) for client in dial(stack, cluster, 2)]
        for client, process in processes.items():
            if process == survivor:
                assert process_of(client) == survivor
            else:
                with pytest.raises(ConnectionClosed):
                    process_of(client)
        wait_until(lambda: len(open_calls(cluster)) == 2, 120, pause=0.5)

        def newcomer():
            with cluster.dial(additional_headers=KEY) as client:
                return process_of(client) not in (victim, survivor)

        wait_until(newcomer)


def test_removing_the_application_waits_for_the_calls_in_progress(cluster, environment):
    with ExitStack() as stack:
        (client,) = dial(stack, cluster, 1)
        process = process_of(client)
        with cluster.dial(additional_headers=KEY) as other:
            idle = process_of(other)
        remove = "import ray.serve; ray.init('auto'); ray.serve.delete('default', _blocking=False)"
        subprocess.run([sys.executable, "-c", remove], env=environment, check=True)
        wait_until(lambda: not Path(f"/proc/{idle}").exists(), 60)
        assert process_of(client) == process
    wait_until(lambda: not Path(f"/proc/{process}").exists(), 60)
