"""The receptionist example, heard through real speech models over each transport. Only its LLM is fake."""

import asyncio
import base64
import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from aiortc.mediastreams import MediaStreamError

from s2s import Audio, Handler, Text
from s2s.audio import from_pcm16, resample
from s2s.transports.local.files import read_audio, write_audio
from s2s_pipelines.config import load_config
from s2s_pipelines.testing import SimulatedCall, use_tool
from tests.built_in import synthesize, transcribe
from tests.fakes import quiet
from tests.pipelines.server import conftest
from tests.pipelines.server.clients import ROOT, of_type, settings, typed
from tests.pipelines.server.test_access import BEARER, KEY
from tests.pipelines.server.test_secrets import bearer
from tests.pipelines.server.test_webrtc import CALLS, calling
from tests.recording.rig import ASSISTANT, latest
from tests.waiting import wait_until

pytestmark = pytest.mark.slow
CONFIG = ROOT / "examples/receptionist.yaml"
REQUEST = "Please book me an appointment."
SAID = ["Elm Street clinic, hello.", "One moment.", "You owe 40 dollars. Thank you for calling."]


class Clerk(Handler):
    """It books, passes the call to billing, reads out the balance and hangs up."""

    def process(self, items, job):
        (prompt,) = items
        results = [message.text for message in prompt.messages if message.role == "tool"]
        assert "appointment" in " ".join(message.text for message in prompt.messages[1:])
        assert results[:1] in ([], ["Booked."])
        steps = [use_tool("book", day="2027-01-05"), use_tool("transfer_to_billing"), use_tool("balance")]
        if len(results) < len(steps):
            yield steps[len(results)]
        else:
            yield from (Text(f"You owe {results[-1]} Thank you for calling."), use_tool("hang_up"))


@pytest.fixture(scope="module")
def stages(steady_voice):
    voices = [steady_voice(name) for name in ("en_US-ljspeech-medium", "en_US-john-medium")]
    return [f"llm.type={__name__}:Clerk", "turn.type=text", f"tts.voice={json.dumps(voices)}"]


@pytest.fixture(scope="module")
def question(steady_voice):
    return resample(synthesize(REQUEST, voice=steady_voice()), 24_000)


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    return tmp_path_factory.mktemp("calls")


@pytest.fixture(scope="module")
def clinic(calls, stages):
    """The server, and the headers of Ada's calls."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        overrides = [*stages, f"recording.folder={calls}"]
        patch.setattr(conftest, "fake_config", lambda: load_config(CONFIG, overrides))
        server = stack.enter_context(conftest.running(key=KEY))  # in this process, to keep WebRTC on loopback
        patch.undo()
        made = server.request("POST", "/v1/realtime/client_secrets", json={"caller": "ada"}, headers=BEARER)
        yield server, bearer(made.json()["value"])


def transcripts(events):
    return [event["transcript"] for event in of_type(events, "response.output_audio_transcript.done")]


def check_recording(folder):
    """The latest one ends with billing's goodbye, in the report and in the audio."""
    wait_until(lambda: latest(folder).of("end"))
    recording = latest(folder)
    goodbye = recording.of("reply")[-1]
    assert (goodbye["text"], goodbye["agent"]) == (SAID[-1], "billing")
    assert "thank you for calling" in transcribe(recording.audio(ASSISTANT, goodbye)).lower()


def pitch(audio):
    """The median, in Hz, over the loud 40 ms frames."""
    frames = resample(audio, 8000).samples
    frames = frames[: len(frames) // 320 * 320].reshape(-1, 320)
    loud = frames[frames.std(1) > 0.05]
    return np.median([8000 / (20 + np.correlate(it, it, "full")[339:439].argmax()) for it in loud])


def test_over_a_websocket(clinic, calls, question):
    server, headers = clinic
    with server.dial(additional_headers=headers) as client:
        client.append(quiet(0.1, 24_000))
        events = client.until("response.done")
        client.append(question)
        client.append(quiet(3, 24_000))
        events += map(json.loads, client.socket)
    assert transcripts(events) == SAID and client.socket.close_code == 1000
    replies = {}
    for event in of_type(events, "response.output_audio.delta"):
        replies[event["item_id"]] = replies.get(event["item_id"], b"") + base64.b64decode(event["delta"])
    reception, _, billing = (pitch(Audio(from_pcm16(pcm), 24_000)) for pcm in replies.values())
    assert billing < 0.8 * reception
    check_recording(calls)


@pytest.mark.time_critical
def test_over_webrtc_the_last_word_is_heard(clinic, calls, monkeypatch):
    monkeypatch.setattr("s2s.transports.realtime.webrtc._interface_addresses", lambda ipv4, ipv6: [])
    server, headers = clinic

    async def talk():
        async with calling() as caller:
            await caller.accept(server.request("POST", CALLS, content=await caller.offer(), headers=headers))
            await caller.until("response.done")
            caller.send("conversation.item.create", item=typed(REQUEST))
            caller.send("response.create")
            frames = []
            with pytest.raises(MediaStreamError):
                while True:
                    frames.append((await caller.peer.getReceivers()[0].track.recv()).to_ndarray()[0, ::2])
            return Audio(np.concatenate(frames) / 32768, 48_000)

    assert "thank you for calling" in transcribe(asyncio.run(talk())).lower()
    check_recording(calls)


def test_with_talk(stages, question, tmp_path):
    silence = quiet(3, 24_000).samples
    write_audio(tmp_path / "in.wav", Audio(np.concatenate([silence, question.samples]), 24_000))
    files = [f"--input={tmp_path / 'in.wav'}", f"--output={tmp_path / 'out.wav'}"]
    overrides = [*stages, f"recording.folder={tmp_path / 'calls'}"]
    options = [f"--config={CONFIG}", *settings(overrides), *files, "--json", "--caller=ada"]
    command = [sys.executable, "-m", "s2s_pipelines", "talk", *options]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    said = [line["text"] for line in map(json.loads, lines) if line["role"] == "assistant" and line["text"]]
    assert said[1:] == SAID[1:]
    assert "thank you for calling" in transcribe(read_audio(tmp_path / "out.wav")).lower()
    check_recording(tmp_path / "calls")


def test_a_simulated_call_with_real_speech(question):
    with SimulatedCall(
        CONFIG, llm=Clerk, turn="text", caller="ada", real_speech=True, mocks={"book": "Booked."}
    ) as call:
        answer = call.say(question)
    assert answer.replies == SAID[2:] and answer.handoffs == ["billing"] and call.hung_up
