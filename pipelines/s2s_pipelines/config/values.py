"""A config's values after they are read and before they are validated."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Key = tuple[str | int, ...]


class ConfigText(str):
    """Text that remembers the folder of its file, and its form before any `${NAME}` was filled in."""

    folder: Path
    template: str

    def __new__(cls, text: str, folder: Path = Path(), template: str = "") -> "ConfigText":
        self = super().__new__(cls, text)
        self.folder, self.template = folder, template
        return self

    @property
    def variables(self) -> list[str]:
        return re.findall(r"(?<!\$)\$\{(\w+)}", self.template)


def map_values(data: Any, change: Callable[[Any, Key, str], Any], key: Key = (), flag: str = "") -> Any:
    """Apply `change(value, key, flag)` to each value. In a list, `flag` is a `--name` just before it."""
    if isinstance(data, dict):
        return {name: map_values(value, change, (*key, name)) for name, value in data.items()}
    if isinstance(data, list):
        flags = ["", *(item if isinstance(item, str) and item.startswith("-") else "" for item in data)]
        return [map_values(item, change, (*key, index), flags[index]) for index, item in enumerate(data)]
    return change(data, key, flag)


def canonical(key: Key) -> Key:
    """The same for a short form and its long one: `a` and `[a]`, or `piper` and `{type: piper}`."""
    return tuple(part for part in key if part not in (0, "type"))


def templates(data: dict[str, Any]) -> dict[Key, str]:
    """How each value with a `${NAME}` was written."""
    found = {}

    def note(value: Any, key: Key, _: str) -> None:
        if isinstance(value, ConfigText) and value.variables:
            found[canonical(key)] = value.template

    map_values(data, note)
    return found
