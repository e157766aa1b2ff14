"""What every LLM is sent: the order of the messages, tool calls, and the tools' schemas."""

import json
import re
from enum import Enum
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from s2s import Message, Tool, ToolCall
from s2s_handlers.llm._order import AFTER_TOOL, CALL_BEGINS, NOTHING_NEW, in_order
from s2s_handlers.llm._wire import message_fields, tool_fields

FOLLOWS = {
    None: {"system", "user"},
    "system": {"user"},
    "user": {"assistant", None},
    "assistant": {"user", "tool"},
    "tool": {"assistant", "tool", None},
}
scripts = st.lists(st.sampled_from(["system", "user", "assistant", "tool"]), max_size=8)


def messages(roles):
    found = []
    for index, role in enumerate(roles):
        if role == "tool":
            found.append(Message("assistant", "", (ToolCall("read", "{}", f"call{index}"),)))
        found.append(Message(role, f"<{index}>", call_id=f"call{index}" if role == "tool" else None))
    return found


def shown(roles):
    return [(message.role, message.text) for message in in_order(messages(roles.split()))]


@given(scripts, st.booleans(), st.booleans())
def test_any_conversation_comes_out_in_order_with_all_of_its_words(roles, tools, system):
    ordered = in_order(messages(roles), tools=tools, system=system)
    found = [message.role for message in ordered]
    assert all(after in FOLLOWS[before] for before, after in pairwise([None, *found, None]))
    assert (tools or "tool" not in found) and (system or "system" not in found)
    assert sum(len(message.tool_calls) for message in ordered) == found.count("tool")
    assert re.findall(r"<(\d)>", " ".join(m.text for m in ordered)) == list(map(str, range(len(roles))))


@given(scripts, scripts)
def test_what_comes_later_changes_nothing_before_it(earlier, later):
    before = in_order(messages([*earlier, "user"]))
    assert in_order(messages([*earlier, "user", "assistant", *later]))[: len(before)] == before


def test_each_repair():
    assert shown("system assistant user") == [
        ("system", "<0>"),
        ("user", CALL_BEGINS),
        ("assistant", "<1>"),
        ("user", "<2>"),
    ]
    assert shown("system system") == [("system", "<0>\n\n<1>"), ("user", CALL_BEGINS)]
    assert shown("user assistant system user")[2:] == [("user", "[System message: <2>]\n\n<3>")]
    assert shown("user assistant")[2:] == [("user", NOTHING_NEW)]
    assert shown("user tool user")[2:] == [("tool", "<1>"), ("assistant", AFTER_TOOL), ("user", "<2>")]


@pytest.mark.parametrize("arguments", ['{"city": ', "", "[1]", '{"a": NaN}', "[" * 5000], ids=range(5))
def test_arguments_that_are_no_json_object_are_resent_as_an_empty_one(arguments):
    message = Message("assistant", "", (ToolCall("read", arguments, "a"),))
    assert message_fields(message)["tool_calls"][0]["function"]["arguments"] == "{}"
    assert message_fields(message, parse_arguments=True)["tool_calls"][0]["function"]["arguments"] == {}


def test_a_call_and_its_result_share_an_id_of_nine_letters_or_digits():
    sent = [message_fields(message) for message in messages(["tool", "tool"])]
    ids = [message["tool_calls"][0]["id"] for message in sent[::2]]
    assert ids == [message["tool_call_id"] for message in sent[1::2]] and ids[0] != ids[1]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call_id) for call_id in ids)


def parameters(schema):
    return tool_fields(Tool("name", "", schema))["function"]["parameters"]


def test_an_enum_is_written_out_in_its_argument():
    class Arguments(BaseModel):
        room: Enum("Room", {"HALL": "hall", "DEN": "den"})

    sent = parameters(Arguments.model_json_schema())
    assert sent["properties"]["room"]["enum"] == ["hall", "den"] and "$" not in json.dumps(sent)


def test_a_schema_that_is_recursive_or_doubles_at_each_step_stays_small_and_whole():
    for step in (0, 1):
        defined = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + step}"}] * 2} for n in range(40)}
        sent = parameters({"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": defined})
        assert sent["$defs"] == defined and len(json.dumps(sent)) < 10_000
