"""`conversation.text_only`."""

import subprocess
import sys

import pytest

from s2s import S2SError
from s2s_pipelines import Agent, Assistant
from s2s_pipelines.bench.stages import FixedLLM
from s2s_pipelines.config import load_config
from s2s_pipelines.config.show import as_yaml
from s2s_pipelines.testing import SimulatedCall
from tests.fakes import FIXED, tone
from tests.pipelines.server.clients import typed
from tests.pipelines.server.conftest import BRIEF, running
from tests.pipelines.server.stages import UnloadableTTS

TEXT_ONLY = {"conversation": {"text_only": True}}


@pytest.fixture(scope="module")
def server():
    with running(*BRIEF, "conversation.text_only=true", "conversation.greeting=Hello.") as server:
        yield server


def test_it_loads_no_other_stage_and_takes_no_audio(tmp_path):
    stages = dict.fromkeys(("vad", "turn", "stt", "tts"), UnloadableTTS)
    others = {"insert": {"after_tts": [UnloadableTTS]}, "agents": [Agent("desk", "Help.", voice="anna")]}
    with Assistant(llm=FixedLLM("Fine.", 0, 0), **stages, **others, **TEXT_ONLY) as assistant:
        assert list(assistant.chat("How are you?")) == ["Fine."]
        with assistant.call() as call, pytest.raises(S2SError, match="text-only"):
            call.hear(tone(0.1))
        with pytest.raises(S2SError, match="text-only"):
            assistant.talk()


def test_a_yaml_file_and_its_printed_config_are_text_only(tmp_path):
    path = tmp_path / "chat.yaml"
    path.write_text(f"llm: {{type: '{FIXED}:FixedLLM', text: Fine.}}\nconversation: {{text_only: true}}")
    path.write_text(as_yaml(load_config(path)))
    with SimulatedCall(path, script=["Fine."]) as call:
        assert call.type("How are you?").text == "Fine."
        with pytest.raises(S2SError, match="text-only"):
            call.say("How are you?")


def test_a_wake_phrase_is_refused():
    with pytest.raises(S2SError, match="text_only"):
        Assistant(conversation={"text_only": True, "wake_phrase": "Hey Jarvis"})


def test_a_call_is_greeted_and_answered_in_writing(server):
    with server.dial() as client:
        assert client.first["text_only"] and client.first["session"]["output_modalities"] == ["text"]
        assert client.until("response.output_text.done")[-1]["text"] == "Hello."
        client.until("response.done")
        client.send("conversation.item.create", item=typed("And the weather?"))
        client.send("response.create")
        assert client.until("response.output_text.done")[-1]["text"].startswith("It is mild today.")


def test_every_request_for_audio_is_told_why_not(server):
    with server.dial() as client, server.dial("?intent=transcription") as transcriber:
        client.append(tone(0.1, 24_000))
        client.send("session.update", session={"output_modalities": ["audio"]})
        client.send("response.create", response={"output_modalities": ["audio"]})
        errors = [client.error(), client.error(), client.error(), transcriber.first["error"]]
    for route in ("audio/speech", "audio/transcriptions", "realtime/calls"):
        errors.append(server.request("POST", f"/v1/{route}").json()["error"])
    assert [error for error in errors if "text-only" not in error["message"]] == []
    assert server.request("GET", "/ready").status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status"),
    [("doctor", 0), ("talk", 1), ("say Hello. --output=hello.wav", 1), ("serve --tts-only", 1)],
)
def test_the_commands_say_that_it_is_text_only(tmp_path, command, status):
    sets = f"--config=cpu --set=conversation.text_only=true --set=llm.type={FIXED}:FixedLLM"
    arguments = [sys.executable, "-m", "s2s_pipelines", *command.split(), *sets.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and "text-only" in done.stdout + done.stderr, done
