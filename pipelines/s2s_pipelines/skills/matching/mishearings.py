"""A second try for a request that an STT has slightly misheard.

A word or two are changed into words of the skills that sound like them, and the result counts only if the
rest of the sentence bears it out.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache

from s2s_pipelines.skills.matching import padding, tidy
from s2s_pipelines.skills.matching.request import READS, Request
from s2s_pipelines.skills.timers import Timers
from s2s_pipelines.skills.units import UNITS
from s2s_pipelines.skills.words import Word, joined, phrase, split, texts, word_set

# Not "time", "date" or "day": "What's the tide?" and "What's the rate?" are questions too.
_OPENINGS = (
    "what's, what's the, how's, how long, how much, how many, when will, can you, could you, would you, "
    "I'd like, give me, set, set a, start, start a, cancel, cancel the, pause, pause the, resume, unpause, "
    "stop the, check the, get rid of, remind me, add, put, stick, write down, take, cross, remove, delete, "
    "read, read me, show me, go through, convert, calculate, multiply, divide, subtract, countdown"
)
_ANYWHERE = (
    "minutes, seconds, shopping list, grocery list, to-do list, plus, minus, times, divided by, percent of, "
    "square root, grams, ounces, cups, litres, millilitres, teaspoons, tablespoons, Celsius, "
    "Fahrenheit"
)
# Small words all sound much alike, so they are changed only in these ways.
_SMALL_WORDS = word_set("a an the my our it is me us at in on of off to for and or by as up that this can")
_SWAPS = {"and": "in", "an": "in", "of": "off", "by": "my", "at": "a", "it": "a", "two": "to", "2": "to"}
_MIN_LIKENESS, _MIN_LIKENESS_IN_PHRASE = 0.8, 0.65
_MAX_SOUNDS_LOST = 3
_MAX_SOUND_ALIKES, _MIN_LIKENESS_OF_A_HINT = 3, 0.75
_MAX_TRIES = 4
_MAX_WORDS = 16
_HAS_A_TOPIC = re.compile(
    r"\d|\b(t[iy]\w+|dimer|date|day|lists?|shopping|minutes?|seconds?|hours?|many|much|long|mind|that$)"
)
_LIKE_TIMER = phrase(
    r"(?:t[iya]me?|ti[mngb]+[eo]r|tim[aeu][ds]?|dimer)(?: (?:or|her|are|at|a|of a|of|for(?= status)))?"
)
# Without one of these, the sentence would mean something else.
_WHO_OR_WHETHER = word_set("i we you he she they not no never")
_TELLING_WORDS = _WHO_OR_WHETHER | word_set(
    "who why how what when where if did do does should say ask "
    "spell translate explain define write sing guess imagine keep leave time timer date day"
)
_SPELLINGS_TO_SOUNDS = [
    (re.compile(spelling), sound)
    for spelling, sound in [
        (
            r"['-]|(?<=[aeiou])gh|\bw(?=r)|\bk(?=n)|(?<=w)h|\bh|(?<=[aeiou][^aeiou ])e\b|(?<=[aeiou]\w\w)e\b",
            "",
        ),
        (r"ph|th|v", "f"),
        (r"t?ch", "ts"),
        (r"c(?=[eiy])|sh|z", "s"),
        (r"x", "ks"),
        (r"[cqg]", "k"),
        (r"[aeiouy]+[rw]?(?![aeiouy])|[aeiouy]+", "a"),
        (r"b", "p"),
        (r"d", "t"),
        (r"m", "n"),
        (r" ", ""),
        (r"(.)\1+", r"\1"),
    ]
]

Matcher = Callable[[str], Request | None]


def match(text: str, timers: Timers, match_exactly: Matcher) -> Request | None:
    words = padding.trim(split(text))
    line = joined(words)
    if not 2 <= len(words) <= _MAX_WORDS or not has_a_topic(line):
        return None
    for mended in _mended(text, words):
        found = match_exactly(mended)
        if not found or found.confirm or names_no_timer(found, timers) or _invents_words(found, text):
            continue
        if "timer" in line or "timer" not in mended or _bears_out_a_timer(found, mended, timers):
            return found
    renamed = _with_timers_name(text, timers, match_exactly)
    return renamed or _without_first_word(text, match_exactly)


def may_be_heard_as(said: str, heard: str) -> bool:
    """Whether they sound alike from end to end, and agree on who does it and whether."""
    one, other = split(said), split(heard)
    if len(other) < 2 or _WHO_OR_WHETHER & set(texts(other)) - set(texts(one)):
        return False
    sounds = [_sounds(re.sub(r"[^\w' ]", " ", text.lower())) for text in (said, heard)]
    is_as_long = abs(len(sounds[0]) - len(sounds[1])) <= _MAX_SOUNDS_LOST
    return is_as_long and SequenceMatcher(None, sounds[0], sounds[1]).ratio() >= _MIN_LIKENESS_IN_PHRASE


def sound_alikes(heard: str, known: Sequence[str]) -> list[str]:
    """The few known words that are most like it, by their sound and then by their spelling."""
    heard = heard.lower() + "ee" * (len(heard) == 1)  # a letter is said by its name, as "T" for "tea"
    sounds = _sounds(heard)
    close = get_close_matches(sounds, set(map(_sounds, known)), _MAX_SOUND_ALIKES, _MIN_LIKENESS_OF_A_HINT)

    def likeness(word: str) -> float:
        return (
            2 * SequenceMatcher(None, sounds, _sounds(word)).ratio()
            + SequenceMatcher(None, heard, word).ratio()
        )

    return sorted((word for word in known if _sounds(word) in close), key=likeness)[-_MAX_SOUND_ALIKES:]


def has_a_topic(text: str) -> bool:
    """Whether any word of it is, or is like, one that requests depend on."""
    line = joined(split(text))
    return bool(_HAS_A_TOPIC.search(line) or UNITS.keys() & line.split())


def _invents_words(found: Request, text: str) -> bool:
    """Whether a changed word has become part of an item, a name or a reminder."""
    values = [*found.arguments.get("items", []), *(found.arguments.get(key, "") for key in ("item", "text"))]
    name = found.arguments.get("name", "") if found.tool == "start_timer" else ""
    return not set(texts(split(" ".join([*values, name])))) <= {*texts(split(text)), "to", "about", "that"}


def names_no_timer(found: Request, timers: Timers) -> bool:
    name = found.arguments.get("name", "all")
    return found.tool != "start_timer" and name != "all" and not timers.find(name)


def _with_timers_name(text: str, timers: Timers, match_exactly: Matcher) -> Request | None:
    """Such as "race" for a rice timer. A wrong guess is easily undone, except for a cancel, which asks."""
    words = split(text)
    for _, start, end, name in _changes(words, ", ".join(timer.name for timer in timers.board.timers)):
        found = match_exactly(_with(text, words[start:end], name))
        if found and found.tool != "start_timer" and found.arguments.get("name") == name:
            is_final = found.tool in ("cancel_timer", "restart_timer")
            verb = found.tool.removesuffix("_timer")
            return replace(found, confirm=f"Shall I {verb} your {name} timer?") if is_final else found
    return None


def _without_first_word(text: str, match_exactly: Matcher) -> Request | None:
    """It is the one most often lost. A question, or "... off my list", is clear without it."""
    first, *rest = padding.trim(split(text))
    if len(rest) < 2 or first.text in _TELLING_WORDS or first.pause:
        return None
    verb = rest[:1] if rest[0].text in ("is", "his") else []
    if first.text.startswith("w") and (verb or _sounds(first.text).endswith("s")):
        found = match_exactly(_with(text, [first, *verb], "what's"))
        return found if found and found.tool in READS else None
    if len(rest) < 4:
        return None
    found = match_exactly(text[rest[0].start :])
    is_question = rest[0].text in ("what", "how", "which", "you", "tell", "read")
    is_removal = "off" in texts(rest) and not first.text.endswith("ed")
    tools = READS if is_question else {"remove_from_list"} if is_removal else set()
    return found if found and found.tool in tools else None


def _mended(text: str, words: list[Word]) -> Iterator[str]:
    """The text with one run of words changed, the most alike first. "Timer" may be changed as well."""
    versions = [(text, words)]
    if "timer" not in joined(words) and (like := _LIKE_TIMER.search(joined(words))):
        start = joined(words).count(" ", 0, like.start())
        yield (with_timer := _with(text, words[start : start + len(like[0].split())], "timer"))
        versions.append((with_timer, padding.trim(split(with_timer))))
    changes = [
        (likeness, _with(version, said[start:end], new))
        for version, said in versions
        for likeness, start, end, new in _changes(said, _ANYWHERE, _OPENINGS)
    ]
    changes += [
        (_MIN_LIKENESS, _with(version, [word], _SWAPS[word.text]))
        for version, said in versions
        for word in said[1:-1]
        if word.text in _SWAPS
    ]
    yield from list(dict.fromkeys(it for _, it in sorted(changes, key=lambda it: -it[0])))[:_MAX_TRIES]


def _with(text: str, words: Sequence[Word], new: str) -> str:
    return text[: words[0].start] + new + text[words[-1].end :]


def _changes(words: list[Word], anywhere: str, openings: str = "") -> Iterator[tuple[float, int, int, str]]:
    for start in range(len(words)):
        for end in range(start + 1, min(start + 3, len(words)) + 1):
            said = joined(words[start:end])
            crosses_a_pause = any(word.pause for word in words[start : end - 1])
            if crosses_a_pause or (start and words[start].text in _SMALL_WORDS):
                break
            for new in _candidates(said, anywhere if start else f"{anywhere}, {openings}"):
                if likeness := _likeness(said, new, opens=not start):
                    yield likeness, start, end, new


@lru_cache(4096)
def _candidates(said: str, phrases: str) -> list[str]:
    known = phrases.lower().split(", ")
    close = get_close_matches(_sounds(said), list(map(_sounds, known)), 5, _MIN_LIKENESS)
    return [each for each in known if _sounds(each) in close]


def _likeness(said: str, new: str, *, opens: bool) -> float:
    """Of the words that differ, or 0 if it is too little. A word that they share makes up for some."""
    shared = set(said.split()) & set(texts(split(new)))
    old, right = ([word for word in it.split() if word not in shared] for it in (said, new))
    if (
        said in UNITS
        or set(old) <= {"a", "an", "the"}
        or {*old, *shared} <= _SMALL_WORDS
        or any(map(_must_stay, old))
    ):
        return 0
    heard, meant = _sounds(" ".join(old)), _sounds(" ".join(right))
    least = (
        _MIN_LIKENESS_IN_PHRASE if opens and shared - _SMALL_WORDS else _MIN_LIKENESS if len(meant) > 3 else 1
    )
    likeness = SequenceMatcher(None, heard, meant).ratio()
    return likeness if likeness >= least else 0


def _must_stay(word: str) -> bool:
    """A word that says who or whether, a verb in the past, or a number."""
    return word in _TELLING_WORDS or word.endswith("ed") or not word.replace("'", "").isalpha()


@lru_cache(4096)
def _sounds(text: str) -> str:
    """Roughly, with one letter for the sounds that an STT mixes up, and no gaps between the words."""
    for spelling, sound in _SPELLINGS_TO_SOUNDS:
        text = spelling.sub(sound, text)
    return text


def _bears_out_a_timer(found: Request, text: str, timers: Timers) -> bool:
    line = joined(tidy.mend(padding.trim(split(text))))
    if found.tool == "start_timer":
        is_asked_for = re.search(r"^(set|start)\b|\ba (\S+ ){0,4}timer|(second|minute|hour) timer$", line)
        return "seconds" in found.arguments and bool(is_asked_for) and not found.confirm
    if not found.tool.endswith(("_timer", "_timers")) or line.startswith("where"):  # "... does the time go?"
        return False
    is_ours = re.search(r"\b(the|my|that) (\S+ ){0,2}timer|^(cancel|pause|resume|unpause) timer$", line)
    return line == "timer status" or bool(is_ours and timers.find(found.arguments.get("name", "")))
