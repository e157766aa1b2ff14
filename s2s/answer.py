"""Decides, for every LLM handler, whether its stream is an answer."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from s2s.errors import Failure
from s2s.handler import Handler
from s2s.job import Job
from s2s.messages import Prompt, Text, ToolCall, Usage

_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>")
_LONGEST_TAG = 12
_TRAILING = 16  # parts after a word that are passed on at once, since a mark may end a clause


def answer(llm: Handler[Prompt, Any], prompts: Iterator[Prompt], job: Job) -> Iterator[Any]:
    """The LLM's output, less any that leads to no word, which is held back until a word follows.

    So a fallback can take over while nothing has been said, and endless blank lines do not count as
    progress. A reply with neither words nor a tool call fails.
    """
    for prompt in prompts:
        with closing(_outputs(llm, prompt, job)) as parts:
            yield from _checked(parts, job)


def _checked(parts: Iterator[Any], job: Job) -> Iterator[Any]:
    held: list[Any] = []
    words, said, trailing = _Words(job.settings.speak), False, 0
    for part in parts:
        held.append(part)
        if isinstance(part, Text) and isinstance(part.text, str):
            wordless = not words.found_in(part.text)
            if wordless and part.text.strip():  # reasoning, most likely
                job.keep_alive()
        else:  # what is malformed goes on, to be refused
            wordless = isinstance(part, ToolCall | Usage)
        if not wordless:
            said, trailing = True, _TRAILING
        if trailing:
            trailing -= wordless
            yield from held
            held.clear()
    if not (said or words.found_at_end() or any(isinstance(part, ToolCall) for part in held)):
        if any(isinstance(part, Usage) and part.incomplete for part in held):
            detail = "It reached max_tokens before its first word. Raise that, or turn its reasoning off."
            raise Failure("it reached its token limit before its first word", detail)
        raise Failure("its reply had no words")
    yield from held


def _outputs(llm: Handler[Prompt, Any], prompt: Prompt, job: Job) -> Generator[Any, None, None]:
    """Without calls when no tool is on offer, as after the last round: nothing would answer them."""
    outputs = llm.process(iter([prompt]), job)
    try:
        yield from (part for part in outputs if prompt.tools or not isinstance(part, ToolCall))
    finally:
        getattr(outputs, "close", lambda: None)()


class _Words:
    """Tells whether each next token adds something for the user."""

    def __init__(self, spoken: bool) -> None:
        self._pattern = re.compile(r"[^\W_]" if spoken else r"\S")
        self._thinking = False
        self._tail = ""  # it may be the start of a tag

    def found_in(self, token: str) -> bool:
        text, self._tail = self._tail + token, ""
        if start := re.search(r"</?[a-z]*\Z", text[-_LONGEST_TAG:]):
            text, self._tail = text.removesuffix(start[0]), start[0]
        found = False
        for index, piece in enumerate(_TAG.split(text)):
            if index % 2:
                self._thinking = not piece
            elif not self._thinking and self._pattern.search(piece):
                found = True
        return found

    def found_at_end(self) -> bool:
        return self.found_in(" ")
