"""How much likelier a text is for being like some examples: a small trigram model, for a beam search."""

import math
import re
from collections import Counter, defaultdict
from functools import cache, lru_cache

History = tuple[str, ...]

_MAX_GAIN, _MAX_LOSS = 2.0, 3.0  # of log probability, for one word
_NAME_WEIGHT = 5  # a name stands for all the sentences that it could be in
# Numbers are all one word here, or "five minutes" in an example would pull against "nine".
_NUMBER = "#"
_NUMBER_WORDS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand"
)
_NUMBERS = set(_NUMBER_WORDS.split())
_NUMBER_STARTS = {f"{word} "[:end] for word in (*_NUMBERS, _NUMBER) for end in range(1, len(word) + 2)}
_NUMBER_LETTERS, _SHARE_OF_NUMBERS = 4, 0.1  # what each one counts as
_START = "^"
_WORD = re.compile(r"[\w']+")


class Phrases:
    def __init__(self, examples: str) -> None:
        """Each line is a sentence with its closing mark, or a name."""
        self._next: defaultdict[History, Counter[str]] = defaultdict(Counter)
        for line in examples.lower().splitlines():
            is_sentence = line.endswith((".", "?", "!"))
            said = [_START] * is_sentence + list(map(_kind, _WORD.findall(line)))
            for at in range(is_sentence, len(said)):
                for start in range(max(0, at - 2), at + 1):
                    self._next[tuple(said[start:at])][said[at]] += 1 if is_sentence else _NAME_WEIGHT
        self._starts = cache(self._count_starts)
        self._word_gain = lru_cache(20_000)(self._weigh_word)

    def gain(self, text: str) -> float:
        """A last word with nothing after it may be unfinished, and counts as any word that begins so."""
        total, history = 0.0, tuple[str, ...]([_START])
        for word in _WORD.finditer(text := text.lower()):
            spelling = _NUMBER if word[0].isdigit() else word[0]
            total += self._word_gain(history, spelling + " " * (word.end() < len(text)))
            history = (history[-1], _kind(word[0]))
        return total

    def _weigh_word(self, history: History, start: str) -> float:
        """Its chance in the examples, against a rough chance in any speech, which falls with its length."""
        chance = 0.0
        for order in range(len(history) + 1):
            if followers := self._next.get(recent := history[len(history) - order :]):
                unseen = len(followers) if order else 0  # Witten-Bell smoothing
                chance = (self._starts(recent).get(start, 0) + unseen * chance) / (followers.total() + unseen)
        letters = _NUMBER_LETTERS if _kind(start.strip()) == _NUMBER else len(start.strip())
        return min(_MAX_GAIN, math.log(chance * math.exp(1.5 + min(letters, 20)) + math.exp(-_MAX_LOSS)))

    def _count_starts(self, history: History) -> defaultdict[str, float]:
        """How often the next word begins with each string. A whole word ends in a space."""
        starts = defaultdict[str, float](float)
        for word, count in self._next[history].items():
            if word == _NUMBER:
                for start in _NUMBER_STARTS:
                    starts[start] += count * _SHARE_OF_NUMBERS
            else:
                for end in range(1, len(word) + 2):
                    starts[f"{word} "[:end]] += count
        return starts


def _kind(word: str) -> str:
    return _NUMBER if word in _NUMBERS or word.isdigit() else word
