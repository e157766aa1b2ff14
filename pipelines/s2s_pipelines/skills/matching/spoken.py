"""Reads what an STT writes just as it was said, such as "one eighty" and "seven p m"."""

import re
from collections.abc import Sequence

from s2s_pipelines.skills.numbers import read_number, word_at
from s2s_pipelines.skills.words import Word, joined, merged, phrase, split, substitute, texts

_ONES = "one|two|three|four|five|six|seven|eight|nine"
_TEENS = r"ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
_TENS = r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
_SPLIT_WORDS = [
    (phrase(parts), word)
    for parts, word in [
        ("a m", "am"),
        ("p m", "pm"),
        ("oh? clock", "oclock"),
        (rf"o(?= (?:{_ONES})\b)", "oh"),
        ("to day(?:'s)?", "today"),
        ("to morrow(?:'s)?", "tomorrow"),
        ("to night", "tonight"),
        ("per cent", "percent"),
    ]
]
# Before a unit in the singular, the first number counts things: "two ten minute timers".
_SHORT_HUNDREDS = phrase(
    rf"(?<!ty )(?<!point )(?<!add up )(?<!sum of )"
    rf"({_ONES}|{_TEENS}) (?:oh ({_ONES})|((?>{_TEENS}|{_TENS}(?: (?:{_ONES}))?)))"
    r"(?! (?:second|minute|hour|ounce|pound|gram|inch|foot|lit(?:re|er)|hundred|thousand)\b)"
)


def with_whole_words(words: Sequence[Word]) -> list[Word]:
    for parts, word in _SPLIT_WORDS:
        words = substitute(words, parts, word)
    return list(words)


def with_hundreds(words: Sequence[Word], *, may_be_a_time: bool) -> list[Word]:
    """So "three twenty five" becomes 325. If it may be a time of day, only a unit after it settles that."""
    result, line = list(words), joined(words)
    for found in reversed(list(_SHORT_HUNDREDS.finditer(line))):
        start = line.count(" ", 0, found.start())
        end = start + len(found[0].split())
        is_a_time = may_be_a_time and word_at(texts(words), end) not in ("minutes", "seconds")
        hundreds, rest = read_number([found[1]]), read_number((found[2] or found[3]).split())
        if hundreds and rest and not is_a_time and not any(word.pause for word in words[start : end - 1]):
            result[start:end] = [merged(words[start:end], str(hundreds[0] * 100 + rest[0]))]
    return result


def with_numbers_as_zero(text: str) -> str:
    """Its plain words, with a 0 for each number, so that one pattern serves for digits and words."""
    said = [
        "0" if read_number([word]) and word not in ("half", "quarter") else word
        for word in texts(with_whole_words(split(text)))
    ]
    return re.sub(
        r"\b0( (and |point |oh |a )?(0|hundred|thousand)\b)+|\ba (hundred|thousand)\b", "0", " ".join(said)
    )
