"""What the LLM and the log learn of a tool's failure, and which tools are offered."""

import logging
import select
import socket
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from s2s import S2SError, events
from tests.pipelines.tools.rig import ask
from tests.pipelines.tools.test_mcp import ADD, Remote
from tests.waiting import wait_until

FAILED = "Error: the tool failed. It may have done part of its work."
FAULTY = {"command": sys.executable, "args": [str(Path(__file__).with_name("faulty_mcp_server.py"))]}
WORDS = '{"words": "marmalade"}'


def result(assistant, line):
    """What the LLM is given, before anything makes it fit to speak."""
    seen = []
    assistant.on_event(lambda _, event: isinstance(event, events.ToolFinished) and seen.append(event.result))
    ask(assistant, line)
    return seen[0]


def plain(words: str) -> None:
    """Fail."""
    raise ConnectionError(f"postgres://app:hunter2@db {words}")


async def awaited(words: str) -> None:
    """Fail."""
    plain(words)


@pytest.mark.parametrize("tool", [plain, awaited])
def test_an_exceptions_text_never_reaches_the_llm(make, caplog, tool):
    caplog.set_level(logging.DEBUG)
    assistant = make(tools=[tool])
    assert result(assistant, f"{tool.__name__} {WORDS}") == FAILED
    assert f"The tool {tool.__name__} failed: ConnectionError" in caplog.text
    assert (
        "test_tool_safety.py" in caplog.text
        and "hunter2" not in caplog.text
        and "marmalade" not in caplog.text
    )


def test_an_s2s_error_is_for_the_llm_but_its_credentials_are_not(make):
    def refuse() -> None:
        """Refuse."""
        raise S2SError("No table is free at postgres://app:hunter2@db")

    assert result(make(tools=[refuse]), "refuse") == "Error: No table is free at postgres://***@db"


def test_a_validation_error_in_the_body_is_not_a_bad_argument(make):
    class Receipt(BaseModel):
        amount: int

    class Bank:
        paid = ()

        def pay(self, amount: int) -> Receipt:
            """Pay."""
            self.paid += (amount,)
            return Receipt(amount="unknown")

    assistant = make(tools=[(bank := Bank()).pay])
    assert result(assistant, 'pay {"amount": "lots"}').startswith("Error: amount: Input should be")
    assert result(assistant, 'pay {"amount": "5"}') == FAILED
    assert bank.paid == (5,)


def test_the_llm_and_the_operator_are_told_of_a_result_that_is_cut(make, caplog):
    def orders(size: int) -> str:
        """List them."""
        return ("ab " * size)[:size]

    assistant = make(tools=[orders])
    assert result(assistant, 'orders {"size": 4000}') == orders(4000) and "4,000" not in caplog.text
    kept, note = result(assistant, 'orders {"size": 4001}').split("\n")
    assert kept == orders(4000) and "tell the user" in note
    assert "first 4,000 of 4,001" in note and "first 4,000 of 4,001" in caplog.text


@pytest.mark.slow
def test_an_mcp_failure_shows_no_secret_and_logs_no_words(make, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    assistant = make(tools={"mcp": {"db": FAULTY}})
    wait_until(lambda: "The MCP server db wrote: Starting, with postgres://***@db" in caplog.text)
    assert result(assistant, f"crash {WORDS}") == "Error: Error executing tool crash"
    assert result(assistant, f"break_protocol {WORDS}").startswith("Error: the tool's server failed.")
    assert result(assistant, "relay").endswith("cannot reach postgres://***@db")
    wait_until(lambda: "db wrote: (its message is logged only" in caplog.text)
    assistant.close()
    logged = caplog.text + capfd.readouterr().err
    assert "The MCP server db failed: MCPError" in logged
    assert "hunter2" not in logged and "marmalade" not in logged


@pytest.mark.slow
def test_a_destructive_mcp_tool_is_offered_only_when_it_is_named(make, caplog):
    assistant = make(tools={"mcp": {"db": FAULTY}})
    assert list(assistant.tools) == ["crash", "break_protocol", "relay", "look"]
    assert result(assistant, "erase") == "Error: there is no tool 'erase'."
    assert "destructive: erase. " in caplog.text and "tools.mcp.db.only" in caplog.text
    assert result(make(tools={"mcp": {"db": FAULTY | {"only": ["erase"]}}}), "erase") == "Erased."


@pytest.mark.slow
def test_an_mcp_server_on_loopback_is_reached_without_the_proxy(make, monkeypatch, request):
    request.addfinalizer((remote := Remote()).stop)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert result(make(tools={"mcp": {"a": remote.config}}), ADD) == "That makes 5."
        assert not select.select([proxy], [], [], 0)[0]
