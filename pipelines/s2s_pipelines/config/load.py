"""Merges the layers of a config, and names the layer that caused each error."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from s2s import Handler, S2SError, SettingError
from s2s.call.text_only import NoAudio
from s2s_pipelines.config import agents, credentials, hardware, paths, presets
from s2s_pipelines.config.reading import read_file, read_overrides
from s2s_pipelines.config.registry import find_handler, nearest, options_model
from s2s_pipelines.config.schema import SECTIONS, STAGES, Config, ConfigError, FailureOptions, Insert, Stage
from s2s_pipelines.config.values import ConfigText, Key, templates

Model = TypeVar("Model", bound=BaseModel)


@dataclass
class _Layer:
    source: str
    values: dict[str, Any]
    folder: Path  # where its relative paths start
    variables: bool = True  # whether `${NAME}` is filled in


def load_config(
    source: str | Path | None = None, overrides: Sequence[str] = (), code: Mapping[str, Any] | None = None
) -> Config:
    """`source` is a preset's name or a YAML file; each override is like "llm.model=NAME".

    `code` is a program's own layer, which may hold handlers and functions in place of their names.
    """
    machine = hardware.detect()
    top = _Layer("--set", read_overrides(list(overrides)), Path())
    name, files = _read_chain(source)
    name = top.values.pop("extends", name)
    name, reason = (name, "it was asked for") if name else presets.choose(machine)
    if name not in presets.PRESETS:
        raise ConfigError(f"--set: extends: no preset {name!r}. {nearest(str(name), presets.PRESETS)}")
    base = _Layer(f"the {name} preset", presets.preset(name, machine), Path())
    merged = _Merged([base, *files, top, _Layer("Assistant()", dict(code or {}), Path(), variables=False)])
    notes = [f"Using the {name} preset: {reason}."]
    if name.startswith("cpu") and merged.source(("tts", "type")) == base.source:
        notes.append(presets.CPU_VOICE_NOTE)
    config = merged.validate(name, notes)
    return _without_audio(config) if config.conversation.text_only else config


def _without_audio(config: Config) -> Config:
    """The stages are replaced here, so that nothing which reads the config can load their models."""
    absent = Stage(type=f"{NoAudio.__module__}:{NoAudio.__name__}", options={}, defaults={}, handler=NoAudio)
    insert = Insert(before_llm=config.insert.before_llm, after_llm=config.insert.after_llm)
    notes = [note for note in config.notes if note != presets.CPU_VOICE_NOTE]
    stages = {name: absent for name in STAGES if name != "llm"}
    return config.model_copy(update={**stages, "insert": insert, "notes": notes})


def _read_chain(source: str | Path | None) -> tuple[str | None, list[_Layer]]:
    """Follow `extends` from file to file. Returns the preset at its end, and the files, base first."""
    layers: list[_Layer] = []
    seen: set[Path] = set()
    while source is not None and source not in presets.PRESETS:
        named_by = f"{layers[0].source}: extends" if layers else "--config"
        path = (layers[0].folder if layers else Path()) / os.path.expanduser(str(source))  # noqa: PTH111
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
            hint = "" if path.suffix else f" {nearest(str(source), presets.PRESETS)}"
            raise ConfigError(
                f"{named_by}: {path if path.suffix else source} is neither a file nor a preset.{hint}"
            )
        if path.resolve() in seen:
            raise ConfigError(f"{named_by}: {path} extends itself")
        seen.add(path.resolve())
        layers.insert(0, _Layer(str(path), read_file(path), path.parent))
        source = layers[0].values.pop("extends", None)
    return source and str(source), layers


class _Merged:
    def __init__(self, layers: Iterable[_Layer]) -> None:
        self._values: dict[str, Any] = {}
        self._sources: dict[Key, str] = {}
        for layer in layers:
            for name, section in layer.values.items():
                self._sources[name,] = layer.source
                if name not in SECTIONS:
                    raise self._error((name,), f"unknown key. {nearest(str(name), [*SECTIONS, 'extends'])}")
                if section is not None:  # None: every line under it is commented out
                    self._overlay(name, section, layer)

    def source(self, key: Key) -> str:
        return self._sources.get(key) or self.source(key[:-1])

    def validate(self, preset: str, notes: list[str]) -> Config:
        credentials.remember_all(self._values)
        values = {**self._values, "preset": preset, "notes": notes, "templates": templates(self._values)}
        for name in STAGES:
            stage = values[name]
            if stage.get("type") == "engine" and self.source((name, "type")) == f"the {preset} preset":
                stage = stage | {"type": presets.torch_type(stage["model"])}
            if self.source((name, "model")) != f"the {preset} preset":
                tuned = [
                    key
                    for key in presets.TUNED_TO_THE_MODEL.get(name, ())
                    if self.source((name, key)) == f"the {preset} preset"
                ]
                stage = {key: value for key, value in stage.items() if key not in tuned}
            values[name] = self._stage((name,), name, stage)
        if "wake" in values:
            values["wake"] = self._stage(("wake",), "wake", values["wake"])
        values["insert"] = {
            place: [
                self._stage(("insert", place, index), "insert", entry)
                for index, entry in enumerate(entries if isinstance(entries, list) else [entries])
                if entry is not None
            ]
            if place in Insert.model_fields
            else entries
            for place, entries in values.get("insert", {}).items()
        }
        if values["tts"].type == "piper":
            values["server"] = {"max_speech_requests": presets.PIPER_STREAMS, **values.get("server", {})}
        return self._parse(Config, values, ())

    def _overlay(self, name: str, section: Any, layer: _Layer) -> None:
        if name in ("on_call", "skills"):
            self._values[name] = self._resolve(section, (name,), layer)
            return
        is_stage = name in (*STAGES, "wake")
        if is_stage and isinstance(section, str | type | Handler):
            section = {"type": section}
        elif name == "tools" and isinstance(section, list | tuple):
            section = {"functions": section}
        elif name == "agents" and isinstance(section, list | tuple):
            try:
                section = agents.as_section(section)
            except ValueError as error:
                raise self._error((name,), str(error)) from None
        if not isinstance(section, dict):
            raise self._error((name,), "expected keys and values under it")
        for key in section:
            self._sources[name, str(key)] = layer.source
        section = self._resolve(section, (name,), layer)
        below = self._values.get(name, {"type": presets.WAKE_TYPE} if name == "wake" else {})
        old, new = below.get("type"), section.get("type", below.get("type"))
        same_options = new == old or (new in presets.TORCH_TYPES and old in presets.TORCH_TYPES)
        if is_stage and not same_options:
            for key in below.keys() - section.keys():
                del self._sources[name, key]
            below = {}
        self._values[name] = _merge(below, section, (name,))

    def _resolve(self, value: Any, key: Key, layer: _Layer) -> Any:
        """Fill in `${VARIABLES}`, and make paths start from the file that holds them."""
        if isinstance(value, dict):
            return {
                self._text(str(name), key): self._resolve(item, (*key, name), layer)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._resolve(item, (*key, index), layer) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value

        def variable(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            if match[2] not in os.environ:
                raise self._error(key, f"the environment variable {match[2]} is not set")
            return os.environ[match[2]]

        text = self._text(re.sub(r"(\$)?\$\{(\w+)}", variable, value) if layer.variables else value, key)
        text = paths.locate(text, layer.folder) if paths.is_path_key(key, text) else text
        return ConfigText(text, layer.folder, value if layer.variables else "")

    def _text(self, text: str, key: Key) -> str:
        """Join surrogate pairs: JSON writes an emoji as two escapes, which YAML reads separately."""
        with suppress(UnicodeError):
            if "\0" not in text:
                return text.encode("utf-16", "surrogatepass").decode("utf-16")
        raise self._error(key, "it holds a character that is not text")

    def _stage(self, key: Key, group: str, values: Any) -> Stage:
        options = dict(values) if isinstance(values, dict) else {"type": values}
        on_failure = self._parse(
            FailureOptions, {k: options.pop(k) for k in FailureOptions.model_fields if k in options}, key
        )
        fallback = (
            None
            if on_failure.fallback is None
            else self._stage((*key, "fallback"), group, on_failure.fallback)
        )
        if fallback and fallback.fallback:
            raise self._error((*key, "fallback", "fallback"), "a fallback cannot have one of its own")
        stage = self._handler(key, group, options)
        return stage.model_copy(update={"deadline": on_failure.deadline, "fallback": fallback})

    def _handler(self, key: Key, group: str, options: dict[str, Any]) -> Stage:
        name = options.pop("type", None)
        if isinstance(name, Handler):
            for option in options:
                raise self._error(
                    (*key, option), f"this {type(name).__name__} is an instance, so it takes no options"
                )
            return Stage(type=type(name).__name__, options={}, defaults={}, handler=type(name), instance=name)
        if isinstance(name, type) and issubclass(name, Handler):
            handler, name = name, name.__name__
        elif isinstance(name, str):
            try:
                handler = find_handler(group, name)
            except S2SError as error:
                raise self._error((*key, "type"), str(error)) from error
        else:
            raise self._error((*key, "type"), "expected the name of a handler, or file.py:Class")
        model = options_model(handler)
        parsed = self._parse(model, paths.locate_options(handler, model, options), key)
        everything = {field.removeprefix("option_"): value for field, value in parsed}
        chosen = {option: everything.pop(option) for option in options}
        try:
            handler.check_options({**everything, **chosen})
        except SettingError as error:
            raise self._error((*key, error.field), str(error)) from None
        return Stage(type=str(name), options=chosen, defaults=everything, handler=handler)

    def _parse(self, model: type[Model], values: dict[str, Any], prefix: Key) -> Model:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            # An unknown key is often why another is missing, so it is the one to report.
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = (*prefix, *_key_of_error(values, problem["loc"], keep_last=problem["type"] == "missing"))
        if problem["type"] == "extra_forbidden":
            valid = _valid_keys(model, problem["loc"][:-1]) + (
                ["type", *FailureOptions.model_fields] if prefix else []
            )
            raise self._error(key, f"unknown key. {nearest(str(key[-1]), valid)}")
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", message)
            message += f". {nearest(str(problem['input']), choices)}" if choices else ""
        raise self._error(key, "this key is required" if problem["type"] == "missing" else message)

    def _error(self, key: Key, message: str) -> ConfigError:
        return ConfigError(f"{self.source(key)}: {'.'.join(map(str, key))}: {message}")


def _merge(below: dict[str, Any], above: dict[str, Any], place: Key) -> dict[str, Any]:
    below = credentials.inheritable(below, above, place)
    merged = {**below, **above}
    for key, upper in above.items():
        lower = below.get(key)
        if key == "fallback" and isinstance(upper, dict):  # as for a stage, a new type drops the old options
            lower = {"type": lower} if isinstance(lower, str) else lower
            if isinstance(lower, dict) and upper.get("type", lower.get("type")) != lower.get("type"):
                continue
        if isinstance(upper, dict) and isinstance(lower, dict) and key != "payloads":
            merged[key] = _merge(lower, upper, (*place, key))
    return merged


def _key_of_error(values: Any, location: Key, keep_last: bool) -> Key:
    """The config keys in pydantic's error location, without the names of a union's members."""
    for depth, part in enumerate(location):
        values = dict(enumerate(values)) if isinstance(values, list) else values
        if not isinstance(values, dict) or part not in values:
            return location[: depth + keep_last]
        values = values[part]
    return location


def _valid_keys(model: Any, location: Key) -> list[str]:
    for part in location:
        fields = {field.alias or name: field for name, field in getattr(model, "model_fields", {}).items()}
        inner = fields[part].annotation if part in fields else model
        candidates = (inner, *getattr(inner, "__args__", ()))
        model = next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), None)
    return [field.alias or name for name, field in getattr(model, "model_fields", {}).items()]
