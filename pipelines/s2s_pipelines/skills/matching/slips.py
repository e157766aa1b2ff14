"""The small slips that an STT makes within a sentence that is plainly about a skill.

None of them makes a verb that cancels or removes.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from s2s_pipelines.skills.matching import spoken
from s2s_pipelines.skills.matching.phonetics import sounds
from s2s_pipelines.skills.timers import Timers
from s2s_pipelines.skills.units import UNITS
from s2s_pipelines.skills.words import Word, joined, key_words, phrase

_TOPIC = re.compile(
    r"\b(timers?|remind(er)?|(my|our|the|shopping|grocery|do) lists?(?! of)"
    r"|^mark .+ (as|has|is)|divided by)\b|0 (%|percent)"
)
# What was heard, and what it may have been.
_SMALL_SLIPS = [
    (phrase(heard), meant)
    for heard, meant in [
        (r"the(?= (?:\S+ \S+ )?(?:reminder|timer)\b)", "a"),
        (
            r"(?:(?<=to )|(?<=on )(?<!is on )|(?<=off )|(?<=from ))a(?= (?:shopping |grocery |to do )?list$)",
            "the",
        ),
        (r"(?:why|buy|mine|me)(?= timer| list)", "my"),
        (r"(?<=timers )(?:a|of|or)", "are"),
        (r"of|from|or|four", "for"),
        (r"in|and|of", "on"),
        (r"(?:has|is|us|was)(?= done| complete)", "as"),
        (r"^what(?= the| my| on| left)", "what's"),
        (r"lists", "list"),
    ]
]
_WORDS = (
    "got left long longer much many more anymore running going done ready until remaining again moment "
    "reminder list"
)
_BY_SOUND = {sounds(word): word for word in reversed(_WORDS.split())}
# With no other verb, as in "But tea on the list", the first word can only have been "put".
_LIKE_PUT = re.compile(
    r"^(?:but|would|wood|could|foot|boot|port|hood|with)"
    r"(?!.*(?:'|\b(?:i|we|you|it|not|no|is|are|was|were|be|go|have|has|only|what|why|how|\w+thing)\b))"
    r"(?= [^.]+ on (?:the|my|our) (?:shopping|grocery|to.do) list\b)",
    re.IGNORECASE,
)
_UNIT_SOUNDS = {unit: sounds(unit) for unit in UNITS if len(unit) > 4 and " " not in unit}
_MAX_RUN = 3  # words, as in "and a more" for "anymore"

Change = tuple[Sequence[Word], str]  # a run of words, and what may have been said in its place


def names_a_topic(text: str) -> bool:
    """A timer, a reminder, a list or a sum."""
    return bool(_TOPIC.search(spoken.with_numbers_as_zero(text)))


def is_about_a_skill(text: str, timers: Timers) -> bool:
    """Whether it names a topic, or a timer that runs."""
    names = [key for timer in timers.board.timers if (key := key_words(timer.name))]
    return names_a_topic(text) or any(name <= key_words(text) for name in names)


def with_put(text: str) -> str:
    return _LIKE_PUT.sub("Put", text)


def with_units(text: str) -> str:
    """Both may be misheard, as in "Two leaders is how many points?"."""

    def unit(word: re.Match[str]) -> str:
        heard = word[0].lower()
        alike = [name for name, key in _UNIT_SOUNDS.items() if key == sounds(heard)]
        return word[0] if heard in UNITS or not alike else get_close_matches(heard, alike, 1, 0)[0]

    return re.sub(r"[A-Za-z]{5,}", unit, text)


def small_words(words: Sequence[Word]) -> Iterator[Change]:
    """A timer's name is too little to go on here: "What's left of the rice?" is about food."""
    line = joined(words)
    for heard, meant in _SMALL_SLIPS if names_a_topic(line) else ():
        for found in heard.finditer(line):
            yield [words[line.count(" ", 0, found.start())]], meant


def same_sounds(words: Sequence[Word], timers: Timers) -> Iterator[Change]:
    for start in range(1, len(words)) if is_about_a_skill(joined(words), timers) else ():
        for end in range(start + 1, min(start + _MAX_RUN, len(words)) + 1):
            heard = joined(words[start:end])
            meant = _BY_SOUND.get(sounds(heard.replace("and", "an")))
            if meant and meant not in heard.split():
                yield words[start:end], meant
