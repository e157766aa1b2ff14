"""Cuts a stream of text into pieces for a TTS: the first one early, the later ones longer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.messages import Text
from s2s.text.languages import language_of
from s2s.text.markup import FENCE
from s2s.text.number_rules import any_of
from s2s.text.phrasebooks import PHRASEBOOKS
from s2s.text.reasoning import ReasoningFilter, Retraction

_CLOSERS = "\"'”’»)]*_`」』）"
_WIDE_STOPS, _WIDE_COMMAS = "。！？", "，、；："
_TITLES = any_of(title for book in PHRASEBOOKS.values() for title in book.titles)
_LABELS = any_of(label.lower() for book in PHRASEBOOKS.values() for label in book.labels)
_ABBREVIATION = re.compile(
    rf"(?:\b(?:{_TITLES})|\b(?:Jr|Ave|Rd|Av|Avda|EE|vs|cf|approx|bzw|ca|ggf|evtl|inkl|zzgl|vgl|bspw|ej|ex|Mio|Mrd)\."
    r"|(?<![\w°'’])(?<!\d )[A-HJ-Zdpuvz]\.|\b(?:[^\W\d]\.){2,}|(?:^|\n) *\d+\.)\Z"  # an initial; "e.g."; "1."
)
_BEFORE_NUMBER = re.compile(
    rf"(?:\b(?:{_LABELS}|(?:jan|feb|mar|apr|jun|jul|aug|sept?|o[ck]t|nov|de[cz]|aprox|env)\.)|str\.)\Z", re.I
)
_SMALL_NUMBER = re.compile(r"(?<![\d.,:])\d\d?\.(?:\d\d?\.)?\Z")  # in German, an ordinal
_CONJUNCTION = re.compile(r"\s(?:and|but|or|so|because|which|while|although|when|where|if)\s\Z")
_OPEN_MARKUP = re.compile(
    r"\[[^][]{0,80}\Z|]\([^()]*\Z|(?<![\w*])\*[^\W\d][^*]{0,30}\Z|<[^\s<>]*\Z|<\w+ [\w-]+=[^<>]*\Z"
)
# An open bracket or formula, the word after a number, or a title with no dot.
_UNFINISHED = re.compile(r"(?:\([^()]*|\$[^\s\d$][^$]*|\d\S* \S+|\b(?:Mrs?|Ms|Dr|St|Mme|Mlle))\Z")
_PLAIN_WORD = re.compile(r"(?<![^\s(\[\"“*_/])[^\W\d]+(?:[-'’][^\W\d]+)*\Z|[\u3000-\uffff]\Z")
_TAIL = 32  # characters that show what a piece ends with
_LONGEST_GAP = 100  # characters of white space


@dataclass(frozen=True)
class _Sizes:
    """The least length at which a piece may end at each kind of break."""

    sentence: int
    clause: int
    conjunction: int  # before "and", "because" and the like
    word: int


_CLAUSE_SIZES = (_Sizes(1, 4, 24, 90), _Sizes(12, 24, 60, 160), _Sizes(40, 100, 180, 240))
_WORD_SIZES = (_Sizes(1, 1, 1, 1),)


class _Cutter:
    """Takes a character at a time, so the pieces cannot depend on where tokens break.

    Joined, they are the text itself, less the white space at its ends and the rest of any endless gap.
    A piece has a greatest length, so the work for each character is bounded.
    """

    def __init__(self, sizes: Sequence[_Sizes], language: str | None) -> None:
        self._later_sizes = iter(sizes[1:])
        self._sizes = sizes[0]
        self._language = language
        self._previous = ""  # the last piece
        self._text = ""
        self._length = self._gap = 0
        self._in_code = False

    def feed(self, fragment: str) -> Iterator[str]:
        for char in fragment:
            self._gap = self._gap + 1 if char.isspace() else 0
            if self._gap > _LONGEST_GAP or (self._gap and not self._text and not self._previous):
                continue
            self._text += char
            self._length += 3 if char >= "\u3000" else 1  # a CJK character is a syllable
            if at := self._find_cut():
                yield from self._cut(at)

    def finish(self) -> Iterator[str]:
        yield from self._cut(len(self._text.rstrip()))

    def _cut(self, at: int) -> Iterator[str]:
        piece = self._text[:at]
        if piece.strip():
            self._previous, self._text = piece, self._text[at:]
            self._length = len(self._text)
            self._sizes = next(self._later_sizes, self._sizes)
            yield piece

    def _find_cut(self) -> int:
        """Where the piece ends, now that one more character is known; 0 if it goes on."""
        text = self._text
        if text.endswith(FENCE) and not text.endswith(f"`{FENCE}"):  # code gets pieces of its own
            self._in_code = not self._in_code
            return len(text[: -len(FENCE)].rstrip()) if self._in_code else len(text)
        at = self._find_break()
        if self._length > max(self._sizes.word, 100) * 3:
            return at or len(text) - 2  # never inside a fence
        return 0 if at and _OPEN_MARKUP.search(text, 0, at) else at

    def _find_break(self) -> int:
        text, char, length, sizes = self._text, self._text[-1], self._length - 1, self._sizes
        if char.isspace():
            conjunction = length >= sizes.conjunction and _CONJUNCTION.search(text[-12:])
            if conjunction and length - len(conjunction[0]) >= sizes.conjunction:
                return len(text) - len(conjunction[0])
            if char != "\n":
                return 0
        elif len(text) < 2 or (not text[-2].isspace() and text[-4:].isascii()):  # the usual case: in a word
            return 0
        before = text[:-1].rstrip()
        gap = text[len(before) :] if char == "\n" else text[len(before) : -1]
        stem = before.rstrip(_CLOSERS)
        if not gap and (char in _CLOSERS + _WIDE_STOPS + _WIDE_COMMAS or not char.isprintable()):
            return 0
        if not stem or (len(stem) < _TAIL and not any(map(str.isalpha, stem))):
            return 0  # a bullet or a list's number belongs to what follows
        mark = stem[-1]
        if "\n" in gap or mark in _WIDE_STOPS or (gap and self._ends_sentence(stem, char)):
            least = sizes.sentence
        elif mark in _WIDE_COMMAS or (gap and mark in ",;:—–،" and not _joins_numbers(stem, char)):
            least = sizes.clause
        elif gap or (char >= "\u3000" and before[-1] >= "\u3000"):
            # "$3 million" and "Dr. Lee" can be said only as a whole, so they may run over.
            least = sizes.word + (
                0 if length >= sizes.word and _between_plain_words(before, stem, char) else 60
            )
        else:
            return 0
        return len(before) if length - len(gap) >= least else 0

    def _ends_sentence(self, text: str, following: str) -> bool:
        if following.islower():
            return False
        if text[-1] != ".":
            return text[-1] in "!?…؟।"
        tail = max(0, len(text) - _TAIL)
        if _ABBREVIATION.search(text, tail) or (following.isdigit() and _BEFORE_NUMBER.search(text, tail)):
            return False
        return (
            not _SMALL_NUMBER.search(text, tail) or language_of(self._previous + text, self._language) != "de"
        )


def _joins_numbers(text: str, following: str) -> bool:
    """As in "March 21, 2026" and "9 AM – 5 PM"."""
    return following.isdigit() and (text[-2:-1].isdigit() or text[-1] == "–")


def _between_plain_words(before: str, stem: str, following: str) -> bool:
    """Both sides of the gap are plain words."""
    if _UNFINISHED.search(before[-_TAIL:]):
        return False
    return bool(_PLAIN_WORD.search(stem[-_TAIL:])) and (following.isalpha() or following in '[*_"“')


class Clauses(Handler[Text, Text]):
    """Text in, pieces out; single words for a TTS that is fed live."""

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text]:
        cutter = _reply_cutter(job)
        for fragment in _fragments(items):
            yield from map(Text, cutter.feed(fragment))
        yield from map(Text, cutter.finish())


class AnswerClauses(Handler[Text, Text | Retraction]):
    """`Clauses` for an LLM's tokens, whose reasoning is left out."""

    def __init__(self, on_retraction: Callable[[], object] = lambda: None) -> None:
        self._on_retraction = on_retraction  # called at once, as the Retraction has to queue

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Retraction]:
        cutter, reasoning = _reply_cutter(job), ReasoningFilter()
        for part in chain.from_iterable(map(reasoning.feed, _fragments(items))):
            if isinstance(part, Retraction):
                cutter = _reply_cutter(job)
                self._on_retraction()
                yield part
            else:
                yield from map(Text, cutter.feed(part))
        yield from map(Text, cutter.feed(reasoning.finish()))
        yield from map(Text, cutter.finish())


def _reply_cutter(job: Job) -> _Cutter:
    return _Cutter(_WORD_SIZES if job.settings.live_text else _CLAUSE_SIZES, job.settings.language)


def _fragments(items: Iterable[Text]) -> Iterator[str]:
    return (item.text.encode(errors="ignore").decode() for item in items)  # no half emoji


def split_sentences(text: str, max_chars: int = 300, language: str | None = None) -> Iterator[str]:
    """Whole sentences, tiny ones joined to the next. One past about `max_chars` is split at a clause."""
    cutter = _Cutter([_Sizes(12, max_chars * 3 // 4, max_chars * 7 // 8, max_chars)], language)
    yield from map(str.strip, cutter.feed(text))
    yield from map(str.strip, cutter.finish())
