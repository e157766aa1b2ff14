"""Checks of what a program hands to a call, made before it can reach the call's thread."""

import json
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from pydantic_core import to_json

from s2s import events
from s2s.audio.arrays import copy
from s2s.call.stages import Stages
from s2s.call.text_only import TEXT_ONLY
from s2s.errors import Refused, S2SError, SettingError
from s2s.messages import Audio, Message, Role, Settings, Tool, ToolCall

_RATES = range(1000, 384_001)
_MIN_SPEED, _MAX_SPEED = 0.25, 4.0
_MAX_EVENT_BYTES = 60_000  # a WebRTC data channel takes messages of 64 KiB


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise Refused("bad_value", f"{name} must be a string, not {type(value).__name__}.")


def check_message(message: Message) -> None:
    if message.role not in get_args(Role):
        raise Refused("bad_value", f"role must be one of: {', '.join(get_args(Role))}.")
    check_text("text", message.text)
    if not _all_are(ToolCall, message.tool_calls):
        raise Refused("bad_value", "tool_calls must be a tuple of s2s.ToolCall.")


def check_settings(settings: Settings, stages: Stages) -> None:
    """Raise `SettingError` for a field of the wrong kind, or one that a handler cannot honour."""
    if not isinstance(settings, Settings):
        raise SettingError("settings", f"settings must be an s2s.Settings, not {type(settings).__name__}.")
    for field in ("instructions", "tool_choice", "language", "last_language", "voice", "style", "stt_prompt"):
        value, optional = getattr(settings, field), getattr(Settings, field) is None
        if not isinstance(value, str) and not (optional and value is None):
            raise SettingError(field, f"{field} must be a string, not {type(value).__name__}.")
    limit, speed = settings.max_tokens, settings.speed
    if limit is not None and not (isinstance(limit, Integral) and limit > 0):
        raise SettingError("max_tokens", "max_tokens must be a whole number above 0, or None.")
    if not (isinstance(speed, Real) and _MIN_SPEED <= speed <= _MAX_SPEED):
        raise SettingError("speed", f"speed must be a number from {_MIN_SPEED:g} to {_MAX_SPEED:g}.")
    if not (settings.stt_expects is None or callable(settings.stt_expects)):
        raise SettingError("stt_expects", "stt_expects must be a function, or None.")
    if not _all_are(Tool, settings.tools):
        raise SettingError("tools", "tools must be a tuple of s2s.Tool.")
    if settings.speak and stages.text_only:
        raise SettingError("speak", TEXT_ONLY)
    if settings.live_text and not stages.tts.takes_live_text:
        raise SettingError("live_text", "This TTS needs whole clauses.")
    stages.check(settings)
    if settings.tools and not stages.llm.calls_tools:
        raise SettingError("tools", "This LLM cannot call tools.")


def check_listener(listener: Any) -> None:
    if not callable(listener):
        raise S2SError(f"A listener must be a function, not {type(listener).__name__}.")


def check_rate(name: str, rate: Any) -> None:
    if not isinstance(rate, Real) or rate % 1 or int(float(rate)) not in _RATES:
        raise S2SError(f"{name} must be in whole Hz, from {_RATES[0]:,} to {_RATES[-1]:,}.")


def custom_event(name: str, data: object) -> events.Custom:
    """The data is copied, as plain JSON values, since its owner may go on to change it."""
    if not isinstance(name, str):
        raise S2SError(f"An event's name must be a string, not {type(name).__name__}.")
    try:
        data = json.loads(to_json(data, inf_nan_mode="null"))
    except ValueError as error:
        raise S2SError(f"An event's data must be able to become JSON. {error}") from None
    if (size := len(json.dumps([name, data]))) > _MAX_EVENT_BYTES:
        raise S2SError(f"An event may take {_MAX_EVENT_BYTES:,} bytes as JSON, and this takes {size:,}.")
    return events.Custom(name, data)


def mono_audio(audio: Audio, method: str) -> Audio:
    """As mono float32. It is a copy, since sound libraries reuse their buffers."""
    if not isinstance(audio, Audio) or isinstance(audio.samples, bytes | bytearray):
        raise S2SError(
            f"{method}() takes an s2s.Audio that holds an array. "
            'For 16-bit PCM bytes, pass Audio(numpy.frombuffer(data, "<i2"), rate).'
        )
    check_rate("Audio.rate", audio.rate)
    samples = np.asarray(audio.samples)
    if samples.ndim != 1 and samples.shape[1:] != (1,):
        raise S2SError(f"Audio.samples must be mono, and not of shape {samples.shape}.")
    if samples.dtype.kind == "f":
        samples = copy(samples)
    elif samples.dtype.kind == "i" and samples.dtype.itemsize in (2, 4):
        samples = samples.ravel().astype(np.float32) / np.float32(2 ** (8 * samples.dtype.itemsize - 1))
    else:
        raise S2SError(f"Audio.samples must be floats in [-1, 1], int16 or int32, and not {samples.dtype}.")
    return Audio(samples, int(audio.rate))


def _all_are(kind: type, values: object) -> bool:
    return isinstance(values, tuple | list) and all(isinstance(value, kind) for value in values)
