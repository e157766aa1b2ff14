"""A marked word is spoken, every credential is marked, and each stage and tool of a real server fails."""

import json
import re
import socket
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from websockets import ConnectionClosed

from tests.pipelines.server.clients import Server, serving
from tests.privacy import rig
from tests.privacy.rig import ERRORS, SECRET, WORD, back_end
from tests.transports.mqtt.conftest import broker, home  # noqa: F401
from tests.waiting import wait_until

pytestmark = pytest.mark.slow

INSERTS = ["before_vad", "after_stt", "before_llm", "after_llm", "after_tts"]
TOOLS = [f"{where}{how}" for where in ("", "stdio_", "http_") for how in ("crashes", "declines")]
KINDS = "server hub key password sig variable mqtt ice header query env argument"
CREDENTIALS = {kind: f"{SECRET}-{kind}" for kind in KINDS.split()}
BASIC = b64encode(f"me:{CREDENTIALS['password']}".encode()).decode()
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))


def marked_config(address, orders, mqtt_port, mcp_port):
    def remote(url, **options):
        return {"type": "openai", "model": "m", "base_url": url, "deadline": 30, **options}

    def failing(place):
        return {"type": "tests.privacy.rig:Failing", "place": place, "orders": str(orders), "deadline": 30}

    stdio = {"command": sys.executable, "args": [MCP_SERVER, "--token", CREDENTIALS["argument"]]}
    http = {"url": f"http://127.0.0.1:{mcp_port}/mcp?key={CREDENTIALS['query']}"}
    return {
        "extends": "cpu",
        "vad": failing("vad"),
        "turn": failing("turn"),
        "stt": remote(f"http://me:{CREDENTIALS['password']}@{address}/v1"),
        "llm": remote(f"http://{address}/v1", api_key=CREDENTIALS["key"], extra_body={"user": "${TENANT}"}),
        "tts": remote(f"http://{address}/v1?sig={CREDENTIALS['sig']}"),
        "insert": {place: failing(place) for place in INSERTS},
        "tools": {
            "functions": [f"{rig.__name__}:crashes", f"{rig.__name__}:declines"],
            "mcp": {
                "stdio": stdio | {"env": {"SHOP": CREDENTIALS["env"]}},
                "http": http | {"headers": {"X-Shop": CREDENTIALS["header"]}},
            },
        },
        "mqtt": {"port": mqtt_port, "username": "me", "password": CREDENTIALS["mqtt"]},
        "server": {"ice_servers": [{"urls": "turn:127.0.0.1", "credential": CREDENTIALS["ice"]}]},
    }


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def mcp_port():
    port = free_port()
    with subprocess.Popen([sys.executable, MCP_SERVER, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(port))
            yield port
        finally:
            server.kill()


def events_until(client, wanted):
    seen = [client.next()]
    while not wanted(seen[-1]):
        seen.append(client.next())
    return seen


@pytest.mark.parametrize("log_transcripts", [False, True])
def test_no_failure_lets_a_word_or_a_secret_out(home, mcp_port, tmp_path, log_transcripts):  # noqa: F811
    home.broker.start()
    home.listen()
    (orders := tmp_path / "orders").write_text("")
    environment = {"S2S_API_KEY": CREDENTIALS["server"] * 2, "HF_TOKEN": CREDENTIALS["hub"]}
    environment |= {"TENANT": CREDENTIALS["variable"]}
    environment |= {"ALL_MARKS": " ".join((CREDENTIALS | {"server": environment["S2S_API_KEY"]}).values())}
    key = {"Authorization": f"Bearer {environment['S2S_API_KEY']}"}
    server, callers_events, speech_errors = Server(free_port()), [], []

    def call(until):
        with server.dial("?events=s2s", additional_headers={"Authorization": f"Bearer {minted}"}) as client:
            with suppress(ConnectionClosed):  # a failed VAD ends the call, perhaps before all of it is sent
                client.speak(0.3)
            callers_events.extend(events_until(client, until))

    def fails(stage):
        return lambda event: f"{stage} failed: " in json.dumps(event)

    with ExitStack() as stack:
        backend, pool = stack.enter_context(back_end()), stack.enter_context(ThreadPoolExecutor())
        config = marked_config(backend.address, orders, home.broker.port, mcp_port)
        config["server"] |= {"port": server.port, "log_transcripts": log_transcripts}
        (tmp_path / "marked.yaml").write_text(json.dumps(config))
        process = stack.enter_context(
            serving(f"--config={tmp_path}/marked.yaml", "--verbose", env=environment)
        )
        logged = pool.submit(process.stderr.read)
        wait_until(lambda: home.on("s2s/status") == ["online"] or logged.done(), timeout=120)
        assert not logged.done(), logged.result()
        wait_until(lambda: server.request("GET", "/ready").status_code == 200)
        minted = server.request("POST", "/v1/realtime/client_secrets", headers=key).json()["value"]
        bystander = stack.enter_context(server.dial("?events=s2s", additional_headers=key))

        for stage, route in {"stt": "transcriptions", "llm": "chat", "tts": "speech"}.items():
            for status in (200, 422, 429, 500):
                backend.failing = route, status
                call(until=fails(stage))
                if stage == "tts":
                    answer = server.request("POST", "/v1/audio/speech", headers=key, json={"input": WORD})
                    speech_errors.append(answer.json()["error"])
        backend.failing = None, None
        for place in ["vad", "turn", *INSERTS]:
            for error in ERRORS:
                orders.write_text(f"{place} {error}")
                call(until=fails(place))
        orders.write_text("")
        for backend.tool in TOOLS:
            call(until=lambda event: event["type"] == "response.output_audio.delta")

        metrics = server.request("GET", "/metrics", headers=key).text
        bystander.send("session.update", session={})
        others_events = bystander.until("session.updated")
        process.terminate()
        bystander.socket.close()
        log = logged.result(60)

    topics = [(message.topic, message.payload) for message in home.messages]
    errors = [
        event.get("error") or event.get("response", {}).get("status_details") for event in callers_events
    ]
    results = [json.loads(body)["messages"][-1] for body in backend.bodies if b'"tool_call_id"' in body]
    assert WORD in str(callers_events) and "llm failed" in str(topics) and len(results) >= len(TOOLS)
    assert f's2s_tool_runs_total{{outcome="failed"}} {len(TOOLS)}' in metrics
    assert f"http://{backend.address}/v1/chat/completions answered 422" in log and "rig.py" in log
    assert not [each for each in [*callers_events, *speech_errors, *topics] if backend.address in str(each)]
    for place in (metrics, topics, others_events, errors, speech_errors):
        assert WORD not in str(place)
    assert (WORD in log) == log_transcripts, [line for line in log.splitlines() if WORD in line]
    for place in (log, metrics, topics, others_events, callers_events, speech_errors, results):
        assert not [line for line in str(place).splitlines() if re.search(f"{SECRET}|{BASIC}|{minted}", line)]
