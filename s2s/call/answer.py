"""Decides, for every LLM handler, whether its stream is an answer."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from s2s.errors import Failure
from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.jobs.step import close
from s2s.messages import Prompt, Text, ToolCall, Usage
from s2s.text import ReasoningFilter

_PARTS_PASSED_AFTER_A_WORD = 16  # these are not held, since punctuation may end a clause


def answer(llm: Handler[Prompt, Any], prompts: Iterator[Prompt], job: Job) -> Iterator[Any]:
    """The LLM's output. Parts with no word in them are held back until a word follows.

    That way a fallback can take over while nothing has been said, and endless blank lines do not count as
    progress. A reply with neither words nor a tool call fails.
    """
    for prompt in prompts:
        with closing(_outputs(llm, prompt, job)) as parts:
            yield from _held_until_a_word(parts, job)


def _held_until_a_word(parts: Iterator[Any], job: Job) -> Iterator[Any]:
    held: list[Any] = []
    words, has_words, may_pass = _WordDetector(job.settings.speak), False, 0
    for part in parts:
        held.append(part)
        if isinstance(part, Text) and isinstance(part.text, str):
            wordless = not words.found_in(part.text)
            if wordless and part.text.strip():  # reasoning, most likely
                job.keep_alive()
        else:  # a malformed part is passed on, so that the output check refuses it
            wordless = isinstance(part, ToolCall | Usage)
        if not wordless:
            has_words, may_pass = True, _PARTS_PASSED_AFTER_A_WORD
        if may_pass:
            may_pass -= wordless
            yield from held
            held.clear()
    if not (has_words or words.found_at_end() or any(isinstance(part, ToolCall) for part in held)):
        if any(isinstance(part, Usage) and part.incomplete for part in held):
            detail = "It reached max_tokens before its first word. Raise that, or turn its reasoning off."
            raise Failure("it reached its token limit before its first word", detail)
        raise Failure("its reply had no words")
    yield from held


def _outputs(llm: Handler[Prompt, Any], prompt: Prompt, job: Job) -> Generator[Any, None, None]:
    """Drops tool calls when no tool is offered, as after the last round, since nothing would run them."""
    outputs = llm.process(iter([prompt]), job)
    try:
        yield from (part for part in outputs if prompt.tools or not isinstance(part, ToolCall))
    finally:
        close(outputs)


class _WordDetector:
    """Tells whether each next token adds something for the user."""

    def __init__(self, spoken: bool) -> None:
        self._pattern = re.compile(r"[^\W_]" if spoken else r"\S")
        self._reasoning = ReasoningFilter()

    def found_in(self, token: str) -> bool:
        parts = list(self._reasoning.feed(token))
        return any(isinstance(part, str) and self._pattern.search(part) for part in parts)

    def found_at_end(self) -> bool:
        return bool(self._pattern.search(self._reasoning.finish()))
