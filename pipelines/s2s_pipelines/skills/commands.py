"""Users' own sentences, each of which calls a tool with the words in its slots."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hassil import Intents, RecognizeResult, recognize_all

from s2s import Tool
from s2s_pipelines.config import ConfigError
from s2s_pipelines.config.registry import nearest
from s2s_pipelines.config.skills import Command
from s2s_pipelines.skills.matching import padding, slots
from s2s_pipelines.skills.matching.request import Request
from s2s_pipelines.skills.numbers import plain, read_number
from s2s_pipelines.skills.words import joined, split, texts

_SLOT = re.compile(r"\{([^{}]*)}")
_BOOLEANS = {"on": True, "off": False, "yes": True, "no": False}


class Sentence:
    def __init__(self, template: str, command: Command, tool: Tool, default_answer: str) -> None:
        self.tool = tool.name
        self._fixed = json.loads(json.dumps(command.arguments, default=str))
        self._answer = command.answer or default_answer
        self._slots = set(_SLOT.findall(template))
        try:
            self._schemas = self._check(template, tool.parameters)
            lists = {name: _slot_list(name, schema) for name, schema in self._schemas.items()}
            # What is said reaches hassil without its punctuation.
            intent = {"data": [{"sentences": [re.sub(r"[,.!?]+(?=\s|$)", "", template)]}]}
            self._intents = Intents.from_dict({"language": "en", "lists": lists, "intents": {"it": intent}})
            self.match("warm up")
        except ValueError as error:
            raise ConfigError(f"commands.{template}: {error}") from None

    def _check(self, template: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the schema of each slot."""
        known, given = parameters.get("properties", {}), self._slots | set(self._fixed)
        _check_brackets(template)
        for name in given - set(known):
            raise ValueError(f"{self.tool} has no argument {name!r}. {nearest(name, list(known))}")
        for name in set(parameters.get("required", ())) - given:
            raise ValueError(f"{self.tool} needs {name}. Put {{{name}}} in the sentence, or in `arguments`")
        for name in set(_SLOT.findall(self._answer)) - given - {"result"}:
            raise ValueError(f"the answer has {{{name}}}, which is neither an argument nor {{result}}")
        if not re.search(r"\w", re.sub(r"\[[^]]*]", "", _SLOT.sub("", template))):
            raise ValueError("it needs some fixed words, or it would match whatever is said")
        return {name: _plain_schema(known[name], parameters) for name in self._slots}

    def allows(self, arguments: Mapping[str, Any]) -> bool:
        """Whether saying this sentence could give these arguments."""
        fixed = {name: value for name, value in self._fixed.items() if name not in self._slots}
        return {name: value for name, value in arguments.items() if name not in self._slots} == fixed

    def match(self, text: str) -> list[tuple[tuple[int, int], Request]]:
        """Each with a score, which is higher the less is left to free text."""
        found = []
        for result in recognize_all(text, self._intents):
            if (values := self._values(result)) is not None:
                free = sum(len(slot.text) for slot in result.entities_list if slot.is_wildcard)
                fixed = result.text_chunks_matched
                found.append(((fixed, -free), Request(self.tool, self._fixed | values, answer=self._answer)))
        return found

    def _values(self, result: RecognizeResult) -> dict[str, Any] | None:
        values = {name: slot.value for name, slot in result.entities.items()}
        for name, text in values.items():
            if self._schemas[name].get("type") in ("number", "integer"):
                said = texts(split(text))
                negative = said[:1] in (["minus"], ["-"])
                if not (number := read_number(said, negative)) or number[1] < len(said):
                    return None
                values[name] = plain(-number[0] if negative else number[0])
        return values


def match(text: str, sentences: Sequence[Sentence]) -> Request | None:
    """As it was said, or without its courtesies."""
    text = text.replace("%", " percent").replace("°", " degrees ")
    trimmed = padding.trim(split(text))
    forms = dict.fromkeys([text, slots.original(text, trimmed), joined(trimmed)])
    found = [each for form in forms for sentence in sentences for each in sentence.match(form)]
    return max(found, key=lambda each: each[0])[1] if found else None


def _check_brackets(template: str) -> None:
    """hassil would report these only when the sentence is first tried, if at all."""
    rest, count = template, 1
    while count:
        rest, count = re.subn(r"\([^][(){}]*\)|\[[^][(){}]*]|\{\w+}", "", rest)
    if stray := re.search(r"[][(){}<>|]", rest):
        raise ValueError(f"the {stray[0]} is out of place. Write (one|other), [optional] and {{argument}}")


def _plain_schema(schema: Mapping[str, Any], parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without the wrappings of an optional argument and of an Enum."""
    schema = next((each for each in schema.get("anyOf", ()) if each.get("type") != "null"), schema)
    return parameters["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _slot_list(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    kind = schema.get("type", "string")
    choices = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    if kind == "boolean":
        return {"values": [{"in": word, "out": value} for word, value in _BOOLEANS.items()]}
    if kind == "string" and choices:
        return {"values": [{"in": re.sub(r"[^\w']+|_", " ", str(each)), "out": each} for each in choices]}
    if kind in ("string", "number", "integer"):
        return {"wildcard": True}
    raise ValueError(f"{{{name}}} must be text, a number, a bool or a choice, and not an {kind}")
