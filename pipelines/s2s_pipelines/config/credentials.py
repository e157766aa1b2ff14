"""Which of a config's values are credentials, and which server each was meant for."""

import logging
import os
import re
from typing import Any
from urllib.parse import urlsplit

from s2s.privacy.credentials import is_secret_name, remember, remember_within
from s2s_handlers._shared.openai import OPENAI
from s2s_pipelines.config.values import ConfigText, Key, map_values

log = logging.getLogger(__name__)

ADDRESSES = {"base_url": OPENAI, "url": "", "host": "127.0.0.1"}  # each key and its default
_NOT_SECRET = {
    ("mqtt", "tools"),
    ("mqtt", "private_key"),
    ("server", "private_key"),
}  # these hold names or paths
_NAMES_IN_LOGS = ("type", "model", "voice", "host", "cache_dir")  # a log must be able to show these
_SHORTEST_GUESS = 8  # a shorter value that might be a secret is not hidden


def is_secret(key: Key, flag: str = "") -> bool:
    """Judged by its name, its parent's, or the `--flag` before it. Headers and `env` values always are."""
    if key[:1] == ("pronounce",) or key[:2] in _NOT_SECRET:
        return False
    names = [str(part) for part in (key[3:] if key[:2] == ("tools", "mcp") else key)]
    return any(map(is_secret_name, [*names, flag])) or bool({"env", "headers"} & set(names[:-1]))


def remember_all(values: dict[str, Any]) -> None:
    """Hide the config's secrets from logs and errors, even if a server or a tool echoes one."""

    def guess(text: str) -> None:
        if len(text) >= _SHORTEST_GUESS and not os.path.exists(text):  # noqa: PTH110 - Path.exists can raise
            remember(text)

    def note(value: Any, key: Key, flag: str) -> None:
        if isinstance(value, bool) or not isinstance(value, str | int):
            return
        remember_within(text := str(value))
        if is_secret(key, flag):
            (remember if is_secret_name(flag or str(key[-1])) else guess)(text)
            if "headers" in key:  # the token alone, after a scheme such as Basic
                guess(text.rpartition(" ")[2])
        if isinstance(value, ConfigText) and key[-1] not in _NAMES_IN_LOGS:
            for name in value.variables:
                guess(os.environ[name])

    map_values(values, note)
    for name, text in os.environ.items():
        if is_secret_name(name):
            guess(text)


def inheritable(below: dict[str, Any], above: dict[str, Any], place: Key) -> dict[str, Any]:
    """What a layer inherits from the one below. If it names another server, it inherits no credentials."""
    moved = any(
        _origin(above[key]) != _origin(below.get(key, default))
        for key, default in ADDRESSES.items()
        if key in above
    )
    if not moved or place[0] in ("server", "pronounce"):
        return below

    def without_credentials(values: dict[str, Any], within: Key) -> dict[str, Any]:
        return {
            name: without_credentials(value, (*within, name)) if isinstance(value, dict) else value
            for name, value in values.items()
            if name != "username" and not is_secret((*within, name))
        }

    kept = without_credentials(below, place)
    if "fallback" in below:  # it has a server of its own
        kept["fallback"] = below["fallback"]
    for name in below:
        if below[name] and kept.get(name) != below[name] and name not in above:
            key = ".".join(map(str, (*place, name)))
            log.warning(
                "%s was meant for another server, so it is not sent. Set it again if it should be.", key
            )
    return kept


def _origin(address: Any) -> Any:
    try:
        url = urlsplit(address if re.match(r"\w+://", address) else f"//{address}")
        return url.scheme, url.hostname, url.port or {"http": 80, "https": 443}.get(url.scheme)
    except (TypeError, ValueError):  # validation reports it later
        return address
