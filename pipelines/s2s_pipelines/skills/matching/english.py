"""Finds the requests in an English turn. If any part of it is in doubt, it finds none."""

import re
from collections.abc import Sequence
from dataclasses import replace

from s2s_pipelines.skills.matching import (
    conversions,
    corrections,
    follow_ups,
    home_assistant,
    list_words,
    mishearings,
    padding,
    punctuation,
    questions,
    remarks,
    sentences,
    sums,
    tidy,
    timer_words,
)
from s2s_pipelines.skills.matching.request import NEVER_MIND, REPEAT, Request, Situation
from s2s_pipelines.skills.matching.slots import list_items, original, timer_name
from s2s_pipelines.skills.words import Word, joined, phrase, split, substitute, texts

_MAX_CUTS = 6
_TAKES_IT_BACK = re.compile(r"never mind|forget (it|that|i)|(scratch|scrap|cancel|ignore) that")
_BOTH_TIME_AND_DATE = re.compile(
    r"(what is |tell me |give me )?(the |today )?(current )?(time and (the )?date"
    r"|date and (the )?time)( today)?"
    r"|what (time and (day|date)|(day|date) and time) (is it|it is)"
)
_ENDS_WITH_TOO = re.compile(r" (too|as well)$")
_WHAT_NEXT = re.compile(r"(and |but )?(then|now|so) what|what (then|now)")  # not a bare "what?" with padding
_LIKE_UNPAUSE = phrase(r"(?:i|an?|and|on|in|i am) pause")
_YES = re.compile(r"((yes|yeah|yep|sure|okay|please|do|it|go ahead|go on|thanks|thank you|add|that) ?)+")
_NO = re.compile(r"(no|nope|nah)( thanks| thank you| do not)?")


def match(text: str, situation: Situation) -> list[Request]:
    found = match_exactly(text, situation)
    is_doubtful = len(found) == 1 and (
        found[0].confirm or mishearings.names_no_timer(found[0], situation.timers)
    )
    if found and not is_doubtful:
        return found
    for meant in punctuation.readings(text) if not found or found[0].confirm else ():
        if (again := match_exactly(meant, situation)) and not again[0].confirm:
            return again
    mended = mishearings.match(text, situation.timers, lambda it: _match_ours(it, split(it), situation))
    return [mended] if mended else found


def match_exactly(text: str, situation: Situation) -> list[Request]:
    """With no second try for a misheard word."""
    if not (words := split(text)):
        return []
    for meant in corrections.readings(text, words):
        if (found := _match_turn(meant, split(meant), situation)) and not found[0].confirm:
            return found
    return _match_turn(text, words, situation)


def agrees(text: str) -> bool | None:
    """None for an answer that is neither a plain yes nor a plain no."""
    line = joined(split(text))
    return True if _YES.fullmatch(line) else False if _NO.fullmatch(line) else None


def _match_turn(text: str, words: Sequence[Word], situation: Situation) -> list[Request]:
    if found := _match_one(text, words, situation):
        # A slot may have swallowed a second request, or a remark.
        has_slot = {"items", "item", "text"} & found.arguments.keys()
        is_doubtful = found.confirm or mishearings.names_no_timer(found, situation.timers)
        parts = _match_parts(text, words, situation) if has_slot or is_doubtful else []
        return parts if len(parts) > 1 or (is_doubtful and parts and not parts[0].confirm) else [found]
    if _BOTH_TIME_AND_DATE.fullmatch(joined(padding.trim(words))):
        return [Request("get_time"), Request("get_date")]
    if found := follow_ups.match(text, padding.trim(words), situation):
        return [found]
    return _match_parts(text, words, situation)


def _match_one(text: str, words: Sequence[Word], situation: Situation) -> Request | None:
    return _match_ours(text, words, situation) or _match_home_assistant(padding.trim(words), text, situation)


def _match_ours(text: str, words: Sequence[Word], situation: Situation) -> Request | None:
    if joined(words) in ("sorry", "excuse me") and text[words[-1].end :] == "?":
        return Request(REPEAT)
    if _WHAT_NEXT.fullmatch(joined(words)):
        return None
    if (timers := situation.timers.board.timers) and all(timer.paused_at for timer in timers):
        words = substitute(words, _LIKE_UNPAUSE, "unpause")
    trimmed = tidy.mend(padding.trim(words))
    marked = tidy.mark_times(trimmed)
    found = (
        conversions.match(trimmed)
        or sums.match(trimmed)
        or sentences.match(text, marked, situation)
        or timer_words.match(text, marked, situation.timers)
        or questions.match(marked)
        or list_words.match(text, marked, situation.timers.board)
    )
    if not found and words[0].text in ("and", "also", "plus") and len(words) > 1:  # "and eggs" adds them too
        found = sentences.match(text, [*marked[words[0] in marked :], Word("too", 0, 0)], situation)
    return found and list_words.checked(found)


def _match_home_assistant(words: Sequence[Word], text: str, situation: Situation) -> Request | None:
    """Its slots take any words at all, so they get the same checks as ours."""
    is_as_said = texts(split(said := original(text, words))) == texts(words)
    if not (found := home_assistant.match(said if is_as_said else joined(words), "en", situation.timers)):
        return None
    name, items = found.arguments.get("name", "all"), found.arguments.get("items", [])
    is_name = name == "all" or (timer_name(name, split(name)) and not re.search(r"\d", name))
    return found if is_name and all(list_items(item, split(item), tasks=False) for item in items) else None


def _match_parts(text: str, words: Sequence[Word], situation: Situation) -> list[Request]:
    """Two requests in one turn, or one beside a remark. The turn is split at a pause or a conjunction."""
    joins = remarks.REASONS | {"and", "but", "then", "or"}
    cuts = [at for at in range(1, len(words)) if words[at - 1].pause or words[at].text in joins]
    cuts.sort(key=lambda at: not words[at - 1].pause)
    for cut in cuts if len(cuts) <= _MAX_CUTS else ():
        parts = words[:cut], words[cut:]
        second = _match_one(text, parts[1], situation)
        if second and second.tool == NEVER_MIND and _TAKES_IT_BACK.search(joined(parts[1])):
            if remarks.shares_its_subject(*parts):
                return []
            return [second]
        first = _match_one(text, parts[0], situation)
        if first and first.tool == "add_to_list" and _ENDS_WITH_TOO.search(joined(parts[1])):
            second = second or _match_ours(text, parts[1], replace(situation, last=first))
        elif padding.is_padding(parts[1]) or _begins_with_an_item(text, parts[1], second):
            second = None
        if first and first == _with_pronoun_read(text, parts, situation):  # "..., so you can stop it"
            return [first]
        if first and second and not first.confirm:
            if first.tool in (NEVER_MIND, REPEAT) or first == second:  # said twice, for want of an answer
                return [second]
            if not second.confirm and second.tool not in (NEVER_MIND, REPEAT):
                return [first, second]
        elif found := _beside_a_remark(text, parts, first, second, situation):
            return [found]
    return []


def _begins_with_an_item(text: str, words: Sequence[Word], found: Request | None) -> bool:
    """Then the cut may be within the items, as in "Add tea and | jam to my list"."""
    items = found.arguments.get("items") if found else None
    return bool(items and original(text, padding.trim(words)).startswith(items[0]))


def _beside_a_remark(
    text: str,
    parts: tuple[Sequence[Word], Sequence[Word]],
    first: Request | None,
    second: Request | None,
    situation: Situation,
) -> Request | None:
    board = situation.timers.board
    is_remark = not first or first.confirm  # "we're out of jam" would only have been asked about
    if is_remark and (found := _with_pronoun_read(text, parts, situation)):
        return found
    found, remark, asked = (second, *parts) if second else (first, parts[1], parts[0])
    if not found:
        return None
    if whole := remarks.completed(found, remark, text, board):
        return whole
    return found if remarks.is_harmless(remark, asked, found, text) else None


def _with_pronoun_read(
    text: str, parts: tuple[Sequence[Word], Sequence[Word]], situation: Situation
) -> Request | None:
    """The second part's request, if its "it" stands for something in the first."""
    for tool, meant in remarks.without_pronoun(padding.trim(parts[1]), parts[0], situation.timers.board):
        if (found := _match_ours(text, meant, situation)) and found.tool.endswith(tool):
            return found
    return None
