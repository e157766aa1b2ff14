"""A sleeping assistant sends nothing that it overhears to an STT on the internet. No test here connects."""

import pytest

from s2s import events
from s2s_pipelines import Assistant
from s2s_pipelines.config import load_config
from s2s_pipelines.loading import wake
from tests.call.rig import LevelSTT
from tests.fakes import fake_config, quiet, tone
from tests.waiting import wait_until

ASLEEP = "conversation.wake_phrase=hey Jarvis"
uploads = []


class HostedSTT(LevelSTT):
    """It only claims an address."""

    def __init__(self, base_url: str = "https://stt.example/v1"):
        pass

    def process(self, items, job):
        for audio in items:
            for transcript in super().process([audio], job):
                uploads.append(transcript.text)
                yield transcript


HOSTED = f"{__name__}:HostedSTT"


@pytest.mark.parametrize(
    ("host", "gated"),
    [
        ("stt.example", True),
        ("stt.local.example", True),
        ("localhost:8000", False),
        ("[::1]", False),
        ("192.168.1.20", False),
        ("nas", False),
        ("whisper.local", False),
    ],
)
def test_a_local_whisper_listens_only_for_a_server_on_the_internet(host, gated):
    stage = wake.wake_stt(fake_config(ASLEEP, f"stt.type={HOSTED}", f"stt.base_url=http://{host}/v1"))
    assert (stage and stage.type) == ("faster-whisper" if gated else None)


def test_a_default_address_and_a_fallback_count_but_not_without_a_phrase():
    assert wake.wake_stt(fake_config(ASLEEP, f"stt.fallback.type={HOSTED}"))
    assert wake.wake_stt(load_config("cpu", [ASLEEP, "stt={type: openai, model: any, api_key: unused}"]))
    assert not wake.wake_stt(fake_config(f"stt.type={HOSTED}"))


def test_only_what_is_said_to_it_is_uploaded(monkeypatch):
    monkeypatch.setattr(wake, "load_config", lambda _: fake_config("stt.type=tests.call.rig:LevelSTT"))
    uploads.clear()
    seen = []
    quiet_wake = "conversation.wake_answer=null"
    config = fake_config(ASLEEP, quiet_wake, f"stt.type={HOSTED}")
    with Assistant(config) as assistant, assistant.call(seen.append) as call:
        for level in (0.6, 0.9, 0.2):  # "A table for", "Hey Jarvis," and "Hello there."
            call.hear(tone(0.4, level=level))
            call.hear(quiet(3))
        wait_until(lambda: any(isinstance(event, events.TurnCommitted) for event in seen))
    assert uploads == ["Hey Jarvis,", "Hello there."]
