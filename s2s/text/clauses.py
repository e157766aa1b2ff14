"""Splits streamed text into pieces for a TTS. The first is short, for latency; later ones are longer."""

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

_CLOSING_MARKS = "\"'”’»)]*_`」』）"
_CJK_STOPS, _CJK_COMMAS = "。！？", "，、；："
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
_ONE_SENTENCE = re.compile(r"[A-Za-z0-9,'’-]++(?: [A-Za-z0-9,'’-]++)*+[.!?]?")
_TAIL_CHARS = 32  # enough to tell how a piece ends
_MAX_WHITESPACE_CHARS = 100  # in a row; any more are dropped


@dataclass(frozen=True)
class _MinLengths:
    """How long a piece must be before it may end at each kind of break."""

    sentence: int
    clause: int
    conjunction: int  # before "and", "because" and the like
    word: int


# For the first piece, the second, and all later ones.
_CLAUSE_LENGTHS = (_MinLengths(1, 4, 24, 90), _MinLengths(12, 24, 60, 160), _MinLengths(40, 100, 180, 240))
_WORD_LENGTHS = (_MinLengths(1, 1, 1, 1),)


class _Splitter:
    """Takes a character at a time, so the pieces cannot depend on where tokens break.

    Joined, the pieces give back the text, except for white space at its ends or in a very long run.
    A piece has a maximum length, so the work for each character is bounded.
    """

    def __init__(self, minimums: Sequence[_MinLengths], language: str | None) -> None:
        self._later_minimums = iter(minimums[1:])
        self._minimums = minimums[0]
        self._language = language
        self._previous = ""  # the last piece
        self._text = ""
        self._length = self._whitespace_run = 0
        self._in_code = False

    def feed(self, fragment: str) -> Iterator[str]:
        for char in fragment:
            self._whitespace_run = self._whitespace_run + 1 if char.isspace() else 0
            if self._whitespace_run > _MAX_WHITESPACE_CHARS or (
                self._whitespace_run and not self._text and not self._previous
            ):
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
            self._minimums = next(self._later_minimums, self._minimums)
            yield piece

    def _find_cut(self) -> int:
        """Where the piece ends, now that one more character is known; 0 if it goes on."""
        text = self._text
        if text.endswith(FENCE) and not text.endswith(f"`{FENCE}"):  # code gets pieces of its own
            self._in_code = not self._in_code
            return len(text[: -len(FENCE)].rstrip()) if self._in_code else len(text)
        at = self._find_break()
        if self._length > max(self._minimums.word, 100) * 3:
            return at or len(text) - 2  # never inside a fence
        return 0 if at and _OPEN_MARKUP.search(text, 0, at) else at

    def _find_break(self) -> int:
        text, char, length, minimums = self._text, self._text[-1], self._length - 1, self._minimums
        if char.isspace():
            conjunction = length >= minimums.conjunction and _CONJUNCTION.search(text[-12:])
            if conjunction and length - len(conjunction[0]) >= minimums.conjunction:
                return len(text) - len(conjunction[0])
            if char != "\n":
                return 0
        elif len(text) < 2 or (not text[-2].isspace() and text[-4:].isascii()):  # the usual case: in a word
            return 0
        before = text[:-1].rstrip()
        gap = text[len(before) :] if char == "\n" else text[len(before) : -1]
        stem = before.rstrip(_CLOSING_MARKS)
        if not gap and (char in _CLOSING_MARKS + _CJK_STOPS + _CJK_COMMAS or not char.isprintable()):
            return 0
        if not stem or (len(stem) < _TAIL_CHARS and not any(map(str.isalpha, stem))):
            return 0  # a bullet or a list's number belongs to what follows
        mark = stem[-1]
        if "\n" in gap or mark in _CJK_STOPS or (gap and self._ends_sentence(stem, char)):
            minimum = minimums.sentence
        elif mark in _CJK_COMMAS or (gap and mark in ",;:—–،" and not _joins_numbers(stem, char)):
            minimum = minimums.clause
        elif gap or (char >= "\u3000" and before[-1] >= "\u3000"):
            # "$3 million" and "Dr. Lee" can be said only as a whole, so a piece may run longer.
            minimum = minimums.word + (
                0 if length >= minimums.word and _between_plain_words(before, stem, char) else 60
            )
        else:
            return 0
        return len(before) if length - len(gap) >= minimum else 0

    def _ends_sentence(self, text: str, following: str) -> bool:
        if following.islower():
            return False
        if text[-1] != ".":
            return text[-1] in "!?…؟।"
        tail = max(0, len(text) - _TAIL_CHARS)
        if _ABBREVIATION.search(text, tail) or (following.isdigit() and _BEFORE_NUMBER.search(text, tail)):
            return False
        return (
            not _SMALL_NUMBER.search(text, tail) or language_of(self._previous + text, self._language) != "de"
        )


def _joins_numbers(text: str, following: str) -> bool:
    """As in "March 21, 2026" and "9 AM – 5 PM"."""
    return following.isdigit() and (text[-2:-1].isdigit() or text[-1] == "–")


def _between_plain_words(before: str, stem: str, following: str) -> bool:
    """Whether there is a plain word on each side of the space."""
    if _UNFINISHED.search(before[-_TAIL_CHARS:]):
        return False
    return bool(_PLAIN_WORD.search(stem[-_TAIL_CHARS:])) and (following.isalpha() or following in '[*_"“')


class Clauses(Handler[Text, Text]):
    """Splits text into clauses, or into single words for a TTS that takes live text."""

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text]:
        splitter = _reply_splitter(job)
        for fragment in _fragments(items):
            yield from map(Text, splitter.feed(fragment))
        yield from map(Text, splitter.finish())


class AnswerClauses(Handler[Text, Text | Retraction]):
    """`Clauses` for an LLM's tokens, whose reasoning is left out."""

    def __init__(self, on_retraction: Callable[[], object] = lambda: None) -> None:
        self._on_retraction = on_retraction  # called at once, while the Retraction waits in the queues

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Retraction]:
        splitter, reasoning = _reply_splitter(job), ReasoningFilter()
        for part in chain.from_iterable(map(reasoning.feed, _fragments(items))):
            if isinstance(part, Retraction):
                splitter = _reply_splitter(job)
                self._on_retraction()
                yield part
            else:
                yield from map(Text, splitter.feed(part))
        yield from map(Text, splitter.feed(reasoning.finish()))
        yield from map(Text, splitter.finish())


def _reply_splitter(job: Job) -> _Splitter:
    return _Splitter(_WORD_LENGTHS if job.settings.live_text else _CLAUSE_LENGTHS, job.settings.language)


def _fragments(items: Iterable[Text]) -> Iterator[str]:
    return (item.text.encode(errors="ignore").decode() for item in items)  # drops lone surrogates


def split_sentences(text: str, max_chars: int = 300, language: str | None = None) -> Iterator[str]:
    """Very short sentences join the next. One longer than about `max_chars` is split at a clause."""
    minimums = _MinLengths(12, max_chars * 3 // 4, max_chars * 7 // 8, max_chars)
    if len(text) < minimums.clause and _ONE_SENTENCE.fullmatch(text):  # it has nowhere to be split
        yield text
        return
    splitter = _Splitter([minimums], language)
    yield from map(str.strip, splitter.feed(text))
    yield from map(str.strip, splitter.finish())
