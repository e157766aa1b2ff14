"""Words that an STT should expect: its `prompt` option, and a call's own."""

import re
from typing import Annotated

from pydantic import Field

from s2s import Job, Settings
from s2s.messages import Expected

MAX_CHARS = 1000  # about what fits in the half of Whisper's context that a hint may take
_COMMAND_SECONDS = 6  # a longer clip is not expected to be a command

PromptOption = Annotated[str, Field(max_length=MAX_CHARS)] | None


def join_hints(option: str | None, settings: Settings, examples: str = "") -> str:
    """Whisper keeps the end of a long hint, so the most particular part comes last."""
    parts = (examples, option, settings.stt_prompt)
    text = " ".join(" ".join(filter(None, parts))[-MAX_CHARS:].split())
    return text.encode(errors="ignore").decode()  # JSON can hold half of a surrogate pair


def expectations(job: Job, seconds: float, language: str) -> Expected | None:
    expects = job.settings.stt_expects
    return expects(job.call_id, language) if expects and seconds <= _COMMAND_SECONDS else None


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
