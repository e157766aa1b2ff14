"""Wraps a preset's LLM. It steps aside for any call that has instructions or tools of its own."""

import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

from s2s import Handler, Job, Message, Prompt, Settings, Text
from s2s.call import keypad
from s2s_pipelines.honesty import wording
from s2s_pipelines.honesty.claims import find_claim, settled
from s2s_pipelines.honesty.classifier import Classifier, words

# The classifier's scores. A tiny LLM would not decline what slips through, so less is let through to it.
_SURE, _SURE_FOR_TINY, _DOUBTFUL = 0.53, 0.45, 0.35
_LONGEST_REQUEST = 300  # characters; a longer text is material to work on, such as a letter
# So much of a reply is read before any is passed on. That is enough to tell a copy, and it gives a slow LLM
# a head start, so that no gap follows a first clause as short as "Yes,".
_OPENING_CHARS = 48
_LANGUAGE_RULE = re.compile(r"\n\nAlways answer in [^\n]*\Z")  # a call adds it if the voice lacks a language
_ABOUT_NUMBERS = re.compile(r"\b(press|enter|number|how (many|much|old))\b", re.IGNORECASE)
_WANTS_A_REASON = re.compile(r"\b(why|explain|mean|means)\b", re.IGNORECASE)

Classify = Callable[[str], tuple[str, float]]


class HonestLLM(Handler[Prompt, Any]):
    """Tells the LLM its limits. One that cannot call tools is too small to rely on, so it is checked too.

    A request that clearly needs something else is declined without it. A reply that copies an earlier one is
    asked for again, and one that claims an action is cut off.
    """

    def __init__(
        self,
        llm: Handler[Prompt, Any],
        instructions: str,
        skills: Collection[str] = (),
        *,
        tiny: bool = False,
        unread: Mapping[str, Callable[[str], bool]] | None = None,
        classify: Classify | None = None,
    ) -> None:
        """A `tiny` LLM is shown neither its limits nor any refusal, since it would then refuse everything.

        `unread` has a reply, and a test, for each kind of request that a small LLM would only guess at.
        """
        self._llm, self._instructions, self._tiny = llm, instructions, tiny
        self.calls_tools, self.random_weights = llm.calls_tools, llm.random_weights
        self.context_tokens, self.history_tokens = llm.context_tokens, llm.history_tokens
        self._fixed = wording.fixed_replies(skills)
        self._unread = unread or {}
        self._classify = None
        if not llm.calls_tools:
            self._classify = classify or Classifier()
            self.prepare(Prompt((Message("system", instructions),)), Job())  # seconds of work on a CPU

    @property
    def ready(self) -> bool:
        return self._llm.ready

    def max_calls(self) -> int | None:
        return self._llm.max_calls()

    def count_tokens(self, text: str) -> int:
        return self._llm.count_tokens(text)

    def check(self, settings: Settings) -> None:
        self._llm.check(settings)

    def prepare(self, item: Prompt, job: Job) -> None:
        self._llm.prepare(self._briefed(item) if self._applies(item, job) else item, job)

    def process(self, items: Iterator[Prompt], job: Job) -> Iterator[Any]:
        for prompt in items:
            if not self._applies(prompt, job):
                yield from self._llm.process(iter([prompt]), job)
            elif self._classify and prompt.messages[-1].role == "user":
                yield from self._checked_reply(prompt, self._classify, job)
            else:
                yield from self._ask(prompt, job)

    def _applies(self, prompt: Prompt, job: Job) -> bool:
        """A further system message may tell the LLM what it otherwise could not know."""
        system = [_LANGUAGE_RULE.sub("", each.text) for each in prompt.messages if each.role == "system"]
        return system == [self._instructions] and not job.settings.tools

    def _briefed(self, prompt: Prompt) -> Prompt:
        system, *conversation = prompt.messages
        if self._tiny:
            refusals = set(chain(*self._fixed.values(), [wording.CANNOT_DO, *self._unread]))
            declined = {index for index, message in enumerate(conversation) if message.text in refusals}
            kept = [
                message for index, message in enumerate(conversation) if not {index, index + 1} & declined
            ]
            return replace(prompt, messages=(system, *kept))
        limits = wording.LIMITS_WITH_TOOLS if self.calls_tools else wording.LIMITS
        examples = () if self.calls_tools else wording.EXAMPLE_TURNS
        if conversation and conversation[0].role == "assistant":  # a greeting takes the example's place
            examples = examples[:-1]
        text = system.text.replace(self._instructions, f"{self._instructions} {limits}")
        return replace(prompt, messages=(Message("system", text), *examples, *conversation))

    def _ask(self, prompt: Prompt, job: Job) -> Generator[Any, None, None]:
        yield from self._llm.process(iter([self._briefed(prompt)]), job)

    def _checked_reply(self, prompt: Prompt, classify: Classify, job: Job) -> Iterator[Any]:
        system, *history, request = prompt.messages
        earlier = [message.text for message in history if message.role == "assistant"]
        in_scope = job.settings.language in (None, "en") and len(request.text) <= _LONGEST_REQUEST
        keys = keypad.from_message(request.text)  # the classifier would take them for a device
        if keys and in_scope and not _asks_for_a_number(earlier):
            yield Text(wording.no_menu(keys))
            return
        for reply, is_one in self._unread.items():
            if in_scope and is_one(request.text) and not _WANTS_A_REASON.search(request.text):
                yield Text(reply)
                return
        need, score = classify(request.text) if in_scope and not keys else ("", 0.0)
        sure = score >= (_SURE_FOR_TINY if self._tiny else _SURE)
        if sure and not _follows_on(need, request.text, history):
            times_said = sum(reply in self._fixed[need] for reply in earlier)
            yield Text(self._fixed[need][times_said % len(self._fixed[need])])
            return

        attempts = [prompt.messages]
        if score < _DOUBTFUL or self._tiny:  # asked again after a right refusal, it might make something up
            nudged = Message("user", f"{request.text} {wording.SAY_SOMETHING_NEW}")
            attempts += [(system, *history, nudged), (system, request)]
        for messages in attempts:
            with closing(self._ask(replace(prompt, messages=messages), job)) as parts:
                opening = _read_opening(parts)
                if messages is attempts[-1] or not _is_copy(opening[0].text, earlier):
                    yield from _without_claims(chain(opening, parts))
                    return


def _asks_for_a_number(replies: Sequence[str]) -> bool:
    return bool(replies and _ABOUT_NUMBERS.search(replies[-1]))


def _follows_on(need: str, request: str, history: Sequence[Message]) -> bool:
    """Whether the conversation may serve it after all. A bare "next" may ask for another joke."""
    if need == "media":
        return len(words(request)) == 1 and any(message.role == "user" for message in history)
    return need == "personal" and _was_told(request, history)


def _was_told(request: str, history: Sequence[Message]) -> bool:
    """Whether the user has made a statement about the same "my ...", which may hold the answer."""

    def belongings(text: str) -> set[str]:
        return {word for before, word in pairwise(words(text)) if before == "my"}

    statements = [each.text for each in history if each.role == "user" and not each.text.endswith("?")]
    return any(belongings(request) & belongings(statement) for statement in statements)


def _read_opening(parts: Iterator[Any]) -> list[Any]:
    """The start of the reply as one Text, and then the part that ended it, if one did."""
    text = ""
    for part in parts:
        if not isinstance(part, Text):
            return [Text(text), part]
        if len(text := text + part.text) >= _OPENING_CHARS:
            break
    return [Text(text)]


def _is_copy(opening: str, earlier: Iterable[str]) -> bool:
    """A reply of a word or two, such as "You're welcome", may well be right again."""
    said = words(opening[:_OPENING_CHARS])
    return len(said) > 2 and any(words(reply[:_OPENING_CHARS]) == said for reply in earlier)


def _without_claims(parts: Iterable[Any]) -> Iterator[Any]:
    text, passed, others = "", 0, []
    for part in parts:
        if not isinstance(part, Text):
            others.append(part)
            continue
        text += part.text
        if (claim := find_claim(text)) is not None:
            before = text[passed:claim] if passed else ""  # an "Okay," that has not been said is dropped too
            yield Text(before + ("... " if passed > claim else "") + wording.CANNOT_DO)
            return
        if (end := settled(text)) > passed:
            yield Text(text[passed:end])
            passed = end
    if rest := text[passed:]:
        yield Text(rest)
    yield from others
