"""Helps an STT that is unsure: it hints at what may be said, and chooses among the STT's guesses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from s2s.messages import Fit
from s2s.text.wake import addressed
from s2s_pipelines.skills import commands, lists
from s2s_pipelines.skills.matching import english, household, mishearings, slips
from s2s_pipelines.skills.matching.request import NEVER_MIND, Request, Situation
from s2s_pipelines.skills.numbers import read_number
from s2s_pipelines.skills.store import Board
from s2s_pipelines.skills.words import split, texts

# Over the first confidence, a second reading seldom differs. Under the second, even a plain request gets one.
_SURE, _UNSURE = -0.1, -0.25
# What a guess gains on its log probability: 2.5 makes up for being 12 times less likely.
_FOR_A_REQUEST = 2.5
_FOR_A_COMMON_NAME = 1.5  # "pasta" for "pastor"
_MAX_GAP_FOR_A_DELETION = 1.5  # below the likeliest guess, since it cannot be undone
_DELETIONS = {"cancel_timer", "restart_timer", "remove_from_list", "clear_list"}
_LONG_QUESTION = re.compile(r"(wh|how)\S*( \S+){4}", re.IGNORECASE)
_IN_GENERAL = re.compile(r"^(who|why)\b|^(what|how)\b.* an? (\w+ )?(timer|reminder|list)", re.IGNORECASE)
_VERB = re.compile(r"\w+(?= (the|a|an|my|our) )")
_MAX_VAGUE_WORDS = 7  # a misheard request that is longer keeps some word of its topic
_MAX_HINTED_NAMES, _MAX_NAME_CHARS = 6, 30  # each word lengthens the STT's work


@dataclass(frozen=True)
class Hearing:
    """The `Expected` of one turn. With no `situation`, the skills will not answer it, so it only hints."""

    examples: str
    situation: Situation | None = None
    sentences: Sequence[commands.Sentence] = ()
    wake_phrases: Sequence[str] = ()
    usual_phrases: str = ""

    @property
    def phrases(self) -> str:
        return (
            "\n".join([self.usual_phrases, *self._own_names(), *self.wake_phrases]) if self.situation else ""
        )

    def fit(self, text: str) -> Fit:
        if not self.situation:
            return Fit.NONE
        if self._is_users_command(text):
            return Fit.FULL
        if requests := self._requests(text):
            return Fit.ODD if _odd_names(requests) else Fit.FULL
        said = texts(split(self._without_wake_phrase(text)))
        has_a_number = any(read_number([word]) for word in said)
        is_short = len(said) <= _MAX_VAGUE_WORDS and not self._is_open_question(text)
        return Fit.NEAR if is_short or has_a_number or mishearings.has_a_topic(text) else Fit.NONE

    def hint(self, text: str, confidence: float) -> str:
        if not self.situation:
            return self.examples if confidence < _SURE else ""
        requests = self._requests(text)
        odd_names = _odd_names(requests)
        is_sure = confidence > (_UNSURE if requests or self._is_open_question(text) else _SURE)
        if is_sure and not odd_names and (requests or not self._is_a_lost_request(text)):
            return ""
        names = self._own_names()
        if odd_names:
            known = household.CHORES if _adds_tasks(requests) else household.NAMES
            names = [it for name in odd_names for it in mishearings.sound_alikes(name, known)]
        line = ", ".join([name for name in names if len(name) <= _MAX_NAME_CHARS][-_MAX_HINTED_NAMES:])
        return f"{self.examples} {line[0].upper()}{line[1:]}." if line else self.examples

    def choose(self, best: str, guesses: Mapping[str, float]) -> str:
        if not self.situation or self._is_users_command(best):
            return best
        top = max(guesses.values(), default=0)
        scores = {best: top + _gain(self._requests(best))}
        for text, score in guesses.items():
            may_win = score + _FOR_A_REQUEST + _FOR_A_COMMON_NAME > scores[best]
            if text != best and may_win and self._may_replace(best, text):
                requests = self._requests(text)
                if requests and requests[0].tool != NEVER_MIND:
                    scores[text] = score + _gain(requests)
        chosen = max(scores, key=scores.__getitem__)
        is_far = chosen != best and guesses[chosen] < top - _MAX_GAP_FOR_A_DELETION
        return best if is_far and any(it.tool in _DELETIONS for it in self._requests(chosen)) else chosen

    def _own_names(self) -> list[str]:
        """What is on this caller's lists, and their timers."""
        board = self.situation.timers.board if self.situation else Board()
        names = [item for held in board.lists.values() for item in held]
        return names + [f"the {it.name} timer" for it in board.timers if it.kind == "timer" and it.name]

    def _is_users_command(self, text: str) -> bool:
        return bool(self.sentences and commands.match(self._without_wake_phrase(text), self.sentences))

    def _is_a_lost_request(self, text: str) -> bool:
        """It names a timer, a list or the like, but asks nothing of it, even once mended."""
        if not self.situation or not slips.names_a_topic(text) or _IN_GENERAL.match(text):
            return False
        return not english.match(self._without_wake_phrase(text), self.situation)

    def _is_open_question(self, text: str) -> bool:
        """Such a question is the LLM's, which is slow enough without a second reading."""
        return not self.sentences and bool(_LONG_QUESTION.match(text)) and not mishearings.has_a_topic(text)

    def _may_replace(self, best: str, text: str) -> bool:
        if _IN_GENERAL.match(best) and text.lower().replace(" the ", " a ") == best.lower():
            return False  # "What is a reminder for?" is not about the caller's
        wakes = {addressed(each, self.wake_phrases) is None for each in (best, text)}
        return len(wakes) == 1 and mishearings.may_be_heard_as(text, best)

    def _requests(self, text: str) -> list[Request]:
        """None unless they can be carried out just as they were heard."""
        if not self.situation:
            return []
        requests = english.match_exactly(self._without_wake_phrase(text), self.situation)
        timers = self.situation.timers
        for each in requests:
            removed = each.arguments.get("items", []) if each.tool == "remove_from_list" else []
            is_listed = all(lists.find(timers.board, item, None) for item in removed)
            if each.confirm or not is_listed or mishearings.names_no_timer(each, timers):
                return []
        return requests

    def _without_wake_phrase(self, text: str) -> str:
        return addressed(text, self.wake_phrases) or text


def _gain(requests: Sequence[Request]) -> float:
    common_names = sum(_is_common(name, requests) for name in _new_names(requests))
    return _FOR_A_REQUEST + _FOR_A_COMMON_NAME * common_names if requests else 0


def _odd_names(requests: Sequence[Request]) -> list[str]:
    return [name for name in _new_names(requests) if not _is_common(name, requests)]


def _new_names(requests: Sequence[Request]) -> list[str]:
    """Of timers and of things to buy. Of a task, only a verb such as that of "mow the lawn"."""
    names = []
    for each in requests:
        if each.tool == "start_timer" and "name" in each.arguments:
            names.append(each.arguments["name"])
        elif _adds_tasks([each]):
            names += [verb[0] for task in each.arguments.get("items", []) if (verb := _VERB.match(task))]
        elif each.tool == "add_to_list":
            names += each.arguments.get("items", [])
    return names


def _adds_tasks(requests: Sequence[Request]) -> bool:
    return any(it.tool == "add_to_list" and it.arguments.get("list_name") == "todo" for it in requests)


def _is_common(name: str, requests: Sequence[Request]) -> bool:
    return name.lower() in household.CHORES if _adds_tasks(requests) else household.is_common(name)
