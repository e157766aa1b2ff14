"""The handler against the official package: float32, greedy, on random weights."""

import shutil
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest

from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import TextTokenizer
from s2s_handlers._engine.models.qwen3_tts.plain import PlainBackend
from s2s_handlers.tts.qwen3.cloning import clone
from s2s_handlers.tts.qwen3.voices import VoiceLibrary
from tests.handlers.qwen3 import reference
from tests.handlers.qwen3.speaking import SENTENCE, altered, opened, recording, speak

pytestmark = pytest.mark.slow
TRANSCRIPT = "What was said."


@dataclass
class Case:
    size: str
    kind: str
    feed: str | None  # None is the checkpoint's default
    frames: int = 12
    language: str = "english"
    speaker: str | None = None
    instruct: str | None = None
    transcript: str = ""
    text: str = SENTENCE
    ends: bool = False
    live: bool = False


CASES = {
    "unequal-whole": Case("tiny", "custom_voice", "whole", 80, speaker="ryan"),
    "unequal-streamed": Case("tiny", "custom_voice", "streamed", 80, "auto", speaker="serena"),
    "equal-whole": Case("tiny-equal", "custom_voice", "whole", 80, "german", speaker="aiden"),
    "equal-streamed": Case("tiny-equal", "custom_voice", "streamed", 80, speaker="ryan"),
    "live": Case("tiny", "custom_voice", "streamed", 50, speaker="ryan", live=True),
    "end-code": Case("tiny", "custom_voice", None, 60, speaker="ryan", ends=True),
    "dialect": Case("tiny", "custom_voice", None, language="auto", speaker="eric"),
    "instruction": Case("tiny", "custom_voice", None, speaker="ryan", instruct="Whisper, slowly."),
    "design": Case("tiny", "voice_design", None, instruct="A calm old man."),
    "design-streamed": Case("tiny", "voice_design", "streamed", language="auto", instruct="A child."),
    "x-vector": Case("tiny-equal", "base", None),
    "x-vector-whole": Case("tiny", "base", "whole", language="auto"),
    "in-context": Case("tiny-equal", "base", None, 60, transcript=TRANSCRIPT),
    "in-context-short-text": Case("tiny", "base", None, transcript=TRANSCRIPT, text="Yes."),
    "in-context-whole": Case("tiny", "base", "whole", transcript=TRANSCRIPT),
    "in-context-live": Case("tiny", "base", None, 30, transcript=TRANSCRIPT, live=True),
}


@pytest.fixture(scope="module", autouse=True)
def installer(need):
    need(reference.TARGET.is_dir() or reference.find_uv(), "uv, to install the official package")


@pytest.fixture(scope="module")
def folders(checkpoint, tmp_path_factory):
    def favour_the_end(weights):
        weights["talker.codec_head.weight"][2150] *= 3

    ending = altered(checkpoint(), tmp_path_factory.mktemp("ending") / "model", favour_the_end)
    return {name: ending if case.ends else checkpoint(case.size, case.kind) for name, case in CASES.items()}


def official_arguments(case):
    arguments = {"text": case.text, "language": case.language, "max_new_tokens": case.frames + 1}
    arguments |= {"non_streaming_mode": case.feed == "whole"} if case.feed else {}
    arguments |= {key: value for key in ("speaker", "instruct") if (value := getattr(case, key))}
    if case.kind == "base":
        arguments |= {"ref_audio": (recording().samples, 24_000), "ref_text": case.transcript}
        arguments |= {"x_vector_only_mode": not case.transcript, "silence": 12_000}
    return arguments


@pytest.fixture(scope="module")
def official(folders):
    cases = [(folders[name], official_arguments(case)) for name, case in CASES.items()]
    return dict(zip(CASES, reference.run("generate", cases=cases), strict=True))


def check(case, folder, expected):
    if case.kind == "base":
        voice = clone(folder, recording(), case.transcript)
        VoiceLibrary().save("clone", voice)
        np.testing.assert_allclose(voice.vector, expected["vector"], atol=1e-4)
        np.testing.assert_array_equal(voice.frames, expected["frames"])
    options = {"temperature": 0, "max_frames": case.frames, "text_feed": case.feed, "trim_silence": False}
    with (
        opened(folder, voice=case.speaker, language=case.language, instruct=case.instruct, **options) as tts,
        patch.object(PlainBackend, "open", autospec=True, side_effect=PlainBackend.open) as spy,
    ):
        audio = speak(tts, *(case.text if case.live else [case.text]), live_text=case.live)
    _, seq = spy.call_args.args  # the codes stay in the engine
    assert 2 <= len(expected["codes"]) < case.frames if case.ends else len(expected["codes"]) == case.frames
    np.testing.assert_array_equal(seq.frames[seq.num_reference :], expected["codes"])
    np.testing.assert_allclose(audio, expected["audio"], rtol=0, atol=1e-4)
    assert audio.std() > 0.02 and np.abs(audio).max() < 1


@pytest.mark.parametrize("name", CASES)
def test_codes_are_equal_and_audio_is_within_1e_4(name, folders, official):
    check(CASES[name], folders[name], official[name])


def test_with_the_published_tokenizer(shared, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    published = shared / "qwen3-tts"
    for file in [
        *published.glob("text_tokenizer/*"),
        *published.glob("*1.7B-CustomVoice/tokenizer_config.json"),
    ]:
        shutil.copyfile(file, folder / file.name)
    case = CASES["instruction"]
    check(case, folder, reference.run("generate", cases=[(folder, official_arguments(case))])[0])

    texts = [SENTENCE, "Cafe\u0301  naïve\r\n\n$1,234.50 — WE'LL see 🙂", "Привет! こんにちは。 안녕\t하세요"]
    assert list(map(TextTokenizer(folder).encode, texts)) == reference.run(
        "tokenize", folder=folder, texts=texts
    )
