"""How English words sound to an STT."""

import re
from functools import lru_cache

_SPELLINGS_TO_SOUNDS = [
    (re.compile(spelling), sound)
    for spelling, sound in [
        (r"c(?=[eiy])", "s"),
        (r"mb\b", "m"),
        (r"(?<=t)re(?=s?\b)", "er"),
        (
            r"['-]|(?<=[aeiou])gh|\bw(?=r)|\bk(?=n)|(?<=w)h|\bh|(?<=[aeiou][^aeiou ])e\b|(?<=[aeiou]\w\w)e\b",
            "",
        ),
        (r"ph|th|v", "f"),
        (r"t?ch", "ts"),
        (r"sh|z", "s"),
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


@lru_cache(4096)
def sounds(text: str) -> str:
    """Roughly, with one letter for the sounds that an STT mixes up, and no gaps between the words."""
    for spelling, sound in _SPELLINGS_TO_SOUNDS:
        text = spelling.sub(sound, text)
    return text
