"""Any config loads, or is refused by name. S2S_FUZZ=100000 makes it a long run."""

import os

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from s2s_pipelines.config import ConfigError, as_yaml, hardware, load_config

FULL = """
extends: cpu
stt: {type: openai, model: m, base_url: "http://127.0.0.1:1", deadline: 2, fallback: faster-whisper}
llm: {type: openai, model: m, api_key: k, extra_body: {a: [1]}, fallback: {type: local, seed: 1}}
tts: {type: qwen3, backend: cpu, engine: {batch_rows: 2}}
insert: {after_llm: [{type: "s2s.text:Clauses"}]}
conversation: {wake_phrase: [hey], apology: Oh., language: de, min_wait: 1}
tools: {mcp: {one: {command: x, args: [a], env: {A: b}}}, timeout: 1}
models: {cache_dir: here}
server: {certificate: c.pem, ice_servers: [{urls: "stun:h"}], allowed_origins: a}
mqtt:
  prefix: a/b
  ca_certificate: ca.pem
  tools:
    light: {topic: t, description: d, payloads: {on: {a: 1}}}
    heat: {topic: t, description: d, range: [1, 2]}
"""
WORDS = [
    *(
        "type",
        "fallback",
        "deadline",
        "extends",
        "model",
        "cpu",
        "openai",
        "mqtt",
        "payloads",
        "",
        " ",
        "a:b",
    ),
    *(
        ":",
        "..:x",
        "x.py:X",
        "~x",
        "~/",
        "./\0",
        "../",
        "${",
        "${PATH}",
        "$${A}",
        "\ud800",
        "é" * 300,
        "#",
        "1e999",
    ),
]
MARKS = [
    *":-[]{}#&*!|>'\"%@`,?\t\n\0\x85\ufeff",
    *(
        "<<: ",
        "&a ",
        "*a ",
        "!!set ",
        "!!binary ",
        "!!timestamp ",
        "!!int ",
        "!!float ",
        "!!bool ",
        "!!omap ",
    ),
    *("? [a]: ", "---\n", '"\\ud800"', '"\\U99999999"', "[" * 600, "9" * 5000, "null", "1.0e+999"),
]
words = st.sampled_from(WORDS)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.binary(max_size=2) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words | st.integers(0, 1), inner, max_size=2),
    max_leaves=4,
)
fuzz = settings(
    max_examples=int(os.environ.get("S2S_FUZZ", 30)), phases=[Phase.generate]
)  # shrinking is slow


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [(*path, key), *places(item, (*path, key))]]


BASE = yaml.load(FULL, yaml.BaseLoader)
paths = st.sampled_from(places(BASE))


@pytest.fixture(scope="module")
def loads_or_is_refused(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "any.yaml"

    def check(text, *overrides):
        path.write_bytes(text.encode(errors="surrogatepass"))
        try:
            config = load_config(path, overrides)
        except ConfigError as error:
            assert str(error).startswith((str(path), "--set")), error
            return False
        assert as_yaml(config).encode()
        return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "detect", lambda: hardware.Hardware(2, 8))
        assert check(FULL)
        yield check


@fuzz
@given(paths, st.none() | words, values)
def test_any_value_in_any_place(loads_or_is_refused, path, new_key, value):
    content = section = yaml.load(FULL, yaml.BaseLoader)
    for key in path[:-1]:
        section = section[key]
    section[new_key if new_key and isinstance(section, dict) else path[-1]] = value
    loads_or_is_refused(yaml.safe_dump(content, sort_keys=False))


@fuzz
@given(st.lists(st.tuples(st.integers(0, len(FULL)), st.integers(0, 3), st.sampled_from(MARKS)), max_size=2))
def test_any_damage_to_the_text(loads_or_is_refused, edits):
    text = FULL
    for at, cut, mark in edits:
        at = text.find(" ", at) + 1 if len(mark) > 1 else at  # where a value begins
        text = text[:at] + mark + text[at + cut :]
    loads_or_is_refused(text)


@fuzz
@given(
    st.lists(
        st.tuples(paths, words | st.sampled_from(MARKS), st.sampled_from(["%s", "[%s]", "{%s}"])), max_size=2
    )
)
def test_any_override(loads_or_is_refused, overrides):
    loads_or_is_refused(
        FULL, *(f"{'.'.join(map(str, path))}={form % text}" for path, text, form in overrides)
    )
