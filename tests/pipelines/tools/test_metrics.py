import logging
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.pipelines.server.clients import typed
from tests.pipelines.server.conftest import BRIEF, running
from tests.pipelines.tools import rig
from tests.waiting import wait_until

WORDS = "My PIN is 1234.\n\x1b[2J"


def flaky() -> None:
    """Fail."""
    raise ValueError(WORDS)


def scrape(server):
    families = text_string_to_metric_families(server.request("GET", "/metrics").text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def turn_lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "s2s_pipelines.server.metrics"]


def test_calls_turns_delays_and_refusals_are_counted(caplog):
    caplog.set_level(logging.INFO)
    with running(*BRIEF, "stt.delay_ms=120", "server.max_calls=1") as server:
        with server.dial() as client:
            client.speak()
            client.until("response.done")
            assert not server.has_room()
            assert scrape(server)["s2s_open_calls"] == 1
        for body in ({"input": "Hello."}, {}):
            server.request("POST", "/v1/audio/speech", json={**body, "response_format": "pcm"})
        wait_until(lambda: not scrape(server)["s2s_open_calls"])
        figures = scrape(server)
    ones = ["calls_total", "turns_total committed", "replies_total completed", "speech_delay_seconds_count"]
    ones += [f"delay_seconds_count {stage}" for stage in ("vad", "stt", "llm", "tts", "wait", "total")]
    ones += [
        f"requests_total {end}"
        for end in ("/v1/audio/speech 200", "/v1/audio/speech 400", "/v1/realtime 1013")
    ]
    assert {name: figures[f"s2s_{name}"] for name in ones} == dict.fromkeys(ones, 1)
    assert figures["s2s_delay_seconds_sum total"] >= figures["s2s_delay_seconds_sum stt"] >= 0.119
    (line,) = turn_lines(caplog)
    assert re.fullmatch(r"call=\w+ outcome=completed (\w+_ms=\d+ ){6}seconds=0.1 underruns=\d", line)


def test_queues_show_while_a_stage_is_slow():
    with running(*BRIEF, "stt.delay_ms=60000") as server, server.dial() as client:
        client.speak(pause=10)
        wait_until(lambda: scrape(server)["s2s_jobs stt"] == 1 and scrape(server)["s2s_backlog_seconds"] > 5)
        assert scrape(server)["s2s_jobs llm"] == 0


def test_underruns_and_errors_are_counted(caplog):
    with running(*BRIEF, "tts.delay_ms=400") as server, server.dial() as client:
        client.send("response.create")
        client.until("response.done")
        wait_until(lambda: scrape(server)["s2s_underruns_total"] == 1)
        assert "s2s_delay_seconds_count total" not in scrape(server)
        server.models.tts.process = None
        client.send("response.create")
        client.until("response.done")
        wait_until(lambda: scrape(server).get("s2s_errors_total tts"))
        wait_until(lambda: any('error="tts failed' in line for line in turn_lines(caplog)))


@pytest.mark.parametrize("wanted", [False, True])
def test_what_is_said_is_logged_only_when_asked_for(caplog, wanted):
    caplog.set_level(logging.INFO)
    overrides = [f"llm.type={rig.__name__}:Obedient", f"tools.functions={__name__}:flaky"]
    with running(*overrides, "tts.chars_per_second=900", f"server.log_transcripts={wanted}") as server:
        with server.dial() as client:
            client.send("conversation.item.create", item=typed(f"flaky {WORDS}"))
            client.send("response.create")
            wait_until(lambda: len(turn_lines(caplog)) == 2)
        assert scrape(server)["s2s_tool_runs_total failed"] == 1
    first, second = turn_lines(caplog)
    assert 'tool_failed="flaky"' in second and first.isprintable()
    assert ("1234" in caplog.text, r'user="flaky My PIN is 1234.\n' in first) == (wanted, wanted)


def test_the_metrics_need_the_key():
    with running(*BRIEF, key="secret") as server:
        assert server.request("GET", "/metrics").status_code == 401
        assert (
            "s2s_calls_total"
            in server.request("GET", "/metrics", headers={"Authorization": "Bearer secret"}).text
        )
