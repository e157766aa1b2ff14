"""Matches English against the templates of english.yaml."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import Any

from hassil import Intents, RecognizeResult, recognize_all

from s2s_pipelines.skills import lists
from s2s_pipelines.skills.matching import household, slots
from s2s_pipelines.skills.matching.request import Request, Situation, request
from s2s_pipelines.skills.matching.tidy import DURATION
from s2s_pipelines.skills.times import say_duration
from s2s_pipelines.skills.words import Word, joined, listed, texts

_NOT_FOR_SALE = re.compile(
    r"(time|luck|ideas|money|cash|patience|energy|breath|options|town|here|work|shape|space|room|steam"
    r"|house)\b"
)

# With no list named, these are about something else, such as the last answer.
_NOT_AN_ITEM = re.compile(
    r"\b(to|tell|play|turn|good ?(bye|night)|bye|thanks?|that'?s|all|up|bit|little)\b|(\S+ ){4}"
    r"|\b(detail|context|info|information|example|explanation|fact|reason|source|summary|word|sentence"
    r"|joke|humou?r|emotion|music|volume)s?$",
    re.I,
)


@cache
def _templates() -> Intents:
    return Intents.from_files([Path(__file__).with_name("english.yaml")])


def match(text: str, words: Sequence[Word], situation: Situation) -> Request | None:
    """`words` have their times marked. The template that leaves least to its slots wins."""
    results = recognize_all(joined(words), _templates())
    for result in sorted(results, key=lambda each: -each.text_chunks_matched):
        arguments = _arguments(result, text, words, situation)
        metadata = result.intent_metadata or {}
        if arguments is None or not _holds(metadata.get("needs"), arguments, words, situation):
            continue
        if metadata.get("needs") == "about_timers" and (last := situation.last):  # "it" is that one
            is_new = last.tool in ("start_timer", "set_reminder")
            arguments.setdefault("name", "newest" if is_new else last.arguments.get("name"))
        found = request(result.intent.name, **arguments)
        question = metadata.get("confirm")
        if metadata.get("needs") == "adding" and _may_be_no_item(arguments, words):
            question = f"Shall I add {{items}} to {lists.SPOKEN[arguments.get('list_name') or 'shopping']}?"
        if not question:
            return found
        items = listed(arguments.get("items", []))
        if not _NOT_FOR_SALE.match(items.lower()) and ("seconds" in arguments or 0 < len(items.split()) < 5):
            length = say_duration(arguments.get("seconds", 0))
            return replace(found, confirm=question.format(items=items, length=length))
    return None


def _arguments(
    result: RecognizeResult, text: str, words: Sequence[Word], situation: Situation
) -> dict[str, Any] | None:
    """None if a slot holds what it cannot mean."""
    tool = result.intent.name
    arguments = {name: slot.value for name, slot in result.entities.items() if not slot.is_wildcard}
    arguments.pop("weekday", None)
    free = {name: run for name, slot in result.entities.items() for run in _run_of(slot, words)}
    if len(free) < sum(slot.is_wildcard for slot in result.entities.values()):
        return None
    for word in words:
        if word.value is not None and not any(word in run for run in free.values()):
            arguments["seconds" if word.text == DURATION else "at"] = word.value
    if tool in ("add_to_list", "read_list") and situation.last and _about_lists(situation):
        items = slots.list_items(text, free["items"], tasks=False) if "items" in free else None
        is_shopping = items and all(map(_is_shopping, items))
        last_list = situation.last.arguments.get("list_name")
        arguments.setdefault("list_name", "shopping" if is_shopping else last_list)
    for name, run in free.items():
        value: str | list[str] | None
        if name == "text":
            after_pause = words[words.index(run[0]) - 1].pause
            value = slots.reminder_text(
                text, run, at_time_of_day="seconds" not in arguments, after_pause=after_pause
            )
        elif name == "name" and "kind" not in arguments:
            value = slots.timer_name(text, run)
        else:
            tasks = name == "name" or arguments.get("list_name") == "todo"
            value = slots.list_items(text, run, tasks=tasks)
            value = value if name == "items" else " and ".join(value or []) or None
        if value is None:
            return None
        arguments[name] = value
    return arguments


def _run_of(slot: Any, words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """The words that a wildcard took, unless it took a part of one."""
    taken = slot.text.split() if slot.is_wildcard else []
    for start in range(len(words)) if taken else ():
        if texts(words[start : start + len(taken)]) == taken:
            yield words[start : start + len(taken)]
            return


def _holds(need: str | None, arguments: dict[str, Any], words: Sequence[Word], situation: Situation) -> bool:
    timers, last = situation.timers, situation.last
    match need:
        case "timer":
            return bool(
                timers.find(arguments.get("name", "")) or (timers.just_rang and "seconds" in arguments)
            )
        case "paused_timer":
            return any(timer.paused_at for timer in timers.find(arguments.get("name", "")))
        case "about_timers":
            tool = last.tool if last and timers.board.timers else ""
            return tool.endswith(("_timer", "_timers", "_reminder")) and tool != "cancel_timer"
        case "about_lists":
            return _about_lists(situation)
        case "adding" | "adding_groceries":
            if need == "adding_groceries" and arguments.get("list_name") == "todo":
                return False
            is_plain = not any(_NOT_AN_ITEM.search(item) for item in arguments["items"])
            return bool(last and last.tool == "add_to_list" and is_plain and DURATION not in texts(words))
        case "listed":
            items = arguments["items"]
            return bool(items) and all(lists.find(timers.board, item, None) for item in items)
        case "statement":  # "we need milk, add it", and not any words at all before "add it"
            return words[0].text in ("i", "we")
        case "misheard_list":  # such as "shocking list"
            name = arguments.pop("name").lower()
            return SequenceMatcher(None, name, "shopping").ratio() > 0.5
        case "time_set_apart":  # "remind me to stir it, two minutes", but not "to stir it for two minutes"
            return words[-2].pause
        case "own_task":
            return arguments["text"].lower().startswith("that i ")
        case "task":
            return arguments["text"].startswith("to ")
        case "task_with_no_time":
            return arguments["text"].startswith("to ") and all(word.value is None for word in words)
    return True


def _is_shopping(item: str) -> bool:
    """As "icing sugar" is, while "wash towels" and "peel the potatoes" are tasks."""
    said = item.lower().split()
    is_a_task = said[0] in household.CHORES or {"the", "my", "our"} & set(said)
    return household.is_surely_bought(item if is_a_task else said[-1])


def _may_be_no_item(arguments: dict[str, Any], words: Sequence[Word]) -> bool:
    """Here "add more milk" goes on the list that was just added to, but "add more drama" may not."""
    is_vague = words[0].text == "add" and words[1].text in ("more", "some", "extra", "another")
    return is_vague and not all(map(household.is_common, arguments["items"]))


def _about_lists(situation: Situation) -> bool:
    return bool(situation.last and situation.last.tool.endswith("_list"))
