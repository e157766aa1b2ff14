"""The two ways in which open models write tool calls, and how to take those out of a reply."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from s2s import S2SError, Text, ToolCall

THINK, END_THINK = "<think>", "</think>"
CALL, END_CALL = "<tool_call>", "</tool_call>"


@dataclass(frozen=True)
class Form:
    before: str  # the JSON object
    arguments: str  # the key that holds them

    def start(self, name: str) -> str:
        """Starting the reply with this forces a call to that tool, or to any if the name is empty."""
        named = f'{json.dumps(name)}, "{self.arguments}":' if name else '"'
        return f'{self.before}{{"name": {named}'


TAGGED = Form(f"{CALL}\n", "arguments")  # Qwen, Hermes
BARE = Form("", "parameters")  # Llama 3: the whole reply is the object


def separate(pieces: Iterable[str], bare: bool = False) -> Iterator[Text | ToolCall]:
    """Text as it comes, and each call once it is whole. A call that is only thought about is text."""
    held, inside, thinking, spoke = "", False, False, False
    for piece in pieces:
        held += piece
        if bare and not spoke and held.lstrip()[:1] in ("", "{"):
            continue
        while held:
            if inside:
                if not (found := _call(held)) or END_CALL not in found[1]:
                    break
                yield found[0]
                held, inside = found[1].partition(END_CALL)[2], False
                continue
            tags = (END_THINK,) if thinking else (THINK, CALL)
            tag = re.search("|".join(tags), held)
            if not tag:  # keep back what may be the start of one
                tail = held[held.rfind("<") :]
                end = len(held) - len(tail) * any(name.startswith(tail) for name in tags)
            elif tag[0] == CALL:
                end, inside = tag.start(), True
            else:
                end, thinking = tag.end(), not thinking
            if end:
                spoke = True
                yield Text(held[:end])
            held = held[end + len(CALL) * inside :]
            if not tag:
                break
    while (inside or (bare and not spoke)) and (found := _call(held)):
        yield found[0]
        held, inside = found[1].lstrip("; \n"), False
    if inside or (bare and not spoke and re.match(r'\s*\{\s*"name"\s*:.*"parameters"', held, re.DOTALL)):
        raise S2SError("The model's tool call is not valid JSON, or max_tokens cut it short.")
    if held:
        yield Text(held)


def _call(text: str) -> tuple[ToolCall, str] | None:
    """The call that the text begins with, and what follows it."""
    try:
        fields, end = json.JSONDecoder(strict=False).raw_decode(text := text.lstrip())
    except ValueError:
        return None
    if not isinstance(fields, dict) or not isinstance(name := fields.get("name"), str):
        return None
    if not fields.keys() <= {"name", "arguments", "parameters", "type", "id"}:
        return None
    arguments = fields.get("arguments") or fields.get("parameters") or {}
    encoded = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name, encoded), text[end:]
