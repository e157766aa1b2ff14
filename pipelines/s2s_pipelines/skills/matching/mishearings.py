"""A second try for a request that an STT has slightly misheard.

A word or two are changed into words of the skills that sound like them, and the result counts only if the
rest of the sentence bears it out.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache

from s2s_pipelines.skills.matching import household, padding, remarks, slips, spoken, tidy
from s2s_pipelines.skills.matching.phonetics import sounds
from s2s_pipelines.skills.matching.request import READS, Request
from s2s_pipelines.skills.timers import Timers
from s2s_pipelines.skills.units import UNITS
from s2s_pipelines.skills.words import Word, joined, phrase, split, texts, word_set

# Not "time", "date" or "day": "What's the tide?" and "What's the rate?" are questions too.
_OPENINGS = (
    "what's, what's the, how's, how long, how much, how many, when will, can you, could you, would you, "
    "I'd like, give me, set, set a, start, start a, cancel, cancel the, pause, pause the, resume, unpause, "
    "stop the, check the, get rid of, remind me, add, put, stick, write down, take, cross, remove, delete, "
    "read, read me, show me, go through, convert, calculate, multiply, divide, subtract, countdown, "
    "scrap the, freeze the, continue, scratch"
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
_MAX_TRIES, _MAX_SLIPS = 4, 6
_MAX_WORDS = 16
_HAS_A_TOPIC = re.compile(
    r"\d|\b(t[iy]\w+|dimer|date|day|lists?|shopping|minutes?|seconds?|hours?|many|much|long|mind|that$)"
)
_LIKE_TIMER = phrase(
    r"(?:(?<=any )|(?<=both )|(?<=all )|(?<=which )|(?<=what )|(?<=my ))(?:times|time is(?= a | are | do ))"
    r"|(?:t[iya]me?|ti[mngb]+[eo]r|tim[aeu]d?|tim[au]s|dimer)(?: (?:or|her|are|at|a|of a|of|for(?= status)))?"
)
# Without one of these, the sentence would mean something else.
_WHO_OR_WHETHER = word_set("i we you he she they not no never")
_TELLING_WORDS = _WHO_OR_WHETHER | word_set(
    "who why how what when where if did do does should say ask "
    "spell translate explain define write sing guess imagine keep leave time timer date day "
    "yesterday tomorrow"
)

Matcher = Callable[[str], Request | None]


def match(text: str, timers: Timers, match_exactly: Matcher) -> Request | None:
    words = padding.trim(split(text))
    line = joined(words)
    if not 2 <= len(words) <= _MAX_WORDS or not (has_a_topic(line) or slips.is_about_a_skill(line, timers)):
        return None
    if found := _with_units(text, match_exactly):
        return found
    for mended in _mended(text, words, timers):
        found = match_exactly(mended)
        if not found or found.confirm or names_no_timer(found, timers) or _invents_words(found, text):
            continue
        if (
            found.tool == "add_to_list" and re.match(r"\S+ the ", line) and mended[:3].lower() == "add"
        ):  # "Heat the milk on the list"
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
    keys = [sounds(re.sub(r"[^\w' ]", " ", text.lower())) for text in (said, heard)]
    is_as_long = abs(len(keys[0]) - len(keys[1])) <= _MAX_SOUNDS_LOST
    return is_as_long and SequenceMatcher(None, keys[0], keys[1]).ratio() >= _MIN_LIKENESS_IN_PHRASE


def sound_alikes(heard: str, known: Sequence[str]) -> list[str]:
    """The few known words that are most like it, by their sound and then by their spelling."""
    heard = heard.lower() + "ee" * (len(heard) == 1)  # a letter is said by its name, as "T" for "tea"
    key = sounds(heard)
    close = get_close_matches(key, set(map(sounds, known)), _MAX_SOUND_ALIKES, _MIN_LIKENESS_OF_A_HINT)

    def likeness(word: str) -> float:
        return (
            2 * SequenceMatcher(None, key, sounds(word)).ratio() + SequenceMatcher(None, heard, word).ratio()
        )

    return sorted((word for word in known if sounds(word) in close), key=likeness)[-_MAX_SOUND_ALIKES:]


def has_a_topic(text: str) -> bool:
    """Whether any word of it is, or is like, one that requests depend on."""
    line = spoken.with_numbers_as_zero(text)
    return bool(_HAS_A_TOPIC.search(line) or UNITS.keys() & line.split())


def _invents_words(found: Request, text: str) -> bool:
    """Whether a changed word has become part of an item, a name or a reminder."""
    values = [*found.arguments.get("items", []), *(found.arguments.get(key, "") for key in ("item", "text"))]
    name = found.arguments.get("name", "") if found.tool == "start_timer" else ""
    new = Counter(texts(split(" ".join([*values, name])))) - Counter(texts(split(text)))
    return not new.keys() <= {"to", "about", "that"}


def names_no_timer(found: Request, timers: Timers) -> bool:
    name = found.arguments.get("name", "all")
    return found.tool != "start_timer" and name != "all" and not timers.find(name)


def _with_units(text: str, match_exactly: Matcher) -> Request | None:
    found = match_exactly(mended) if (mended := slips.with_units(text)) != text else None
    return found if found and found.tool == "convert" and "ingredient" not in found.arguments else None


def _with_timers_name(text: str, timers: Timers, match_exactly: Matcher) -> Request | None:
    """Such as "race" for a rice timer. A wrong guess is easily undone, except for a cancel, which asks."""
    words = split(text)
    names = [timer.name for timer in timers.board.timers]
    changes = [(words[start:end], name) for _, start, end, name in _changes(words, ", ".join(names))]
    changes += [([word], name) for word in words for name in _only_close_name(word.text, names)]
    for heard, name in changes[:_MAX_TRIES]:
        found = match_exactly(_with(text, heard, name))
        if found and found.tool != "start_timer" and found.arguments.get("name") == name:
            is_final = found.tool in ("cancel_timer", "restart_timer")
            verb = found.tool.removesuffix("_timer")
            return replace(found, confirm=f"Shall I {verb} your {name} timer?") if is_final else found
    return None


def _only_close_name(heard: str, names: Sequence[str]) -> list[str]:
    """A short name may gain or lose a sound, as in "rights" for "rice", but "roast" is another dish."""
    if heard in _SMALL_WORDS or _must_stay(heard) or household.is_common(heard):
        return []
    alike = [name for name in names if name[:1].lower() == heard[0]]
    close = [it for it in alike if SequenceMatcher(None, sounds(heard), sounds(it)).ratio() >= _MIN_LIKENESS]
    return close if len(close) == 1 else []


def _without_first_word(text: str, match_exactly: Matcher) -> Request | None:
    """It is the one most often lost. A question, or "... off my list", is clear without it."""
    first, *rest = padding.trim(split(text))
    if len(rest) < 2 or first.text in _TELLING_WORDS or first.pause:
        return None
    verb = rest[:1] if rest[0].text in ("is", "his") else []
    if first.text.startswith("w") and (verb or sounds(first.text).endswith("s")):
        found = match_exactly(_with(text, [first, *verb], "what's"))
        return found if found and found.tool in READS else None
    if len(rest) < 4:
        return None
    found = match_exactly(text[rest[0].start :])
    is_question = rest[0].text in ("what", "how", "which", "you", "tell", "read")
    is_removal = "off" in texts(rest) and not first.text.endswith("ed")
    tools = READS if is_question else {"remove_from_list"} if is_removal else set()
    return found if found and found.tool in tools else None


def _mended(text: str, words: list[Word], timers: Timers) -> Iterator[str]:
    """The text with one run of words changed, the most alike first. "Timer" may be changed as well."""
    if (with_put := slips.with_put(text)) != text:
        yield with_put
    versions = [(text, words)]
    if "timer" not in joined(words) and (like := _LIKE_TIMER.search(joined(words))):
        start = joined(words).count(" ", 0, like.start())
        timer = "timers" if like[0] in ("times", "time is") else "timer"
        # In "the time of the rice", the small word is one of its own.
        for length in sorted({len(like[0].split()), 1}, reverse=True):
            yield (with_timer := _with(text, words[start : start + length], timer))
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
    slipped = [_with(version, *it) for version, said in versions for it in slips.small_words(said)]
    slipped += [_with(text, *it) for it in slips.same_sounds(words, timers)]
    yield from slipped[:_MAX_SLIPS]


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
    close = get_close_matches(sounds(said), list(map(sounds, known)), 5, _MIN_LIKENESS)
    return [each for each in known if sounds(each) in close]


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
    heard, meant = sounds(" ".join(old)), sounds(" ".join(right))
    least = (
        _MIN_LIKENESS_IN_PHRASE if opens and shared - _SMALL_WORDS else _MIN_LIKENESS if len(meant) > 3 else 1
    )
    likeness = SequenceMatcher(None, heard, meant).ratio()
    return likeness if likeness >= least else 0


def _must_stay(word: str) -> bool:
    """A word that says who, where or whether, a verb in the past, or a number."""
    is_telling = word in _TELLING_WORDS or word in remarks.places()
    return is_telling or word.endswith("ed") or not word.replace("'", "").isalpha()


def _bears_out_a_timer(found: Request, text: str, timers: Timers) -> bool:
    line = joined(tidy.mend(padding.trim(split(text))))
    if found.tool == "start_timer":
        is_asked_for = re.search(r"^(set|start)\b|\ba (\S+ ){0,4}timer|(second|minute|hour) timer$", line)
        return "seconds" in found.arguments and bool(is_asked_for) and not found.confirm
    if not found.tool.endswith(("_timer", "_timers")) or line.startswith("where"):  # "... does the time go?"
        return False
    is_ours = re.search(r"\b(the|my|that) (\S+ ){0,2}timer|^(cancel|pause|resume|unpause) timer$", line)
    is_ours = is_ours or re.search(
        r"^(cancel|pause|resume) (all|both)|timers (are )?running|timers do i have", line
    )
    return line == "timer status" or bool(is_ours and timers.find(found.arguments.get("name", "")))
