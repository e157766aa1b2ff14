"""Parses config files and `--set` values into plain data."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from s2s import S2SError
from s2s.text import decode_text
from s2s_pipelines.config import credentials
from s2s_pipelines.config.schema import ConfigError
from s2s_pipelines.config.values import Key

log = logging.getLogger(__name__)

_MAX_BYTES = 1 << 20
_MAX_VALUES = 20_000  # YAML aliases can expand a small file into a huge one
_MAX_DEPTH = 64
_SPACES = " \t\u00a0\u200b"
_AS_SPACES = dict.fromkeys(map(ord, _SPACES), " ")
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]{0,18})",
    "float": r"-?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Leaves `no` (Norwegian), `0123` and `10:30` as text; a typed key still reads `no` as false."""

    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{form})\Z")) for tag, form in _SCALARS.items()]
    }

    yaml_constructors = {  # only what JSON has, so no dates, sets or bytes
        tag: make
        for tag, make in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.rpartition(":")[2] in (*_SCALARS, "str", "seq", "map")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise S2SError("it is larger than 1 MiB")
        text = decode_text(data)
    except (OSError, S2SError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if re.search(r"^ +[^\s#]", text, re.MULTILINE) and (
        tab := re.search(r"^ *\t[ \t]*[^\s#]", text, re.MULTILINE)
    ):
        line = text.count("\n", 0, tab.start()) + 1
        log.warning("%s, line %d: a tab among lines indented with spaces counts as four.", path, line)
    content = _parse(_tidy(text), str(path))
    if content is None:
        log.warning("%s sets nothing.", path)
    elif not isinstance(content, dict):
        raise ConfigError(f"{path}: expected keys and values, such as `extends: cpu`")
    return content or {}


def read_overrides(overrides: list[str]) -> dict[str, Any]:
    """`--set llm.model=NAME` becomes {"llm": {"model": "NAME"}}."""
    result: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        *parents, name = path = key.strip().split(".")
        if not equals or not all(path):
            raise ConfigError(f"--set {key.partition(':')[0]}: expected NAME=VALUE, such as tts.type=piper")
        section = result
        for parent in parents:
            if isinstance(section.get(parent), str):  # `--set tts=piper`, and now an option of it
                section[parent] = {"type": section[parent]}
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise ConfigError(f"--set {key}: {parent} was already set to a single value")
        # Anything but a list, a mapping or a plain scalar is text as typed, colons and all.
        structured = text[:1] + text[-1:] in ("[]", "{}")
        plain = any(re.fullmatch(form, text) for form in list(_SCALARS.values())[:4])
        value = _parse(text, f"--set {key}") if text and (structured or plain) else text
        section[name] = _combine(section.get(name), value, tuple(path))
    return result


def _combine(earlier: Any, later: Any, key: Key) -> Any:
    """Two `--set` values of one key. Mappings are merged, as a file's are with those of its preset."""
    if earlier in (None, {}) or later is None or dict not in (type(earlier), type(later)):
        return later
    earlier, later = ({"type": value} if isinstance(value, str) else value for value in (earlier, later))
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        name = ".".join(map(str, key))
        raise ConfigError(f"--set {name}: it is set both to a mapping and to a single value or a list")
    if "type" in earlier and later.get("type", earlier["type"]) != earlier["type"]:
        return later  # the options were another handler's
    if earlier.keys() & later.keys() & credentials.ADDRESSES.keys():
        earlier = credentials.inheritable(earlier, later, key)
    return earlier | {name: _combine(earlier.get(name), value, (*key, name)) for name, value in later.items()}


def _tidy(text: str) -> str:
    """Fix the white space that editors and web pages leave around values, which YAML would misread."""
    text = "\n".join(map(_tidy_margins, text.split("\n")))
    if (spaced := text.translate(_AS_SPACES)) == text:
        return text
    parts, done = [], 0
    with suppress(Exception):  # the parser reports the error later
        for token in yaml.scan(spaced, _Loader):
            if isinstance(token, yaml.ScalarToken):  # put back what was within a value
                start, end = token.start_mark.index, token.end_mark.index
                if token.style in ("|", ">"):  # its text begins on the next line
                    start += len(text[start:end].partition("\n")[0])
                value = text[start:end].replace("\u200b", "") if token.plain else text[start:end]
                parts += [spaced[done:start], value.replace("\t", " ") if token.plain else value]
                done = end
    return "".join([*parts, spaced[done:]])


def _tidy_margins(line: str) -> str:
    content = line.lstrip(_SPACES)
    indent = line[: len(line) - len(content)].replace("\u200b", "").replace("\u00a0", " ")
    return indent.expandtabs(4) + content.rstrip(_SPACES) if content else ""


def _parse(text: str, source: str) -> Any:
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or ""
        if "undefined alias" in problem or "tag" in problem.split():  # it would quote what may be a password
            problem = "put quotes around text that begins with * or !"
        raise ConfigError(f"{source}{line}: {problem}") from None
    except RecursionError:
        raise _too_deep(source) from None
    except Exception as error:  # PyYAML raises any type for a bad escape or a value that mismatches its tag
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"{source}: not valid YAML: {reason}") from None
    pending = [(content, 0)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return content
        value, depth = pending.pop()
        if depth > _MAX_DEPTH:
            raise _too_deep(source)
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        pending += [(each, depth + 1) for each in inner]
    raise ConfigError(f"{source}: it holds more than {_MAX_VALUES} values")


def _too_deep(source: str) -> ConfigError:
    return ConfigError(f"{source}: it is nested more than {_MAX_DEPTH} deep")
