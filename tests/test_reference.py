"""The reference pages name every key, option, field, event, route and command, and none that is gone."""

import dataclasses
import inspect
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_args

import pytest
import typer
from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import s2s
from s2s import Handler, Job, Settings, events
from s2s_handlers._engine.models.qwen3_tts.profiles import PROFILES
from s2s_pipelines import Agent, Assistant, Call
from s2s_pipelines.cli.app import app
from s2s_pipelines.config import Config, Stage
from s2s_pipelines.config.phone import TWILIO_PATH
from tests.pipelines.server.conftest import running
from tests.pipelines.tools.rig import stages

ROOT = Path(__file__).resolve().parents[1]
STAGES = [name for name, field in Config.model_fields.items() if field.annotation in (Stage, Stage | None)]
# Only a Realtime client can cause these, and they are not public.
INTERNAL_EVENTS = {"IdleTimeout", "MessageRetrieved", "MessageDeleted", "ReplyTruncated"}


def page(name, heading=None):
    text = (ROOT / "docs" / "reference" / f"{name}.md").read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def rows(text):
    """The cells of each table row."""
    lines = re.findall(r"^\|(.*)\|$", text, re.MULTILINE)
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def names(text):
    """What is written as code, up to any arguments."""
    return re.findall(r"`([^`( ]+)[^`]*`", text)


def first_column(text):
    return {name for row in rows(text) for name in names(row[0])}


def fields(kind):
    return {field.name for field in dataclasses.fields(kind)}


def shown(value):
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def source(*folders):
    return "".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))


def config_defaults():
    for name, field in Config.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if (
                isinstance(kind, type)
                and issubclass(kind, BaseModel)
                and kind is not Stage
                and name != "agents"
            ):
                yield from ((f"{name}.{key}", inner.default) for key, inner in kind.model_fields.items())


def entry_keys(section, key):
    """The keys of each named entry under `section.key`."""
    annotation = Config.model_fields[section].annotation
    model, *_ = get_args(annotation) or [annotation]
    return set(get_args(model.model_fields[key].annotation)[1].model_fields)


def test_config_keys_and_their_defaults():
    listed = {key: row[1] for row in rows(page("config")) for key in names(row[0]) if "." in key}
    defaults = dict(config_defaults())
    assert listed.keys() == defaults.keys()
    for key, default in defaults.items():
        if isinstance(default, bool | int | float | str) and key != "conversation.instructions":
            assert shown(default) in re.split(r"[,;] (?=\d)", listed[key].lower()), key
    stage_keys = Stage.model_fields.keys() - {"type", "options", "defaults", "handler", "instance"}
    assert {*stage_keys, *entry_keys("tools", "mcp"), "pronounce"} <= first_column(page("config"))
    agent_keys = get_args(Config.model_fields["agents"].annotation)[1].model_fields.keys()
    assert first_column(page("config", "Agents")) == {*agent_keys, "on_call"}
    assert agent_keys == fields(Agent) - {"name"}
    assert first_column(page("mqtt", "Topics as tools")) == entry_keys("mqtt", "tools")


@pytest.mark.parametrize(
    ("place", "handlers"),
    [
        (("handlers", "Whisper"), "stt.engine stt.faster-whisper stt.mlx stt.transformers"),
        (("handlers", "In-process LLMs"), "llm.engine llm.local llm.mlx llm.transformers"),
        (("handlers", "microWakeWord"), "wake.microwakeword"),
        (("handlers", "Piper"), "tts.piper"),
        (("handlers", "OpenAI-compatible servers"), "stt.openai stt.openai-realtime llm.openai tts.openai"),
        (("qwen3-tts", "Options"), "tts.qwen3"),
    ],
)
def test_handler_options_and_their_defaults(place, handlers):
    text, options = page(*place), set()
    for stage, name in (handler.split(".") for handler in handlers.split()):
        for option in inspect.signature(entry_points(group=f"s2s.{stage}")[name].load()).parameters.values():
            options.add(option.name)
            if isinstance(option.default, int | float | str) and option.default != "auto":
                own_rows = re.search(rf"^\|[^|]*`{option.name}`.*(\n\| \|.*)*", text, re.MULTILINE)
                assert own_rows and shown(option.default) in own_rows[0].lower(), (name, option.name)
    assert first_column(text) == options


def test_handler_types():
    listed, row_stages = set(), []
    for stage, kind, *_ in rows(page("handlers").split("\n## ")[0])[2:]:
        row_stages = names(stage) or row_stages
        listed |= {(each, kind.strip("`")) for each in row_stages}
    assert listed == {(stage, name) for stage in STAGES for name in entry_points(group=f"s2s.{stage}").names}


def test_engine_profiles():
    (_, *columns, _), _, *body = rows(page("engine", "Qwen3-TTS profiles").replace("`", ""))
    for name, profile in PROFILES.items():
        listed = {row[0]: row[1 + columns.index(name)] for row in body}
        assert listed == {key: shown(value) for key, value in profile}


def test_everything_that_s2s_exports_is_named():
    text = page("python-api") + page("handler-api")
    assert [name for name in s2s.__all__ if not re.search(rf"`(s2s\.)?{name}\b", text)] == []


def test_members_of_assistant_call_and_job_exist():
    with Assistant(**stages()) as assistant, assistant.call() as call:
        assert isinstance(call, Call)
        owners = {"assistant": assistant, "call": call, "job": Job()}
        listed = re.findall(r"`(assistant|call|job)\.(\w+)", page("python-api") + page("handler-api"))
        assert len(listed) > 30
        assert [name for owner, name in listed if not hasattr(owners[owner], name)] == []


def test_fields_of_settings_and_messages():
    assert first_column(page("python-api", "Settings")) == fields(Settings)
    _, _, *body = rows(page("python-api", "Messages"))
    listed = {row[0].strip("`"): set(names(re.sub(r"\(.*?\)", "", row[1]))) for row in body}
    exported = [name for name in s2s.__all__ if dataclasses.is_dataclass(getattr(s2s, name))]
    assert listed == {name: fields(getattr(s2s, name)) for name in exported if name != "Settings"}


def test_events():
    body = rows(page("python-api", "Events"))
    listed = {name.removeprefix("events."): names(row[1]) for row in body for name in names(row[0])}
    assert listed.keys() == {kind.__name__ for kind in get_args(events.Event)} - INTERNAL_EVENTS
    for name, promised in listed.items():
        assert set(promised) <= fields(getattr(events, name)), name
    assert {*get_args(events.DropReason), *get_args(events.Outcome)} <= set(names(page("python-api")))


def test_members_of_handler():
    members = {name for name in vars(Handler) if not name.startswith("_")} - {"process"}
    assert first_column(page("handler-api", "Optional members")) == members | {"speak_without_waiting"}


def test_realtime_events():
    unions = RealtimeClientEvent, RealtimeServerEvent
    classes = [kind for union in unions for kind in get_args(get_args(union)[0])]
    types = {get_args(kind.model_fields["type"].annotation)[0] for kind in classes}
    standard = {name for name in types if "mcp_" not in name}
    listed = set(names(page("realtime")))
    assert len(standard) > 40 and standard <= listed
    ours = set(re.findall(r'"(s2s\.\w+)"', source("s2s/transports/realtime")))
    assert ours == {name for name in listed if name.startswith("s2s.")}


def test_routes():
    routes = set(re.findall(r'"(/[\w/{}-]*)"', source("pipelines/s2s_pipelines/server")))
    routes |= {TWILIO_PATH}
    routes -= {"/page/", "/v1/realtime/calls/{call_id}", "/dev/shm"}  # a prefix, a Location header, a folder
    text = page("server") + page("realtime") + page("speech-api")
    assert routes == set(re.findall(r"`(?:GET |POST )?(/[\w/{}-]*)`", text))


def test_metrics():
    with running() as server:
        families = text_string_to_metric_families(server.request("GET", "/metrics").text)
    ours = {it.name for it in families if it.name.startswith("s2s_") and not it.name.endswith("_created")}
    listed = first_column(page("server", "Metrics")) - {"process_*"}
    assert {name.removesuffix("_total") for name in listed} == ours


def commands(command, path="s2s"):
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def test_commands_and_their_options():
    text, found = page("cli"), dict(commands(typer.main.get_command(app)))
    assert {name for row in rows(text) for name in re.findall(r"`(s2s .*?)`", row[0])} == found.keys()
    options = {path: {it for param in found[path].params for it in param.opts} for path in found}
    listed = set(re.findall(r"--[a-z][\w-]*", text)) - {"--help", "--version"}
    assert listed <= set().union(*options.values())
    for path, own in options.items():
        if not path.startswith("s2s bench"):  # --help lists those
            assert {option for option in own if option.startswith("--")} <= listed, path
