"""Makes the handlers that a config names."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from s2s import Handler, S2SError, SettingError
from s2s.call.text_only import TEXT_ONLY
from s2s.privacy import credentials
from s2s_handlers._shared import hub
from s2s_pipelines.config import Config, ConfigError, Stage, extras
from s2s_pipelines.config.schema import STAGES
from s2s_pipelines.loading import read_back
from s2s_pipelines.loading.honesty import kept_honest

log = logging.getLogger(__name__)


def needed_extras(config: Config, *names: str) -> list[str]:
    """The optional packages that the named stages need, or with no names, the whole config."""
    stages = [getattr(config, name) for name in names or STAGES]
    stages += [] if names else [stage for _, inserted in config.insert for stage in inserted]
    stages += [config.wake] if config.wake and not names else []
    needed = extras_of(stages, with_fallbacks=not names)
    return [*needed, "mcp"] if config.tools.mcp and not names else needed


def extras_of(stages: list[Stage], *, with_fallbacks: bool = True) -> list[str]:
    fallbacks = [stage.fallback for stage in stages if stage.fallback and with_fallbacks]
    to_load = [stage for stage in stages + fallbacks if stage.instance is None]
    return [extra for stage in to_load for extra in stage.handler.extras({**stage.defaults, **stage.options})]


class StageLoader:
    """Loads stages with their fallbacks. `timeouts` and `fallbacks` are in the form that `Stages` takes."""

    def __init__(self, config: Config, closing: ExitStack) -> None:
        self.timeouts: dict[int, float] = {}
        self.fallbacks: dict[int, Handler[Any, Any]] = {}
        self._config = config
        self._closing = closing

    def load(self, name: str, stage: Stage) -> Handler[Any, Any]:
        fallback = self.load(f"{name}.fallback", stage.fallback) if stage.fallback else None
        handler: Handler[Any, Any] = stage.instance  # its maker closes it
        if stage.instance is None:
            handler = load_handler(self._config, name, stage)
            self._closing.callback(handler.close)
        if name in ("llm", "llm.fallback"):
            handler = kept_honest(self._config, stage, handler)
        if stage.deadline:
            self.timeouts[id(handler)] = stage.deadline
        if fallback is not None:
            self.fallbacks[id(handler)] = fallback
        return handler


def require_audio(config: Config) -> None:
    if config.conversation.text_only:
        raise ConfigError(TEXT_ONLY)


def load_stage(config: Config, name: str, *, checked: bool = True) -> Handler[Any, Any]:
    """Unless `checked` is off, a TTS must first be read back: see `read_back.checked_tts`."""
    if name != "llm":
        require_audio(config)
    extras.require(*needed_extras(config, name))
    handler = load_handler(config, name, getattr(config, name))
    if name == "tts" and checked:
        return read_back.checked_tts(config, handler, partial(load_handler, config))
    return handler


def load_inserts(config: Config, place: str) -> Iterator[Handler[Any, Any]]:
    """The handlers of one `insert` key, loaded in turn. The caller closes them."""
    for stage in getattr(config.insert, place):
        yield load_handler(config, place, stage)


def load_handler(config: Config, name: str, stage: Stage) -> Handler[Any, Any]:
    hub.configure(config.models.cache_dir, config.models.local_files_only)
    label, started = f"{name} ({stage.type})", time.monotonic()
    try:
        handler: Handler[Any, Any] = stage.handler(**stage.options)
    except SettingError as error:
        raise ConfigError(credentials.redact(f"{name}.{error.field}: {error}")) from error
    except S2SError as error:
        raise S2SError(credentials.redact(f"Cannot load {label}: {error}")) from error
    except Exception as error:
        raise S2SError(credentials.redact(f"Cannot load {label}: {type(error).__name__}: {error}")) from error
    log.info("Loaded %s in %.1f s", label, time.monotonic() - started)
    return handler
