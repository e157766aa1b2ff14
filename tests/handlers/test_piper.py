import json
from pathlib import Path

import numpy as np
import pytest

from s2s import Audio, Job, S2SError, SettingError, Settings, Text
from s2s.text import Speakable
from s2s_handlers._shared.cpu import onnx_session
from tests.built_in import make_handler
from tests.handlers.rig import joined, run

SENTENCE = "The quick brown fox jumps over the dog."


def test_each_text_comes_before_its_audio(piper):
    texts = [Text("Hi,", written="**Hi**,"), Text("you.")]
    outputs = run(piper, *texts)
    assert [output for output in outputs if isinstance(output, Text)] == texts
    assert all(isinstance(outputs[outputs.index(text) + 1], Audio) for text in texts)


@pytest.mark.parametrize("text", ["", " ", "...", "—", "🙂", "\x00", "[[ ]]"])
def test_text_with_nothing_to_pronounce_passes_in_silence(piper, text):
    assert run(piper, Text(text)) == [Text(text)]


def test_brackets_and_control_codes_are_not_commands(piper):
    odd, plain = (joined(run(piper, Text(text))) for text in ("Say\x00[[hello]]\ud800", "Say hello"))
    assert np.array_equal(odd.samples, plain.samples)


def test_an_endless_sentence_is_split_and_keeps_every_sound(piper):
    text = "and so on " * 100
    model, _ = piper._speakers[piper.voices[0]]
    parts = list(model._sentences(text))
    assert max(map(len, parts)) <= 400
    assert "".join(map("".join, parts)) == "".join(map("".join, model._phonemizer.phonemize(text)))


def test_a_cancel_stops_it_at_the_next_chunk(piper):
    outputs = piper.process(iter([Text(f"{SENTENCE} {SENTENCE}")]), job := Job())
    assert isinstance(next(outputs), Text) and next(outputs).seconds < 0.5
    job.cancel()
    assert not list(outputs)


def test_speed_shortens_it(piper):
    quick, slow = (joined(run(piper, Text("Good morning."), tts_options={"speed": s})) for s in (2, 0.7))
    assert quick.seconds < 0.7 * slow.seconds


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        (Settings(voice="ryan"), "voice"),
        (Settings(style="sadly"), "style"),
        (Settings(tts_options={"seed": 1}), "seed"),
        (Settings(tts_options={"speed": 0}), "speed"),
    ],
)
def test_it_refuses_what_it_cannot_honour(piper, settings, field):
    piper.check(Settings(voice=piper.voices[0], language="en"))
    with pytest.raises(SettingError) as error:
        piper.check(settings)
    assert error.value.field == field


def test_a_wrong_voice_is_explained(tmp_path):
    with pytest.raises(S2SError, match="such as en_US-ljspeech-medium"):
        make_handler("tts.piper", "ryan")
    (tmp_path / "mine.onnx").write_text("not a network")
    with pytest.raises(S2SError, match=r"mine\.onnx\.json"):
        make_handler("tts.piper", str(tmp_path / "mine.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("voice", ["en_US-ljspeech-medium", "en_GB-cori-high"])
def test_chunks_join_into_exactly_what_the_whole_network_says(voice, tmp_path, steady_voice):
    source, model = Path(steady_voice(voice)), tmp_path / "mine.onnx"
    model.symlink_to(source)
    config = json.loads(source.with_suffix(".onnx.json").read_bytes())
    config["inference"] = {"noise_scale": 0, "length_scale": 1, "noise_w": 0}
    config["speaker_id_map"] = {"ann": 0, "bea": 1}
    model.with_suffix(".onnx.json").write_text(json.dumps(config))
    tts = make_handler("tts.piper", str(model), speaker="bea", speed=0.5, threads=1)
    assert tts.voices == ["bea", "ann"]

    outputs = run(tts, Text("Good morning."))
    network, _ = tts._speakers["bea"]
    ids = network._phonemizer.phonemes_to_ids(next(network._sentences("Good morning.")))
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 2, 0])}
    whole = onnx_session(source, 1).run(None, inputs)[0].ravel()
    assert len(outputs) > 3
    np.testing.assert_allclose(joined(outputs).samples, whole, atol=1e-4)


def test_it_names_its_language(piper):
    assert piper.languages == ["en"]


@pytest.fixture(scope="module")
def two_voices(steady_voice):
    """The second is the first one's network, described as German at 16 kHz, so the rate shows who spoke."""
    english = Path(steady_voice())
    (german := english.with_name("anna.onnx")).symlink_to(english.resolve())
    config = json.loads(Path(f"{english}.json").read_bytes())
    config |= {"language": {"code": "de_DE"}, "espeak": {"voice": "de"}, "audio": {"sample_rate": 16_000}}
    Path(f"{german}.json").write_text(json.dumps(config))
    return make_handler("tts.piper", [str(english), str(german)], threads=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "rate", "spoken"),
    [
        ({}, 22_050, "3 to 4"),
        ({"voice": "anna"}, 16_000, "3 bis 4"),
        ({"language": "de"}, 16_000, "3 bis 4"),
        ({"voice": "en_US-ljspeech-medium", "language": "de"}, 16_000, "3 bis 4"),
        ({"voice": "anna", "language": "en"}, 22_050, "3 to 4"),
    ],
)
def test_one_of_several_voices_is_chosen_by_name_or_by_language(two_voices, settings, rate, spoken):
    assert (two_voices.voices, two_voices.languages) == (["en_US-ljspeech-medium", "anna"], ["en", "de"])
    [text] = run(Speakable(tts=two_voices), Text("3-4"), **settings)
    assert text.text == spoken and run(two_voices, text, **settings)[1].rate == rate
