"""OpenAI's Python Agents SDK, LiveKit Agents and Pipecat, unmodified, as clients of `s2s serve`.

They run in an environment of their own, and in a network namespace that has only loopback.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from s2s import Handler, S2SError, Text, ToolCall, Transcript
from s2s.call.apology import APOLOGY
from tests.fakes import fake_overrides
from tests.pipelines.server.browser import namespace
from tests.pipelines.server.clients import ROOT, announced_port, serving, settings

pytestmark = pytest.mark.slow

PYTHON = ROOT / ".rigs" / "sdks" / "bin" / "python"  # .ci/run installs it
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
SENTENCES = {220: "What is the weather in Paris?", 440: "Please fail.", 880: "Hello there."}
WEATHER, FAIL, HELLO = SENTENCES.values()
FORECAST = "It is sunny, and I was told: Be brief."
SAMPLES_PER_CHAR = 120  # of the stand-in TTS
ANSWER_SAMPLES = len("Here is the answer.") * SAMPLES_PER_CHAR


class PitchSTT(Handler):
    def process(self, items, job):
        for audio in items:
            pitch = np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds
            yield Transcript(SENTENCES[min(SENTENCES, key=lambda each: abs(each - pitch))], "en")


class ScriptedLLM(Handler):
    def process(self, items, job):
        for prompt in items:
            last = prompt.messages[-1]
            if last.role == "tool":
                yield Text(f"It is {last.text.strip(chr(34))}, and I was told: {prompt.messages[0].text}")
            elif last.text == WEATHER:
                yield ToolCall(prompt.tools[0].name, '{"city": "Paris"}')
            elif last.text == FAIL:
                raise S2SError("it was asked to")
            else:
                yield Text(f"You said: {last.text}")


@pytest.fixture(scope="module")
def run(need):
    """run(name) runs that script against the server, and returns its report."""
    need(PYTHON.exists(), "the frameworks in .rigs/sdks")
    need(all(map(shutil.which, ("unshare", "nsenter", "ip"))), "util-linux and iproute2")
    stages = [f"stt.type={__name__}:PitchSTT", f"llm.type={__name__}:ScriptedLLM"]
    stages += ["tts.delay_ms=0", f"tts.chars_per_second={24_000 // SAMPLES_PER_CHAR}"]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    with namespace() as inside:
        need(inside, "permission to make a network namespace")
        with serving("--port=0", *settings(fake_overrides(*stages)), prefix=inside) as server:
            port = str(announced_port(server))

            def run_script(name):
                command = [*inside, PYTHON, Path(__file__).with_name("sdks") / name, port]
                output = subprocess.check_output(command, env=environment | NO_TELEMETRY)
                return json.loads(output.splitlines()[-1])

            yield run_script


def check_conversation(report):
    """A typed turn, a tool round, a reply that fails, and a turn after that."""
    assert report["said"] == ["You said: Typed.", FORECAST, APOLOGY, f"You said: {HELLO}"]
    assert report["asked"] == ["Paris"]
    assert report["samples"] == pytest.approx(len("".join(report["said"])) * SAMPLES_PER_CHAR, rel=0.05)
    assert len(report["errors"]) == 1


def test_openais_agents_sdk_as_a_realtime_agent_and_as_a_voice_pipeline(run):
    report = run("openai_agents.py")
    samples = pytest.approx(len(FORECAST) * SAMPLES_PER_CHAR, rel=0.05)
    assert report["realtime"] == {"asked": ["Paris"], "said": FORECAST, "samples": samples, "errors": []}
    assert report["recorded"] == {"heard": [WEATHER], "samples": ANSWER_SAMPLES}
    assert report["streamed"] == {"heard": [WEATHER, HELLO], "samples": 2 * ANSWER_SAMPLES}


def test_livekits_realtime_stt_and_tts_plugins(run):
    report = run("livekit_agents.py")
    check_conversation(report["realtime"])
    assert report["realtime"]["warnings"] == []
    assert report["stages"]["heard"] == [[WEATHER, "en"], [HELLO, "en"]]
    assert report["stages"]["samples"] >= ANSWER_SAMPLES


def test_pipecat_goes_on_after_a_failed_reply(run):
    report = run("pipecat_pipeline.py")["realtime"]
    check_conversation(report)
    assert "llm failed" in report["errors"][0]
