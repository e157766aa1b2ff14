"""A config's values arrive as they were written, and its credentials go only where they were meant to."""

from pathlib import Path

import pytest
import yaml

from s2s import Handler
from s2s.privacy import credentials
from s2s_pipelines.config import ConfigError, as_yaml, load_config

OWN = f"{__file__}:Own"
KEYED = """
llm:
  type: openai
  model: m
  base_url: https://llm.invalid/v1
  api_key: hunter2
  extra_body: {accessToken: hunter2, top_k: 3}
  fallback: {type: openai, model: m, api_key: hunter2}
mqtt: {host: broker.invalid, username: me, password: hunter2}
tools: {mcp: {shop: {url: "https://shop.invalid/mcp", headers: {X-Shop: hunter2}}}}
"""


class Own(Handler):
    def __init__(self, file: str = "", prompt: str = "", token: str = "", folder: Path | None = None):
        pass

    def process(self, items, job):
        return items


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_known", frozenset())

    def load(text, *overrides):
        (tmp_path / "my.yaml").write_text("extends: cpu\n" + text)
        return load_config(tmp_path / "my.yaml", overrides)

    return load


@pytest.mark.parametrize("password", ["a\u00a0b", "\u00a0a:\u00a0b\u00a0", "a\u200bb", "a:\tb\t#c"])
@pytest.mark.parametrize("quote", "'\"")
def test_odd_spaces_are_mended_around_a_value_and_kept_within_it(load, password, quote):
    text = (
        f"mqtt:\u00a0\n\u00a0\u00a0username:\tme\n\u200b  password:\u00a0{quote}{password}{quote}\u00a0# new"
    )
    mqtt = load(text).mqtt
    assert (mqtt.username, mqtt.password) == ("me", password)


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2", "!hunter2!x", '"hunter2', "hunter2: x"])
def test_a_password_that_yaml_cannot_read_is_not_repeated(load, password):
    with pytest.raises(ConfigError, match=r"my\.yaml, line 4: ") as refused:
        load(f"mqtt:\n  username: me\n  password: {password}")
    assert "hunter2" not in str(refused.value)


def test_an_override_with_a_colon_is_explained_and_not_repeated(load):
    with pytest.raises(ConfigError) as refused:
        load("", "mqtt.password:hunter2")
    shown = credentials.redact(str(refused.value))
    assert shown == "--set mqtt.password: expected NAME=VALUE, such as tts.type=piper"


@pytest.mark.parametrize("form", ["Ça va\u00a0?", "|-\u00a0\n    Ça va\u00a0?"])
def test_a_no_break_space_is_kept_in_unquoted_text(load, form):
    assert load(f"conversation:\n  greeting: {form}").conversation.greeting == "Ça va\u00a0?"


@pytest.mark.parametrize("text", ["./configure comes first.", "./", "~/notes", "../x"])
def test_text_that_begins_like_a_path_stays_text(load, text):
    remote = f"type: openai, base_url: 'http://127.0.0.1:1', model: {text}, api_key: {text}"
    config = load(
        f"conversation: {{instructions: {text}, greeting: {text}}}\n"
        f"llm: {{{remote}, extra_body: {{stop: [{text}]}}}}\n"
        f"tts: {{type: qwen3, instruct: {text}}}\n"
        f"tools: {{mcp: {{a: {{command: a, env: {{A_TOKEN: {text}}}}}}}}}"
    )
    llm = config.llm.options
    assert {config.conversation.instructions, config.conversation.greeting} == {text}
    assert {llm["model"], llm["api_key"], *llm["extra_body"]["stop"], config.tts.options["instruct"]} == {
        text
    }
    assert config.tools.mcp["a"].env == {"A_TOKEN": text}


def test_paths_start_from_the_file_that_names_them(load, tmp_path):
    config = load(
        "llm: {model: ./my model}\n"
        "tts: {type: qwen3, voices_dir: ./my voices, fallback: {type: piper, voice: ./v}}\n"
        f"insert: {{after_llm: {{type: '{OWN}', file: ./a, folder: ./b c, prompt: ./d is e, token: ./f}}}}"
    )
    assert config.llm.options["model"] == str(tmp_path / "my model")
    assert config.tts.options["voices_dir"] == tmp_path / "my voices"
    assert config.tts.fallback.options["voice"] == str(tmp_path / "v")
    expected = {"file": str(tmp_path / "a"), "folder": tmp_path / "b c", "prompt": "./d is e", "token": "./f"}
    assert config.insert.after_llm[0].options == expected


@pytest.mark.parametrize(
    ("override", "dropped"),
    [
        ("llm.base_url=https://other.invalid/v1", ["llm.api_key", "llm.extra_body"]),
        ("llm.base_url=http://llm.invalid/v1", ["llm.api_key", "llm.extra_body"]),
        ("llm.base_url=https://llm.invalid:8443/v1", ["llm.api_key", "llm.extra_body"]),
        ("llm.base_url=https://LLM.invalid:443/v2", []),
        ("llm.fallback.base_url=http://127.0.0.1:1", ["llm.fallback.api_key"]),
        ("llm.fallback.base_url=https://api.openai.com/v1/", []),
        ("mqtt.host=other.invalid", ["mqtt.username", "mqtt.password"]),
        ("mqtt.port=1884", []),
        ("tools.mcp.shop.url=https://other.invalid/mcp", ["tools.mcp.shop.headers"]),
    ],
)
def test_another_server_inherits_no_credential(load, caplog, override, dropped):
    config = load(KEYED, override)
    assert [message.split()[0] for message in caplog.messages] == dropped
    kept = 5 - len(set(dropped) - {"mqtt.username"})
    assert as_yaml(config, secrets=True).count("hunter2") == kept
    assert config.llm.options["extra_body"]["top_k"] == 3


def test_a_key_that_comes_with_the_new_server_is_used(load):
    config = load(KEYED, "llm.base_url=https://other.invalid", "llm.api_key=new")
    assert config.llm.options["api_key"] == "new"


def test_the_resolved_config_hides_secrets_and_shows_variables_by_name(load, monkeypatch):
    monkeypatch.setenv("WHO", "hunter1")
    monkeypatch.setenv("PORT", "4711")
    config = load("""
llm:
  type: openai
  model: m
  base_url: https://me:hun@ter2@llm.invalid/v1?sig=hunter3&code=hunter4
  max_tokens: 9
  extra_body: {accessToken: hunter5, clientSecret: [hunter6], user: "id-${WHO}"}
conversation: {wake_phrase: "${WHO}", greeting: "It costs $${5}"}
server: {port: "${PORT}", certificate: c.pem, private_key: k.pem}
tools:
  mcp: {a: {command: a, args: [--auth-token, hunter7, --password=hunter8, "${WHO}"], env: {A: hunter9}}}
""")
    shown = as_yaml(config)
    assert "hun" not in shown and "ter2" not in shown and "4711" not in shown
    data = yaml.safe_load(shown)
    assert data["llm"]["base_url"] == "https://***@llm.invalid/v1?sig=***&code=***"
    assert (data["llm"]["max_tokens"], data["llm"]["extra_body"]["user"]) == (9, "id-${WHO}")
    assert (data["server"]["port"], Path(data["server"]["private_key"]).name) == ("${PORT}", "k.pem")
    assert load(shown.partition("\n")[2]).conversation == config.conversation
