"""The small slips that an STT makes within a sentence that is plainly about a skill.

None of them changes a verb that acts, so what is to be done stays as it was heard.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from s2s_pipelines.skills.matching.phonetics import sounds
from s2s_pipelines.skills.timers import Timers
from s2s_pipelines.skills.words import Word, joined, key_words, phrase, split

_TOPIC = re.compile(
    r"\b(timers?|remind(er)?|(my|our|the|shopping|grocery|do) lists?|^mark .+ (as|has|is)|divided by)\b|\d (%|percent)"
)
# What was heard, and what it may have been.
_SMALL_SLIPS = [
    (phrase(heard), meant)
    for heard, meant in [
        (r"the(?= (?:\S+ \S+ )?(?:reminder|timer)\b)", "a"),
        (r"(?:(?<=to )|(?<=on )|(?<=off )|(?<=from ))a(?= (?:shopping |grocery |to do )?list$)", "the"),
        (r"(?:one|why|buy|mine|me)(?= timer| list)", "my"),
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
_MAX_RUN = 3  # words, as in "and a more" for "anymore"
_MAX_CHANGES = 6

Change = tuple[Sequence[Word], str]


def names_a_topic(text: str) -> bool:
    """A timer, a reminder, a list or a sum."""
    return bool(_TOPIC.search(joined(split(text))))


def is_about_a_skill(text: str, timers: Timers) -> bool:
    """Whether it names a topic, or a timer that runs."""
    names = [key for timer in timers.board.timers if (key := key_words(timer.name))]
    return names_a_topic(text) or any(name <= key_words(text) for name in names)


def changes(words: Sequence[Word], timers: Timers) -> Iterator[Change]:
    """A few runs of words, each with what may have been said in its place."""
    line = joined(words)
    # A timer's name is too little to go on for a small word: "What's left of the rice?" is about food.
    small = _small_words(words) if names_a_topic(line) else ()
    return islice(chain(small, _same_sounds(words) if is_about_a_skill(line, timers) else ()), _MAX_CHANGES)


def _small_words(words: Sequence[Word]) -> Iterator[Change]:
    line = joined(words)
    for heard, meant in _SMALL_SLIPS:
        for found in heard.finditer(line):
            yield [words[line.count(" ", 0, found.start())]], meant


def _same_sounds(words: Sequence[Word]) -> Iterator[Change]:
    for start in range(1, len(words)):
        for end in range(start + 1, min(start + _MAX_RUN, len(words)) + 1):
            heard = joined(words[start:end])
            meant = _BY_SOUND.get(sounds(heard.replace("and", "an")))
            if meant and meant not in heard.split():
                yield words[start:end], meant
