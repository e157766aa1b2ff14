import logging

import pytest

from s2s_pipelines.bench.stages import FixedLLM
from s2s_pipelines.server.capacity import PROCESS_CALLS, WEBRTC_COST, Capacity
from tests.pipelines.server.clients import typed
from tests.waiting import wait_until


class SmallLLM(FixedLLM):
    def max_calls(self):
        return 2


SMALL = (f"llm.type={__name__}:SmallLLM", "llm.text=Yes.", "llm.delay_ms=0")


def test_a_caller_past_what_a_stage_can_serve_is_refused_and_those_inside_go_on(serve, caplog):
    caplog.set_level(logging.INFO)
    server = serve(*SMALL)
    assert "Calls at once: 2, which is what the llm stage can serve" in caplog.text
    with server.dial() as first, server.dial() as second, server.dial() as third:
        assert third.first["error"]["code"] == "server_full"
        for client in (first, second):
            client.send("conversation.item.create", item=typed("Hello?"))
            client.send("response.create")
            assert client.until("response.done")[-1]["response"]["status"] == "completed"
    wait_until(server.has_room)


def test_the_setting_overrides_the_stages(serve):
    server = serve(*SMALL, "server.max_calls=3")
    with server.dial(), server.dial(), server.dial() as third:
        assert third.first["type"] == "session.created"


@pytest.mark.parametrize(
    ("limits", "calls"),
    [({}, PROCESS_CALLS), ({"stt": 9, "tts": 4}, 4), ({"llm": 10**6}, PROCESS_CALLS), ({"llm": 0}, 1)],
)
def test_the_lowest_limit_wins(limits, calls):
    assert Capacity.choose(None, lambda: limits).calls == calls


def test_by_default_a_webrtc_call_takes_more_of_the_process_but_no_more_of_a_stage():
    crowd = [WEBRTC_COST] * (PROCESS_CALLS - 1)
    assert not Capacity.choose(None, dict).is_full([1] * len(crowd), 0)
    assert Capacity.choose(None, dict).is_full(crowd, 0)
    assert not Capacity.choose(PROCESS_CALLS, dict).is_full(crowd, 0)
    assert not Capacity.choose(None, lambda: {"llm": 2}).is_full([WEBRTC_COST], 0)
