"""Matches the answer to a question that a skill has just asked, such as "For how long?"."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from s2s_pipelines.skills import lists, timers, units
from s2s_pipelines.skills.matching import slots, spoken
from s2s_pipelines.skills.matching.request import Request, Situation
from s2s_pipelines.skills.numbers import plain
from s2s_pipelines.skills.times import read_duration, read_time_of_day
from s2s_pipelines.skills.words import Word, joined, phrase, substitute, texts

_AROUND_A_TIME = phrase(r"^(?:(?:make it|set it|for|in|about|around|say) ?)+(?<! )")
_AROUND_A_NAME = phrase(r"^(?:cancel|stop|pause|resume)|(?:one|timer|reminder|alarm)$|the|my|of them")


def match(text: str, words: Sequence[Word], situation: Situation) -> Request | None:
    last, question = situation.last, situation.last_answer
    if not last or not (missing := _missing(text, words, question, last, situation)):
        return None
    return replace(last, arguments={**last.arguments, **missing})


def _missing(
    text: str, words: Sequence[Word], question: str, last: Request, situation: Situation
) -> dict[str, Any] | None:
    if question in (timers.HOW_LONG, timers.WHEN, timers.WHAT_TIME):
        said = texts(substitute(spoken.with_whole_words(words), _AROUND_A_TIME, ""))
        if (duration := read_duration(said)) and duration[1] == len(said):
            return {"seconds": plain(duration[0])}
        time = read_time_of_day(said)
        return (
            {"at": " ".join(said)} if time and time[1] == len(said) and question != timers.HOW_LONG else None
        )
    if question.startswith(timers.WHICH):
        name = slots.original(text, substitute(words, _AROUND_A_NAME, ""))
        name = "all" if name.lower() in ("all", "both") else name.lower()
        return {"name": name} if name and situation.timers.find(name) else None
    if question == lists.WHICH_LIST:
        named = re.fullmatch(r"(?:the |my )?(?:(shopping|grocery)|to ?do)(?: list| one)?", joined(words))
        return {"list_name": "shopping" if named[1] else "todo"} if named else None
    if question == lists.WHAT_TO_ADD or question.startswith(lists.WHICH_ITEM):
        items = slots.list_items(text, words, tasks=last.arguments.get("list_name") == "todo")
        return {"items": items} if items and joined(words) not in ("no", "yes") else None
    if question == units.WHICH_INGREDIENT:
        name = slots.timer_name(text, substitute(words, phrase("^(?:it is|of|for)"), "")) or ""
        return {"ingredient": name.lower()} if name else None
    return None
