import os
import socket
import subprocess
import sys
from importlib.metadata import entry_points

import huggingface_hub.constants  # it must read the real environment, not a test's
import pytest

from s2s import S2SError
from s2s_handlers._shared.hub import converted, fetch

MODEL, FILES = "HuggingFaceTB/SmolLM2-135M-Instruct", ["config.json", "generation_config.json"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_folder_is_used_as_it_is_and_a_missing_one_is_named(tmp_path):
    assert fetch(tmp_path, ["*"]) == tmp_path
    with pytest.raises(S2SError, match=r"absent.*neither a folder"):
        fetch(tmp_path / "absent", ["*"])


@pytest.mark.slow
def test_a_missing_model_with_downloads_off_says_so(monkeypatch, cache):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(S2SError, match="downloads are off") as error:
        fetch(MODEL, FILES)
    assert MODEL in str(error.value) and str(cache) in str(error.value)


@pytest.mark.slow
def test_the_network_is_used_only_for_what_the_cache_lacks(monkeypatch):
    folder = fetch(MODEL, FILES)
    huggingface_hub.close_session()
    with monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it went to the network"))
        assert fetch(MODEL, FILES) == folder
        (folder / FILES[1]).unlink()  # as an interrupted download leaves it
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(S2SError, match="downloads are off"):
            fetch(MODEL, FILES)
    assert (fetch(MODEL, FILES) / FILES[1]).is_file()


def test_a_conversion_is_kept_until_its_source_changes(tmp_path, cache):
    source, runs = tmp_path / "weights", []
    source.write_text("one")

    def convert(folder):
        runs.append((folder / "out").write_text(source.read_text()))

    first = converted([source], "test", convert)
    assert converted([source], "test", convert) == first and first.is_relative_to(cache) and len(runs) == 1
    source.write_text("two")
    os.utime(source, (1, 1))
    assert (converted([source], "test", convert) / "out").read_text() == "two"


@pytest.mark.parametrize(("fault", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, S2SError)])
def test_an_interrupted_conversion_leaves_nothing(cache, fault, seen):
    def convert(folder):
        (folder / "half").touch()
        raise fault

    with pytest.raises(seen):
        converted([], "test", convert)
    assert not list((cache / "s2s").iterdir())


def test_of_two_conversions_at_once_the_first_to_finish_stands():
    def slower(folder):
        converted([], "test", lambda other: (other / "first").touch())
        (folder / "second").touch()

    assert {file.name for file in converted([], "test", slower).iterdir()} & {"first", "second"} == {"first"}


@pytest.mark.slow
def test_importing_a_handler_imports_no_engine():
    modules = [e.module for stage in ("vad", "stt", "llm", "tts") for e in entry_points(group=f"s2s.{stage}")]
    modules = [module for module in modules if "qwen3" not in module]
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    engines = {"torch", "transformers", "mlx", "onnxruntime", "ctranslate2", "piper", "httpx", "tokenizers"}
    assert not engines & set(loaded.split())
