"""Checks the free text in a request: a timer's name, a list's items or a reminder's words."""

import re
from collections.abc import Sequence

from s2s_pipelines.skills.matching import household
from s2s_pipelines.skills.words import Word, joined, texts, word_set

_MAX_NAME_WORDS = 3
_MAX_GROCERY_WORDS = 7
_ARTICLES = {"the", "my", "our", "a", "an", "some", "any", "that", "this"}
_QUESTION_WORDS = {"what", "how", "why", "who", "when", "where", "which", "whether", "if"}
_STAND_INS = {"it", "that", "this", "them", "those", "these", "everything", "anything", "something", "stuff"}
_STAND_INS |= {"nothing", "things", "items", "item", "one", "all", "me", "you", "more", "there"}
_GRAMMAR = _QUESTION_WORDS | word_set(
    "i we you he she they me is are was were am be do does did not no never can could would should will "
    "has have had list"
)
_NOT_IN_A_NAME = _GRAMMAR | _STAND_INS | _ARTICLES
_NOT_IN_A_NAME |= word_set("to of on in at for from with or but so than every each about off timer timers")
_NOT_ITEMS = word_set("everything whatever not sorry")
_COOKS_IN = word_set("oven pan pot microwave fridge freezer fryer grill machine dryer")
_MUST = re.compile(r"((that )?(i|we) (should|must|(need|have|have got|ought|want) to)|to) (?=\S)")
_PAIRS = re.compile(
    r"(mac(aroni)? and cheese|salt and vinegar|half and half|fish and chips|cheese and onion|sweet and sour)"
)
_STAPLES = word_set("milk bread butter cheese eggs")  # none of them is a sort of another
_ORDINAL = (
    r"(\d+ (st|nd|rd|th)|(\w+ty )?(first|second|third"
    r"|(four|fif|six|seven|eigh|nin|\w*te+n|eleven|twelf|\w+tie)th))"
)
_ANOTHER_DAY = re.compile(
    r"\b(every|each|daily)\b|\b(\w+day|tomorrow|tonight|week|weekend|month|year|\d+ (st|nd|rd|th)|morning"
    rf"|evening|afternoon|the {_ORDINAL}|(january|february|march|april|may|june|july|august|september"
    rf"|october|november|december)( \d+| {_ORDINAL})?)$"
)


def original(text: str, words: Sequence[Word]) -> str:
    """As the user wrote or said them."""
    return text[words[0].start : words[-1].end] if words else ""


def timer_name(text: str, words: Sequence[Word]) -> str | None:
    words = _without_articles(words)
    if len(words) > 3 and joined(words[-3:-1]) == "in the" and words[-1].text in _COOKS_IN:
        words = words[:-3]
    said = set(texts(words)) - ({"of"} if texts(words[1:-1]) == ["of"] else set())  # "cup of tea"
    if not 0 < len(words) <= _MAX_NAME_WORDS or _NOT_IN_A_NAME & said:
        return None
    return original(text, words)


def reminder_text(text: str, words: Sequence[Word], *, at_time_of_day: bool, after_pause: bool) -> str | None:
    """None also if it names a day, since the reminder would then be set for the wrong one."""
    link, rest = words[0].text, words[1:]
    is_bare = after_pause and link not in _GRAMMAR | _STAND_INS  # "remind me at six: call Anna"
    if not (is_bare or (rest and link in ("to", "about", "that", "of", "for", "i", "we", "the", "not"))):
        return None
    day = _ANOTHER_DAY.search(joined(words))
    if day and (at_time_of_day or day[1]) and day[0] not in ("birthday", "holiday"):
        return None
    if link in ("to", "about", "that", "of", "for", "not"):
        return f"{'about' if link == 'for' else link} {original(text, rest)}"
    is_clause = link in ("i", "we") or {"is", "are", "needs"} & set(texts(words))
    link = "that" if is_clause else "about" if link in _ARTICLES or not rest else "to"
    return f"{link} {original(text, words)}"


def list_items(text: str, words: Sequence[Word], *, tasks: bool) -> list[str] | None:
    """Empty for "something", which leaves the items to be asked for."""
    if joined(words) in ("something", "an item", "a thing", "some things", "a few things", "a task"):
        return []
    if tasks and (link := _MUST.match(joined(words))):
        words = words[len(link[0].split()) :]
    if (
        len(words) > 1
        and words[-1].text in ("thing", "one", "item", "task", "entry")
        and words[0].text == "the"
    ):
        words = words[:-1]  # "the dentist thing"
    words = words[words[0].text == "both" : len(words) - (words[-1].text in ("back", "both"))]
    items = [part if tasks else _without_articles(part) for part in _parts(text, words, tasks)]
    for item in items:
        said = set(texts(item))
        if not said - _STAND_INS - {"list"} or item[0].text in _QUESTION_WORDS | _NOT_ITEMS:
            return None
        if not tasks and (
            len(item) > _MAX_GROCERY_WORDS or said & _GRAMMAR - {"can"} or "ingredients" in said
        ):
            return None
    return [original(text, item) for item in items] or None


def _parts(text: str, words: Sequence[Word], tasks: bool) -> list[list[Word]]:
    """Split at commas and at "and", but not within "mac and cheese" or "call Tom and Ann"."""
    parts: list[list[Word]] = [[]]
    for index, word in enumerate(words):
        divides = word.text in ("and", "plus", "also", "then") and text[word.start] != "&"
        if divides and parts[-1]:
            is_pair = _PAIRS.fullmatch(joined(words[index - 1 : index + 2]))
            divides = not is_pair and not (tasks and (len(parts[-1]) == 1) != (len(words) - index == 2))
        if not divides:
            parts[-1].append(word)
        if divides or word.pause or (not tasks and _are_two_items(texts(words[index : index + 2]))):
            parts.append([])
    return [part for part in parts if part]


def _are_two_items(pair: Sequence[str]) -> bool:
    """With the comma left out. A word that only gives the sort is singular, as in "apple juice"."""
    is_plural = pair[0] in household.NAMES and re.search("[^su]s$", pair[0])
    return len(pair) == 2 and household.is_surely_bought(pair[1]) and bool(is_plural or set(pair) <= _STAPLES)


def _without_articles(words: Sequence[Word]) -> Sequence[Word]:
    """But "a dozen eggs" and "a bag of rice" keep theirs."""
    measured = words and words[0].text in ("a", "an") and {"of", "dozen", "few"} & set(texts(words))
    while len(words) > 1 and words[0].text in _ARTICLES | {"more"} and not measured:
        words = words[1:]
    return words


def unknown_run(words: Sequence[Word], known: set[str]) -> tuple[Sequence[Word], str]:
    """From the first word that is not known to the last, and the words around those."""
    unknown = [at for at, word in enumerate(words) if word.text not in known]
    if not unknown:
        return [], joined(words)
    start, end = unknown[0], unknown[-1] + 1
    return words[start:end], joined([*words[:start], *words[end:]])
