import functools
from dataclasses import replace

import pytest

from s2s_handlers._engine.models.qwen3_tts.client import Qwen3TTSClient
from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import TextTokenizer
from s2s_handlers.tts.qwen3 import backends, handler
from s2s_handlers.tts.qwen3.handler import Qwen3TTS
from tests.handlers.qwen3.script import Script


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint(size, kind) is a folder of tiny random weights. Tests must not change it."""
    from s2s_pipelines.bench.random_qwen3 import write_checkpoint

    @functools.cache
    def write(size, kind):
        return write_checkpoint(tmp_path_factory.mktemp(f"{size}-{kind}"), size, kind)

    return lambda size="tiny", kind="custom_voice": write(size, kind)


@pytest.fixture(autouse=True)
def own_voices(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def script(checkpoint):
    return Script(checkpoint())


@pytest.fixture(scope="session")
def tokenizer(checkpoint):
    return TextTokenizer(checkpoint())


@pytest.fixture
def start(checkpoint, script, tokenizer, monkeypatch):
    engines = []

    def start_engine(_, setup, *rest, **more):
        engines.append(Qwen3TTSClient(replace(setup, backend=lambda _: (script, "a script", False))))
        return engines[-1]

    monkeypatch.setattr(backends, "start", start_engine)
    monkeypatch.setattr(handler, "TextTokenizer", lambda _: tokenizer)  # slow to load
    yield lambda folder=None, **options: Qwen3TTS(str(folder or checkpoint()), "cpu", **options)
    for engine in engines:
        engine.close()
