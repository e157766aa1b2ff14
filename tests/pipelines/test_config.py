import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from s2s import S2SError
from s2s_pipelines import Assistant
from s2s_pipelines.config import ConfigError, as_yaml, hardware, load_config
from s2s_pipelines.config.hardware import Hardware
from s2s_pipelines.config.reading import read_overrides

ROOT = Path(__file__).parents[2]
REMOTE = 'llm: {type: openai, base_url: "http://127.0.0.1:1/v1", model: m'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "detect", lambda: Hardware(2, 8))

    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "my.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("machine", "preset", "voice"),
    [
        (Hardware(2, 8), "cpu", None),
        (Hardware(8, 16, gpu="Old", gpu_memory_gb=2), "cpu", None),
        (Hardware(8, 16, gpu="Laptop", gpu_memory_gb=6), "cuda", "0.6B"),
        (Hardware(8, 16, gpu="RTX 3060", gpu_memory_gb=12), "cuda", "0.6B"),
        (Hardware(8, 32, gpu="RTX 4090", gpu_memory_gb=24), "cuda", "1.7B"),
        (Hardware(8, 8, apple_silicon=True), "mac", "0.6B"),
        (Hardware(8, 32, apple_silicon=True), "mac", "1.7B"),
    ],
)
def test_the_hardware_chooses_the_preset_and_the_sizes(monkeypatch, machine, preset, voice):
    monkeypatch.setattr(hardware, "detect", lambda: machine)
    config = load_config()
    assert (config.preset, config.tts.type) == (preset, "qwen3" if voice else "piper")
    assert voice in config.tts.options["model"] if voice else "tts.type=qwen3" in config.notes[1]


@pytest.mark.parametrize(
    ("cores", "preset", "size"), [(4, "cpu", "base"), (8, "cpu", "small"), (8, "cpu-small", "base")]
)
def test_more_cores_get_a_larger_whisper(monkeypatch, cores, preset, size):
    monkeypatch.setattr(hardware, "detect", lambda: Hardware(cores, 16))
    assert load_config(preset).stt.options["model"] == f"openai/whisper-{size}"


@pytest.mark.parametrize(
    ("memory", "preset", "overrides", "has_parakeet"),
    [
        (8, "cpu", [], True),
        (8, "cpu", ["stt.threads=1"], True),
        (6, "cpu", [], False),
        (8, "cpu-small", [], False),
        (8, "cpu", ["stt.model=large-v3"], False),
        (8, "cpu", ["stt.english=null"], False),
        (8, "cpu", ["stt.model=large-v3", "stt.english=nvidia/parakeet-tdt-0.6b-v3"], True),
    ],
)
def test_parakeet_hears_english_unless_memory_is_short_or_the_model_is_your_own(
    monkeypatch, memory, preset, overrides, has_parakeet
):
    monkeypatch.setattr(hardware, "detect", lambda: Hardware(4, memory))
    assert bool(load_config(preset, overrides).stt.options.get("english")) == has_parakeet


def test_captions_are_on_by_default_only_where_the_stt_has_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "detect", lambda: Hardware(8, 32, gpu="RTX 4090", gpu_memory_gb=24))
    assert load_config().captions
    assert not load_config("cuda", ["conversation.captions=false"]).captions
    assert not load_config("cuda", ["stt.type=faster-whisper"]).captions
    assert not load_config("cpu").captions
    assert load_config("cpu", ["conversation.captions=true"]).captions


@pytest.mark.parametrize(
    ("override", "kind", "model"),
    [
        ("llm.temperature=0", "engine", "Qwen/Qwen3-4B-Instruct-2507"),
        ("llm.type=transformers", "transformers", "Qwen/Qwen3-4B-Instruct-2507"),
        ("llm.model=Qwen/Qwen3-8B", "engine", "Qwen/Qwen3-8B"),
        ("llm.model=Qwen/Qwen3-30B-A3B", "transformers", "Qwen/Qwen3-30B-A3B"),
        ("llm.model=google/gemma-3-4b-it", "transformers", "google/gemma-3-4b-it"),
    ],
)
def test_the_cuda_preset_uses_the_engine_for_the_models_that_it_runs(override, kind, model):
    config = load_config("cuda", [override])
    assert (config.stt.type, config.llm.type) == ("engine", kind)
    assert (config.llm.options["model"], config.llm.options["device"]) == (model, "cuda")


def test_layers_overlay_and_another_type_drops_the_options_below(load, tmp_path):
    (tmp_path / "base.yaml").write_text(
        "extends: cpu-small\nllm: {temperature: 0.1, seed: 1}\nserver: {port: 1}"
    )
    config = load("extends: base.yaml\nllm: {seed: 2}\nstt: transformers\nvad:\n", "server.max_calls=3")
    assert config.llm.options == {
        "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
        "temperature": 0.1,
        "seed": 2,
    }
    assert (config.stt.type, config.stt.options) == ("transformers", {})
    assert (config.server.port, config.server.max_calls) == (1, 3)


def test_set_takes_text_as_typed_and_in_any_order(load):
    words = "Be brief: 100% of the time # always, {please}"
    config = load(
        "", "tts.seed=7", "tts.type=qwen3", f"conversation.instructions={words}", "conversation.language=no"
    )
    assert (config.tts.options, config.conversation.instructions) == ({"seed": 7}, words)
    assert config.conversation.language == "no"


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("mqtt.prefix=hall", "mqtt={port: 1884}", "mqtt={prefix: hall, port: 1884}"),
        ("mqtt={prefix: hall}", "mqtt={}", "mqtt={prefix: hall}"),
        ("mqtt.password=secret", "mqtt={host: nas}", "mqtt={password: secret, host: nas}"),
        ("tts.seed=7", "tts=qwen3", "tts={type: qwen3, seed: 7}"),
        ("tts=qwen3", "tts={seed: 7}", "tts={type: qwen3, seed: 7}"),
        ("llm.fallback.model=m", "llm={fallback: openai}", "llm.fallback={type: openai, model: m}"),
        ("tools.mcp.a.url=x", "tools={mcp: {b: {url: y}}}", "tools.mcp={a: {url: x}, b: {url: y}}"),
    ],
)
def test_no_set_discards_another(first, second, both):
    assert read_overrides([first, second]) == read_overrides([second, first]) == read_overrides([both])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("tts={type: qwen3, seed: 7}", "tts={type: piper}"),
        ("llm.fallback.model=m", "llm.fallback=null"),
        ("skills=[timers]", "skills=[]"),
        ("mqtt={host: nas, password: secret}", "mqtt={host: other}"),
    ],
)
def test_a_set_that_contradicts_another_replaces_it(first, second):
    assert read_overrides([first, second]) == read_overrides([second])


@pytest.mark.parametrize("order", [1, -1])
def test_a_list_and_a_mapping_for_one_key_are_refused(order):
    with pytest.raises(ConfigError, match="--set tools"):
        read_overrides(["tools.mcp.a.url=x", "tools=[home.py]"][::order])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lmm: {}", "my.yaml: lmm: unknown key. Did you mean llm?"),
        ("llm: {modle: x}", "my.yaml: llm.modle: unknown key. Did you mean model?"),
        ("llm: {tpye: openai}", "my.yaml: llm.tpye: unknown key. Did you mean type?"),
        ("tts: {type: pipper}", "my.yaml: tts.type: there is no handler 'pipper'. Did you mean piper?"),
        ("tts: {type: qwen3, backend: cdua}", "Did you mean cuda?"),
        ("server: {max_call: 1}", "my.yaml: server.max_call: unknown key. Did you mean max_calls?"),
        (
            "server: {ice_servers: [{urls: a, usename: b}]}",
            "ice_servers.0.usename: unknown key. Did you mean username?",
        ),
        ("server: {port: many}", "my.yaml: server.port: Input should be a valid integer"),
        ("insert: {after_lm: []}", "my.yaml: insert.after_lm: unknown key. Did you mean after_llm?"),
        ("insert: {after_llm: [{words: a}]}", "my.yaml: insert.after_llm.0.type: expected the name"),
        ("llm: {type: openai}", "my.yaml: llm.model: this key is required"),
        ("conversation: {min_wait: 3}", "my.yaml: conversation: min_wait (3.0) is more than max_wait"),
        ("llm: {fallbak: local}", "llm.fallbak: unknown key. Did you mean fallback?"),
        ("llm: {fallback: {type: local, sed: 1}}", "llm.fallback.sed: unknown key. Did you mean seed?"),
        ("llm: {fallback: {type: local, fallback: mlx}}", "cannot have one of its own"),
        ("llm: {deadline: 0}", "llm.deadline: Input should be greater than 0"),
        ("conversation: {wake_phrase: '?'}", "conversation.wake_phrase: expected some words"),
        ("mqtt: {hots: a}", "mqtt.hots: unknown key. Did you mean host?"),
        ("mqtt: {host: 'mqtt://a:1'}", "host takes only a name"),
        ("mqtt: {tools: {a: {topic: 'home/#', description: b}}}", "mqtt.tools.a.topic: expected one topic"),
        ("mqtt: {tools: {a: {topic: t, description: b, payload: c}}}", "Did you mean payloads?"),
        ("mqtt: {tools: {a: {topic: s2s/ask, description: b}}}", "the assistant's own s2s/ask"),
        ("llm: {seed: !!int ''}", "my.yaml: not valid YAML"),
        ("llm: {seed: !!bool maybe}", "my.yaml: not valid YAML"),
        ('llm: {model: "\\U99999999"}', "my.yaml: not valid YAML"),
        ("llm: {model: !!binary gA==}", "my.yaml, line 1: put quotes around text that begins with"),
        ('llm: {model: "\\ud800"}', "llm.model: it holds a character that is not text"),
        ('models: {cache_dir: "a\\0"}', "models.cache_dir: it holds a character that is not text"),
        ("extends: ~nobody-at-all", "neither a file nor a preset"),
        ("extends: cuad", "Did you mean cuda?"),
        ("extends: CPU", "my.yaml: extends: CPU is neither a file nor a preset. Did you mean cpu?"),
        ("extends: my.yaml", "extends itself"),
        ("vad: silero\nvad: webrtc", "my.yaml, line 2: vad is set twice"),
        ("llm:\n  model: [", "my.yaml, line 2"),
        pytest.param(
            "llm: " + "{a: " * 300 + "}" * 300, "my.yaml: it is nested more than 64 deep", id="deep"
        ),
        pytest.param(
            "llm: " + "{a: " * 900 + "}" * 900, "my.yaml: it is nested more than 64 deep", id="deeper"
        ),
        ("- a list", "my.yaml: expected keys and values"),
        ("llm: !!python/object:os.system {}", "my.yaml, line 1"),
        ("llm: &a [*a]", "my.yaml: it is nested more than 64 deep"),
        pytest.param(
            "a: &a [" + "1," * 200 + "]\nb: [" + "*a," * 200 + "]", "it holds more than", id="aliases"
        ),
        ("llm: {type: 'nowhere.py:X'}", "my.yaml: llm.type: cannot import"),
        ("llm: {type: 'json:JSONDecoder'}", "must be a subclass of s2s.Handler"),
        (REMOTE + ', api_key: "${UNSET_KEY}"}', "llm.api_key: the environment variable UNSET_KEY is not set"),
        pytest.param("#" * (1 << 21), "larger than 1 MiB", id="huge"),
    ],
)
def test_a_slip_gets_the_file_the_key_and_the_nearest_name(load, text, message):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert message in str(error.value)


def test_a_slip_is_blamed_on_the_layer_that_made_it(load):
    with pytest.raises(ConfigError, match=r"^--set: llm\.sed: "):
        load("llm: {seed: 1}", "llm.sed=2")
    with pytest.raises(ConfigError, match=r"my\.yaml: llm\.sed: "):
        load("llm: {sed: 1}", "llm.seed=2")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = "conversation:\n  greeting: |\n    Café\n    open\n"
    assert load(text.replace("\n", " \r\n").replace("  ", "\t"), encoding=encoding) == load(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("# later\n", "my.yaml sets nothing"),
        ("llm:\n    seed: 1\n\ttemperature: 0", "my.yaml, line 3: a tab"),
    ],
)
def test_a_doubtful_file_gets_a_warning(load, caplog, text, warning):
    load(text)
    assert warning in caplog.text


def test_an_emoji_that_a_json_writer_escaped_is_one_character(load):
    assert load('{"conversation": {"greeting": "Hi \\ud83d\\ude00"}}').conversation.greeting == "Hi 😀"


def test_the_resolved_config_keeps_its_accents_on_an_ascii_terminal(load, monkeypatch):
    config = load("conversation: {greeting: Café}")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert load(as_yaml(config), encoding="ascii").conversation.greeting == "Café"


def test_piper_admits_few_speech_requests_unless_told(load):
    configs = [load(""), load("tts: qwen3"), load("server: {max_speech_requests: 99}")]
    assert [config.server.max_speech_requests for config in configs] == [8, 512, 99]


def test_secrets_are_used_but_never_shown(load, monkeypatch):
    monkeypatch.setenv("LLM_KEY", "hunter2")
    text = REMOTE.replace("//", "//me:hunter2@") + ', api_key: "${LLM_KEY}"}\n'
    config = load(text + "server: {ice_servers: [{urls: 'turn:h', credential: hunter2}]}")
    assert "hunter2" not in as_yaml(load("mqtt: {username: me, password: hunter2}"))
    assert config.llm.options["api_key"] == "hunter2"
    assert "hunter2" not in as_yaml(config)


@pytest.mark.parametrize("preset", ["cpu", "cuda", "mac"])
def test_the_resolved_config_reads_back_the_same(load, preset):
    shown = as_yaml(load_config(preset, ["conversation.greeting=It costs $${5}: no"]))
    assert yaml.safe_load(as_yaml(load(shown))) == yaml.safe_load(shown)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_loads(path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert load_config(path).llm.handler


@pytest.mark.slow
def test_a_handler_can_come_from_an_entry_point(tmp_path):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[s2s.llm]\nparrot = s2s_pipelines.bench.stages:FixedLLM\n")
    script = (
        "from s2s_pipelines import Assistant; from tests.pipelines.tools.rig import stages\n"
        "print(*Assistant('cpu', **stages(llm={'type': 'parrot', 'text': 'Hi.'})).chat('Hello'))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT) == b"Hi.\n"


def test_a_missing_extra_gives_the_install_command(load, monkeypatch):
    monkeypatch.delenv("S2S_SETUP", raising=False)
    monkeypatch.setitem(sys.modules, "webrtcvad", None)
    with pytest.raises(S2SError, match=r"pip install .*\[webrtcvad\]"):
        Assistant(load("vad: webrtc"))


@pytest.mark.slow
def test_checking_any_preset_imports_no_model_library():
    script = (
        "import sys, s2s_pipelines.cli.app; from s2s_pipelines.config import load_config\n"
        "for preset in ('cpu', 'cuda', 'mac'): load_config(preset)\n"
        "print({'torch', 'mlx', 'onnxruntime', 'ctranslate2', 'piper', 'av', 'aiortc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_fallback_is_a_stage_of_its_own(load, monkeypatch):
    text = REMOTE + ", deadline: 2, fallback: {type: local, seed: 1}}"
    config = load(text, "llm.fallback.temperature=0")
    assert (config.llm.deadline, config.llm.fallback.options) == (2, {"seed": 1, "temperature": 0})
    assert load(as_yaml(config)).llm.fallback.options["seed"] == 1
    swapped = load(text, "llm.fallback.type=transformers")
    monkeypatch.delenv("S2S_SETUP", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(S2SError, match="needs the torch extra"):
        Assistant(swapped)
    assert swapped.llm.fallback.options == {}
    assert load(text, "llm.fallback=null").llm.fallback is None


def test_a_config_never_runs_a_file_from_the_current_folder(load, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "downloads").mkdir()
    (elsewhere / "mine.py").write_text("from tests.fakes import LevelVAD")
    monkeypatch.chdir(elsewhere)
    with pytest.raises(ConfigError, match=f"cannot import {tmp_path}/mine.py"):
        load("vad: mine.py:LevelVAD")
    assert load("", "vad.type=mine.py:LevelVAD").vad.handler.__name__ == "LevelVAD"
