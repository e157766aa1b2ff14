"""Matches a change to a list by its words, in any order.

The request must name a list. The items are the one run of words that is left once the known words around
them are gone, and those words must agree on adding or removing.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from s2s_pipelines.skills import lists
from s2s_pipelines.skills.matching import household, slots
from s2s_pipelines.skills.matching.request import Request, request
from s2s_pipelines.skills.store import Board, ListName
from s2s_pipelines.skills.words import Word, joined, listed, phrase, substitute, texts, word_set

_LIST = phrase(
    r"(?:(?:my|our|the) )?(?:(?:weekly |food )?(?:shopping|grocery|groceries|todo|task|jobs?|chores?) )list"
    r"|(?:my|our|the) (?:list|shopping|groceries|todos?|tasks|chores|jobs)"
)
_PUT = "add put stick pop throw chuck whack bung shove slap toss tack write jot note include pencil"
_TAKE = "remove delete take cross tick check scratch strike erase drop lose ditch scrap rub knock pull rid"
_AROUND_ITEMS = word_set(
    f"xlist {_PUT} both back i we you me it them that is are be can could should will would must do does "
    "not no need needs want like have has got get go goes going gone come comes to on onto in into for from "
    "off of out down there here a an the some more one another new item items thing things also too as well "
    "again and so make sure forget longer any anymore already bought done with let us"
)
# A task begins with a verb of its own, so fewer words are taken off its ends.
_AROUND_TASKS = word_set(
    "xlist add put i we need have got to on onto for one more another new item thing task job a"
)
_REMOVES = re.compile(
    r"\b(remove|delete|erase|lose|ditch|scrap|rid|(off|from|out of)( of| on)? xlist|off$"
    r"|(not|no|no longer) (need|want))\b"
)
_ADDS = re.compile(
    rf"\b({_PUT.replace(' ', '|')}|need|needs|want|like|get|go|goes|sure|forget|more|another|new)\b"
)
_NEGATES = re.compile(
    r"\b(not|no)\b(?! (forget|need|want|longer))|\b(not|no|longer) (need|want) .*\b(off|to)\b"
)
_IS_A_VERB = re.compile(r"(keep|leave|left|forgot|saw|found|remove|delete|cross|tick|\w+ed$)\b")
_HAS_ITS_OWN_VERB = re.compile(r"\S+ (the|with|down|up|everything)\b")  # "boil the eggs on the shopping list"
_WORDS_BEFORE_AN_ITEM = re.compile(r"(.+?) (?:on|at|of the|(?<=ed )for) (.+)")
_ASKS_OR_TELLS = re.compile(
    r"(is|are|do (?!not)|does|have|has|should|will|would|(i|we|you) (?!need|want|would|do not|no|have to"
    r"|can))"
)


def match(text: str, words: Sequence[Word], board: Board) -> Request | None:
    mentions = _LIST.findall(joined(words))
    if len(mentions) != 1 or _ASKS_OR_TELLS.match(joined(words)):
        return None
    name = list_named(mentions[0])
    words = substitute(words, _LIST, "xlist")
    return _removal(text, words, name, board) or _addition(text, words, name)


def list_named(line: str) -> ListName | None:
    if re.search(r"\b(shopping|grocery|groceries)\b", line):
        return "shopping"
    return "todo" if re.search(r"\b(todo|task|job|chore)s?\b", line) else None


def checked(found: Request) -> Request:
    """Asks first if a thing to buy has stray words before it, as in "Mum asked for cereal"."""
    if found.tool != "add_to_list" or found.arguments.get("list_name") == "todo":
        return found
    heard = found.arguments.get("items", [])
    if (items := [_without_stray_words(item) for item in heard]) == heard:
        return found
    question = f"Shall I add {listed(items)} to {lists.SPOKEN['shopping']}?"
    return replace(found, arguments={**found.arguments, "items": items}, confirm=question)


def _without_stray_words(item: str) -> str:
    parts = _WORDS_BEFORE_AN_ITEM.fullmatch(item)
    if not parts or household.is_common(parts[1]) or item.split()[0].lower() in household.CHORES:
        return item
    return parts[2] if household.is_common(parts[2]) or re.fullmatch(r"\w+ on \w+", item) else item


def _removal(text: str, words: Sequence[Word], name: ListName | None, board: Board) -> Request | None:
    """Only of items that are on the list."""
    run, around = slots.unknown_run(words, _AROUND_ITEMS | word_set(_TAKE))
    if not run or "xlist" in texts(run) or not _REMOVES.search(around) or _NEGATES.search(around):
        return None
    items = slots.list_items(text, run, tasks=name == "todo")
    if not items or not all(lists.find(board, item, name) for item in items):
        return None
    return request("remove_from_list", items=items, list_name=name)


def _addition(text: str, words: Sequence[Word], name: ListName | None) -> Request | None:
    run, around = slots.unknown_run(words, _AROUND_TASKS if name == "todo" else _AROUND_ITEMS)
    if not run or "xlist" in texts(run) or _REMOVES.search(around) or _NEGATES.search(around):
        return None
    before = words[words.index(run[0]) - 1]
    is_heading = run[0] != words[0] and before.pause and "xlist" in texts(words[: words.index(run[0])])
    is_placed = re.search(r"\b(on|onto|to|in|into|for) xlist", around)
    is_asked = bool(_ADDS.search(around)) or run[-1].pause or "please" in text.lower()
    states = re.search(r"\b(is|are|has|got|bought|done|gone|already)\b", around) and "sure" not in around
    if not (is_heading or is_placed) or states:
        return None
    items = slots.list_items(text, run, tasks=name == "todo")
    if not items or not all(map(_is_plain, items)) or _IS_A_VERB.match(joined(run)):
        return None
    if name != "todo" and run[0] == words[0] and _HAS_ITS_OWN_VERB.match(joined(run)):
        return None
    found = request("add_to_list", items=items, list_name=name)
    # With no verb that we know, the first word may be one that we don't, or a misheard "what's".
    if is_asked or (name and (is_heading or "on xlist" not in around)):
        return found
    question = f"Shall I add {listed(items)} to {lists.SPOKEN[name]}?" if name else ""
    return replace(found, confirm=question) if question else None


def _is_plain(item: str) -> bool:
    """Not a clause, such as "what is on it" or "it is too long"."""
    return not re.search(
        r"\b(is|are|was|were|it|i|you|who|what|never|not|add|adding|them)\b", item, re.IGNORECASE
    )
