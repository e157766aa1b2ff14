import asyncio
import sys
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from s2s import S2SError
from s2s_pipelines.config import ConfigError, as_yaml, load_config
from tests.pipelines.tools.rig import ask

SOURCE = '''
from __future__ import annotations
import socket
from typing import Literal

def weather(city: str, unit: Literal["C", "F"] = "C") -> str:
    """The weather."""
    return f"9 {unit} in {city}"
def silent(city: str): pass
def untyped(city): "Doc."
def starred(*cities: str): "Doc."
def odd(plug: socket.socket): "Doc."
def unknown(city: Nowhere): "Doc."
def lazy(): "Doc."; yield 1
LIMIT = 3
'''


class Guest(BaseModel):
    name: str


def book(
    day: date, guest: Guest, seats: Annotated[int, Field(ge=1, description="At the table.")] = 2
) -> dict:
    """Book a table.

    Ask for the day first.
    """
    return {"weekday": day.strftime("%A"), "for": guest.name, "seats": seats}


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "mine.py").write_text(SOURCE)
        (tmp_path / "my.yaml").write_text(f"extends: cpu\n{text}")
        return tmp_path / "my.yaml"

    return write


def test_a_function_beside_the_config_is_offered_and_run(make, config, tmp_path):
    assistant = make(config("tools: [mine.py:weather]"))
    assert list(assistant.chat(["tools", 'weather {"city": "Oslo"}'])) == ["weather", "9 C in Oslo"]
    assert f"- {tmp_path}/mine.py:weather" in as_yaml(assistant.config)


def test_the_schema_comes_from_the_annotations_and_the_docstring():
    (function,) = load_config("cpu", [f"tools.functions={__name__}:book"]).tools.functions
    schema = function.spec.parameters
    assert (function.spec.name, function.spec.description) == (
        "book",
        "Book a table.\n\nAsk for the day first.",
    )
    assert (schema["type"], schema["required"]) == ("object", ["day", "guest"])
    assert schema["properties"]["day"] == {"type": "string", "format": "date"}
    seats = {"type": "integer", "minimum": 1, "default": 2, "description": "At the table."}
    assert schema["properties"]["seats"] == seats


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (
            '{"day": "2026-01-02", "guest": {"name": "Zoë"}, "seats": "3"}',
            '{"weekday":"Friday","for":"Zoë","seats":3}',
        ),
        (
            '{"day": "2026-01-02", "guest": {"name": "A"}, "seats": 0}',
            "Error: seats: Input should be greater",
        ),
        ('{"day": "2026-01-02", "guest": {"name": "A"}, "pets": 1}', "Error: pets: Unexpected keyword"),
        ("", "Error: day: Missing required argument; guest: Missing"),
        ('{"day": ', "Error: arguments: Invalid JSON"),
    ],
)
def test_arguments_are_converted_or_refused_by_name(make, arguments, answer):
    assert ask(make(tools=[book]), f"book {arguments}").startswith(answer)


def test_a_stray_argument_to_a_tool_that_takes_none_is_ignored(make):
    def clock() -> str:
        """The time."""
        return "Noon."

    assert list(make(tools=[clock]).chat(['clock {"zone": "here"}', "clock null"])) == ["Noon.", "Noon."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools: [mine.py:wether]", "no function 'wether'. Did you mean weather?"),
        ("tools: [weather]", "my.yaml: tools.functions.0: expected file.py:function"),
        ("tools: [gone.py:weather]", "my.yaml: tools.functions.0: cannot import"),
        ("tools: [mine.py:LIMIT]", "expected a function"),
        ("tools: [3]", "expected a function"),
        ("tools: [mine.py:silent]", "a docstring"),
        ("tools: [mine.py:untyped]", "untyped(city): each argument must be named and have a type"),
        ("tools: [mine.py:starred]", "each argument must be named"),
        ("tools: [mine.py:odd]", "odd takes what JSON cannot give"),
        ("tools: [mine.py:unknown]", "Nowhere"),
        ("tools: [mine.py:lazy]", "not yield"),
        ("tools: {function: mine.py:weather}", "tools.function: unknown key. Did you mean functions?"),
        ("tools: {mcp: {a: {comand: x}}}", "tools.mcp.a.comand: unknown key. Did you mean command?"),
        ("tools: {mcp: {a: {}}}", "tools.mcp.a: give either a command"),
        ("tools: {mcp: {a: {command: x, headers: {a: b}}}}", "give either a command"),
        ("tools: {mcp: {a: {url: localhost}}}", "must begin with http"),
    ],
)
def test_a_slip_is_found_with_the_config(config, text, message):
    with pytest.raises(ConfigError) as error:
        load_config(config(text))
    assert message in str(error.value)


def test_two_functions_of_one_name_are_refused(make):
    with pytest.raises(ConfigError, match=r"both .*:book and .*:book offer book"):
        make(tools=[book, book])


def test_async_functions_share_a_loop_that_outlives_their_failures(make):
    loops = []

    async def note(then: Literal["return", "raise", "exit"]) -> None:
        """Note the loop."""
        loops.append(asyncio.get_running_loop())
        if then == "raise":
            raise S2SError("no such room")
        if then == "exit":
            sys.exit(1)

    answers = make(tools=[note]).chat(f'note {{"then": "{then}"}}' for then in ("raise", "exit", "return"))
    assert list(answers) == ["Error: no such room", "Error: the tool tried to exit", "Done."]
    assert len(loops) == 3 and len(set(loops)) == 1


def test_a_slow_tool_times_out_and_an_async_one_is_cancelled(make):
    released, cancelled = threading.Event(), threading.Event()

    def block() -> None:
        """Block."""
        released.wait(30)

    async def hang() -> None:
        """Hang."""
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    answers = list(make(tools={"functions": [block, hang], "timeout": 0.05}).chat(["block", "hang"]))
    released.set()
    assert [answer.startswith("Error: no answer in 0.05 s") for answer in answers] == [True, True]
    assert cancelled.wait(30)


def test_mcp_secrets_are_hidden(config, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "hunter2hunter2")
    text = """tools:
  mcp:
    a:
      command: run
      args: [--api-key, hunter2, --token=hunter2, "Auth: Bearer hunter2", x]
      env: {PAT: hunter2}
    b: {url: "http://127.0.0.1/${HOOK_TOKEN}/mcp", headers: {Cookie: hunter2}}"""
    shown = as_yaml(load_config(config(text)))
    assert "hunter2" not in shown
    assert all(kept in shown for kept in ("--api-key", "- x", "PAT", "Cookie"))
    assert "url: http://127.0.0.1/${HOOK_TOKEN}/mcp" in shown  # the variable's name, and not its value
