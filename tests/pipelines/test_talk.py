"""`s2s talk`, run as a person runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from s2s import Audio, events
from s2s.transports.local.files import read_audio, write_audio
from s2s_pipelines.cli.transcript import JsonTranscript
from tests.built_in import synthesize, transcribe
from tests.fakes import fake_overrides, quiet, tone

OWN_HANDLERS = """
import numpy as np
from s2s import Audio, Handler, Message, Prompt, Speech, Text, Transcript

class Detector(Handler):
    def process(self, items, job):
        for audio in items:
            yield Speech(audio, float(np.abs(audio.samples).max(initial=0) > 0.05))

class Ear(Handler):
    def process(self, items, job):
        yield Transcript(f"Level {max(audio.samples.max() for audio in items):.1f}.")

class Parrot(Handler):
    def process(self, items, job):
        for prompt in items:
            yield Text(f"Sorry about {prompt.messages[-1].text}")

class Drone(Handler):
    def __init__(self, level: float):
        self.level = level

    def process(self, items, job):
        for item in items:
            yield item
            yield Audio(np.full(2400, self.level, np.float32), 24000)

class Double(Handler):
    def process(self, items, job):
        return (Audio(audio.samples * 2, audio.rate) for audio in items)

class Shout(Handler):
    def process(self, items, job):
        return (Transcript(item.text.upper()) for item in items)

class Recall(Handler):
    def process(self, items, job):
        return (Prompt((Message("user", f"the {p.messages[-1].text}"),)) for p in items)
"""
OWN_CONFIG = f"""
extends: cpu
vad: own.py:Detector
turn: text
stt: {{type: "own.py:Ear"}}
llm: {{type: "own.py:Parrot"}}
tts: {{type: "own.py:Drone", level: 0.125}}
insert:
  before_vad: [own.py:Double]
  after_stt: [own.py:Shout]
  before_llm: [own.py:Recall]
  after_llm: [{{type: "{Path(__file__).parents[2]}/configs/censor.py:Censor", words: [sorry]}}]
  after_tts: [own.py:Double]
"""


def talk(*arguments, status=0):
    command = [sys.executable, "-m", "s2s_pipelines", "talk", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def turns(*arguments):
    return [json.loads(line) for line in talk(*arguments, "--json").stdout.splitlines()]


@pytest.mark.slow
def test_every_stage_is_swapped_and_every_joint_extended_by_config_alone(tmp_path):
    (tmp_path / "own.py").write_text(OWN_HANDLERS)
    (tmp_path / "own.yaml").write_text(OWN_CONFIG)
    write_audio(tmp_path / "in.wav", tone(0.2, level=0.1))
    said = turns(
        "--config", tmp_path / "own.yaml", "--input", tmp_path / "in.wav", "--output", tmp_path / "out.wav"
    )
    assert [(turn["role"], turn["text"]) for turn in said] == [
        ("user", "LEVEL 0.2."),
        ("assistant", "beep about the LEVEL 0.2."),
    ]
    assert read_audio(tmp_path / "out.wav").samples.max() == pytest.approx(0.25, abs=0.001)


@pytest.mark.slow
def test_a_bad_input_is_named_before_any_model_loads(tmp_path):
    message = talk("--input", tmp_path / "absent.wav", status=1).stderr
    assert "absent.wav" in message
    assert "Loaded" not in message


@pytest.mark.slow
def test_a_stage_that_fails_gives_its_cause_and_a_failing_status_and_keeps_the_old_output(tmp_path):
    write_audio(tmp_path / "in.wav", tone(0.2))
    down = fake_overrides("llm.type=openai", "llm.base_url=http://127.0.0.1:1/v1", "llm.model=m")
    (reply := tmp_path / "reply.wav").write_text("precious")
    sets = [f"--set={override}" for override in down]
    done = talk("--input", tmp_path / "in.wav", "--output", reply, *sets, status=1)
    assert done.stdout.startswith("you: What is the weather")
    assert re.search(r"llm failed: .*127\.0\.0\.1:1", done.stderr)
    assert reply.read_text() == "precious"
    assert read_audio(tmp_path / "reply.partial.wav").samples.max() > 0  # the apology


def words(text):
    return re.findall(r"[a-z']+", text.lower())


@pytest.fixture(scope="module")
def question(tmp_path_factory, steady_voice):
    speech = synthesize("What is the capital of France?", voice=steady_voice())
    path = tmp_path_factory.mktemp("question") / "question.flac"
    write_audio(path, Audio(np.concatenate([quiet(0.3, speech.rate).samples, speech.samples]), speech.rate))
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("voice", "swaps"),
    [
        ("en_US-ljspeech-medium", []),
        (
            "en_US-john-medium",
            [
                "vad.type=webrtc",
                "stt.type=transformers",
                "stt.model=openai/whisper-base",
                "llm.type=transformers",
                "llm.model=HuggingFaceTB/SmolLM2-360M-Instruct",
            ],
        ),
    ],
    ids=["cpu-small preset", "other handlers"],
)
def test_real_models_answer_and_whisper_reads_the_answer_back(tmp_path, steady_voice, question, voice, swaps):
    sets = [f"--set={swap}" for swap in [*swaps, f"tts.voice={steady_voice(voice)}", "llm.temperature=0"]]
    user, assistant = turns(
        "--config", "cpu-small", *sets, "--input", question, "--output", tmp_path / "reply.wav"
    )
    assert "france" in words(user["text"])
    assert {"paris", "france"} & set(words(assistant["text"]))
    assert assistant["timings"]["total_ms"] > 0
    written, heard = set(words(assistant["text"])), set(words(transcribe(read_audio(tmp_path / "reply.wav"))))
    assert len(written & heard) >= 0.7 * len(written)


def test_it_says_once_that_the_machine_is_too_slow(caplog):
    transcript = JsonTranscript()
    for underruns in (1, 3, 5):
        transcript.show(events.ReplyEnded("id", "completed", "Hi.", 1, None, underruns, None, {}))
    assert caplog.messages == ["The reply had 3 gaps: the LLM and TTS are slower than speech here."]
