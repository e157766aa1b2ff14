"""`/ready` and the delay figures tell the truth about back ends that are down or hang."""

import pytest

from s2s import events
from s2s.call.apology import APOLOGY
from s2s.call.rules import Rules
from s2s_handlers._shared import openai
from s2s_pipelines.server.models import Models
from tests.call.rig import RecordingLLM
from tests.fakes import FIXED, fake_config
from tests.jobs.test_stages import Flaky, heard
from tests.privacy.rig import back_end
from tests.waiting import wait_until


@pytest.fixture
def load(monkeypatch):
    monkeypatch.setattr(openai, "PROBE_SECONDS", 0.05)
    loaded = []

    def load(stage, address, *more, tts_only=False):
        remote = [
            f"{stage}.{each}" for each in ("type=openai", "model=m", f"base_url=http://{address}", *more)
        ]
        loaded.append(models := Models(fake_config(*remote), tts_only))
        models.load()
        return models

    yield load
    for models in loaded:
        models.close()


@pytest.mark.parametrize(
    ("stage", "tts_only"), [("stt", False), ("llm", False), ("tts", False), ("tts", True)]
)
def test_it_is_not_ready_while_a_back_end_is_dead_even_with_no_calls(load, stage, tts_only):
    with back_end() as backend:
        models = load(stage, backend.address, tts_only=tts_only)
        wait_until(lambda: models.status == "ready")
    wait_until(lambda: models.status == "unreachable")
    with back_end(backend.server_port) as backend:
        wait_until(lambda: models.status == "ready")
        backend.listing_status = 502  # a gateway with nothing behind it
        wait_until(lambda: models.status == "unreachable")
        backend.listing_status = 404  # it only lists no models
        wait_until(lambda: models.status == "ready")


def test_a_back_end_that_is_dead_at_start_counts_unless_it_has_a_fallback(load):
    with back_end() as backend:
        pass
    assert load("llm", backend.address).status == "unreachable"
    assert load("llm", backend.address, f"fallback={FIXED}:FixedLLM").status == "ready"


def test_the_time_that_the_llm_hangs_is_booked_to_the_llm(caller, clock, hang):
    llm = Flaky(RecordingLLM(), hang)
    user = caller(rules=Rules(apology=APOLOGY), clock=clock, timeouts={id(llm): 1}, llm=llm)
    user.call.ask("Hello")
    ended, _ = heard(user)
    assert user.wait(events.Fault).stage == "llm" and ended.delays.llm_ms >= 1000
