import fcntl
import logging
import subprocess
import sys
import zipfile

import huggingface_hub.constants  # noqa: F401 - it reads the environment once, so before a test changes that
import pytest

from s2s import Audio, Job, S2SError, Transcript
from s2s.call.rules import Rules
from s2s.transports.local.files import read_audio
from tests.built_in import make_handler
from tests.fakes import quiet


def wait(stage, text, audio=None):
    (verdict,) = stage.process(iter([audio or quiet(1), Transcript(text)]), Job())
    return Rules().wait(verdict.probability)


@pytest.mark.parametrize(
    "text",
    [
        "What time is it?",
        "Turn it off.",
        "What is that for?",
        "Stop",
        "thank you",
        "今日は晴れです。",
        "8.",
        "Tell me what time it is.",
    ],
)
def test_a_finished_sentence_gets_the_short_wait(text):
    assert wait(make_handler("turn.text"), text) == Rules.min_wait


@pytest.mark.parametrize(
    "text",
    [
        "I'd like to book a table for",
        "My number is.",
        "What I want is.",
        "Well, um.",
        "So I thought...",
        "If it rains",
        "那么，",
    ],
)
def test_an_unfinished_one_gets_the_long_wait(text):
    assert wait(make_handler("turn.text"), text) == Rules.max_wait


def test_an_stt_that_never_punctuates_is_not_left_waiting():
    assert Rules.min_wait < wait(make_handler("turn.text"), "turn on the kitchen light") < 1


def test_without_its_model_smart_turn_says_so_once_and_uses_the_words(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    stage = make_handler("turn.smart-turn")
    assert [wait(stage, "Hello."), wait(stage, "A table for")] == [Rules.min_wait, Rules.max_wait]
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 1


def test_a_model_that_the_user_named_is_not_passed_over(tmp_path):
    with pytest.raises(S2SError, match=r"absent\.onnx"):
        make_handler("turn.smart-turn", str(tmp_path / "absent.onnx"))


@pytest.fixture(scope="module")
def smart_turn(request):
    """The model file from its makers' wheel, which downloads where their hub repository does not."""
    folder = request.config.cache.mkdir("smart-turn")
    model, pip = folder / "smart-turn-v3.2-cpu.onnx", folder / "pip/bin/pip"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may want it at the same moment
        if not model.exists():
            subprocess.run([sys.executable, "-m", "venv", folder / "pip"], check=True)
            subprocess.run(
                [pip, "download", "-q", "--no-deps", "-d", folder, "pipecat-ai==1.19.0"], check=True
            )
            with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
                model.write_bytes(wheel.read(f"pipecat/audio/turn/smart_turn/data/{model.name}"))
    return make_handler("turn.smart-turn", str(model))


@pytest.mark.slow
def test_the_sound_decides_when_the_words_cannot(smart_turn, shared):
    def heard(name, seconds):
        audio = read_audio(shared / "audio" / name)
        return Audio(audio.samples[: round(seconds * audio.rate)], audio.rate)

    assert wait(smart_turn, "cancel timer", heard("commands-home/cancel-timer.wav", 1.5)) == Rules.min_wait
    assert wait(smart_turn, "There it was.", heard("turn-mid-pauses/096280030.flac", 2.63)) > 2
