"""The real detector, with Piper's speech."""

import json
import shutil
from importlib.metadata import distribution

import numpy as np
import pytest

from s2s import Audio, Job, S2SError, WakeWord
from s2s.audio import resample, to_pcm16
from s2s.testing import check_handler
from s2s_pipelines.bench.stages import FixedTTS
from s2s_pipelines.config import load_config
from s2s_pipelines.testing import SimulatedCall
from tests.built_in import make_handler, synthesize


@pytest.fixture(scope="module")
def speak(steady_voice):
    voice = steady_voice()
    return lambda text: resample(synthesize(text, voice=voice), 16_000)


def frames(audio):
    return [Audio(part, 16_000) for part in np.array_split(np.pad(audio.samples, (0, 16_000)), 7)]


def detections(detector, *clips):
    heard = detector.process((frame for clip in clips for frame in frames(clip)), Job())
    return sum(item == WakeWord() for item in heard)


@pytest.fixture
def own_model(tmp_path):
    """A copy of a model, as if a user had trained it. Returns its manifest, which is saved with a BOM."""
    source = distribution("pymicro-wakeword").locate_file("pymicro_wakeword/models")
    shutil.copyfile(source / "hey_jarvis.tflite", tmp_path / "butler.tflite")
    manifest = json.loads((source / "hey_jarvis.json").read_bytes())
    manifest |= {"model": "butler.tflite", "wake_word": "Hé Jarvis"}
    (tmp_path / "butler.json").write_text(json.dumps(manifest, ensure_ascii=False), "utf-8-sig")
    return tmp_path / "butler.json"


@pytest.mark.slow
def test_each_word_counts_once_and_calls_share_nothing(speak):
    detector = make_handler("wake.microwakeword", ["Hey Jarvis", "alexa"])
    jarvis, alexa, other = map(speak, ["Hey Jarvis.", "Alexa.", "Hey there, is the service good?"])
    assert detector.wake_words == ["Hey Jarvis", "Alexa"]
    assert [detections(detector, clip) for clip in (jarvis, alexa, other)] == [1, 1, 0]
    assert detections(detector, jarvis, other, alexa, jarvis) == 3
    assert detections(make_handler("wake.microwakeword", threshold=0.9999), jarvis) == 0
    check_handler(detector, "wake", inputs=(frames(jarvis), frames(other)))


@pytest.mark.slow
@pytest.mark.parametrize("size", [160, 4800, 100_000])
def test_the_word_is_marked_where_the_librarys_own_loop_finds_it(speak, size):
    import pymicro_wakeword as library

    samples = np.pad(speak("And now, hey Jarvis.").samples, 16_000)
    model, frontend = (
        library.MicroWakeWord.from_builtin(library.Model.HEY_JARVIS),
        library.MicroWakeWordFeatures(),
    )
    verdicts = [model.process_streaming(step) for step in frontend.process_streaming(to_pcm16(samples))]
    found = (verdicts.index(True) + 3) * 160  # the first step of features takes 30 ms
    parts = (Audio(samples[start : start + size], 16_000) for start in range(0, len(samples), size))
    heard = list(make_handler("wake.microwakeword").process(parts, Job()))
    marked = sum(len(audio.samples) for audio in heard[: heard.index(WakeWord())])
    assert 0 <= marked - found < min(size, 1600)


@pytest.mark.slow
def test_a_users_own_model_is_found_beside_the_config(own_model, speak):
    (config := own_model.with_name("home.yaml")).write_text("wake: {model: ./butler.json}")
    stage = load_config(config).wake
    detector = stage.handler(**stage.options)
    assert detector.wake_words == ["Hé Jarvis"]
    assert detections(detector, speak("Hey Jarvis.")) == 1


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("butler.json", lambda data: data.replace(b'"version": 2', b'"version": 1'), "version 2"),
        ("butler.json", lambda data: data.replace(b"butler.tflite", b"gone.tflite"), "needs the file"),
        ("butler.json", lambda data: b"<html>", "Cannot read"),
        ("butler.json", lambda data: b"[]", "does not describe"),
        pytest.param("butler.tflite", lambda data: data[:9000], "is damaged", marks=pytest.mark.slow),
    ],
)
def test_a_bad_file_is_explained(own_model, file, damage, message):
    path = own_model.with_name(file)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(S2SError, match=message):
        make_handler("wake.microwakeword", str(own_model))


def test_words_with_no_model_are_sent_to_the_wake_phrase():
    with pytest.raises(S2SError, match=r"alexa, hey_jarvis, hey_mycroft, okay_nabu.*wake_phrase"):
        make_handler("wake.microwakeword", "okay kitchen")


@pytest.mark.slow
def test_a_real_call_gets_the_request_alone(speak):
    stages = {"turn": "text", "tts": FixedTTS(delay_ms=0), "wake": {"model": "hey_jarvis"}, "skills": []}
    script, talk = ["Noon.", "Done."], {"wake_turns": 0}
    with SimulatedCall("cpu-small", real_speech=True, script=script, conversation=talk, **stages) as call:
        assert not call.say(speak("And now, the weather.")).events
        assert call.say(speak("Hey Jarvis what time is it?")).text == "Noon."
        assert call.prompt.messages[-1].text.lower() == "what time is it?"
        call.wait(1)
        assert call.say(speak("Hey Jarvis.")).text == "Yes?"
        assert call.say(speak("Turn on the light.")).text == "Done."
