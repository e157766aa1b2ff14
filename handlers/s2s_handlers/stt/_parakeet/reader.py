"""Hears English with Parakeet, and asks Whisper whenever that leaves a doubt.

Parakeet is the quicker and the more exact. But it cannot name a language, tell a noise from a word or take
a prompt, and the two seldom make the same mistake.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import numpy as np

from s2s import Transcript
from s2s.audio import LISTENING_RATE
from s2s.messages import Expected, Fit, Samples
from s2s_handlers.stt._hints import words
from s2s_handlers.stt._parakeet.network import Floats, Network
from s2s_handlers.stt._parakeet.phrases import Phrases
from s2s_handlers.stt._parakeet.search import follow_likeliest, search
from s2s_handlers.stt._pauses import loud_seconds
from s2s_handlers.stt._whisper import CLOSING_MARKS, MIN_LETTERS_PER_SECOND, is_as_long, spoken_length

log = logging.getLogger(__name__)

_SHORTEST = 0.6  # seconds of loud sound. It writes a lone word in any language, such as "nein" for "nine".
# The log probability of the least sure token. Above the first two, a command and what resembles one are
# seldom misheard. Under the last, the sound may not be English speech at all.
_SURE_OF_A_COMMAND, _SURE_OF_NONE, _LOST = -0.35, -0.15, -1.5
_MIN_LIKENESS = 0.7  # of a guess's letters to the plain reading's
_MIN_SHARE = 0.7  # of Parakeet's length. A shorter request from Whisper has lost a word, such as "hundred".
_QUIET_BEFORE, _QUIET_AFTER = 8800, 4000  # samples; with less, it makes up words at the end
_HISS = 1e-3  # of the peak. Digital silence would throw the normalisation off.
# Common in English, and not in the other 24 languages that Parakeet writes.
_ENGLISH = re.compile(
    "the|and|what|how|which|where|when|why|who|you|your|it|this|that|there|they|with|about|from|please|could"
    "|would|should|many|much|some|any|his|she|not|does|did"
)
_WORDS_FOR_EACH_ENGLISH = 8
# It writes "T V", and "to day" as old books do.
_SPLIT_WORD = re.compile(
    r"\b[B-HJ-Z](?: [A-HJ-Z])+\b"
    r"|(?<!day )(?<!ning )(?<!night )\b[Tt]o (?:day|night|morrow)\b(?! (?:one|two|care|mode|school|shift))"
)


@dataclass(frozen=True)
class Draft:
    """What Parakeet heard."""

    text: str
    fit: Fit
    is_final: bool  # or else Whisper should hear it too


class Parakeet:
    def __init__(self, model: str, threads: int) -> None:
        self._network = Network(model, threads)
        self._phrases = lru_cache(4)(Phrases)
        self._read(np.ones(LISTENING_RATE, np.float32))
        log.info("Hearing English with %s first", model)

    def draft(
        self, samples: Samples, expected: Expected | None, only_english: bool, run: Callable[..., Any]
    ) -> Draft | None:
        """None for a mere word or noise. `run(step, *arguments)` takes a step when there are cores for it."""
        if len(samples) < _SHORTEST * LISTENING_RATE or (loud := loud_seconds(samples)) < _SHORTEST:
            return None
        frames, text, least = run(self._read, samples)
        if not text:
            return None
        fit = expected.fit(text) if expected else Fit.NONE
        is_sure = least > (_SURE_OF_A_COMMAND if fit == Fit.FULL else _SURE_OF_NONE)
        if expected and fit != Fit.NONE and (not is_sure or fit == Fit.ODD):
            text = run(self._read_as_expected, frames, text, expected)
            fit = expected.fit(text)
        is_brief = len(words(text)) <= 2
        match fit:
            case Fit.FULL:
                is_clear = is_sure or not is_brief
            case Fit.ODD:
                is_clear = False
            case _:
                is_clear = is_sure if fit == Fit.NEAR else least > _LOST
                # It cannot be told the language, and spells some accents of English in Cyrillic.
                is_english = _is_ascii(text) if only_english else _is_english(text)
                is_clear = is_clear and not is_brief and is_english
        # Whisper's closing mark tells the turn stage more than the lack of one does.
        is_whole = text.endswith((".", "?", "!")) and spoken_length(text) >= MIN_LETTERS_PER_SECOND * loud
        text = _SPLIT_WORD.sub(lambda parts: parts[0].replace(" ", ""), text)
        return Draft(text[0].upper() + text[1:], fit, is_clear and is_whole)

    def _read(self, samples: Samples) -> tuple[Floats, str, float]:
        samples = samples / np.abs(samples).max()
        onset = int(np.argmax(np.abs(samples) > 0.05))
        padded = np.pad(samples, (max(0, _QUIET_BEFORE - onset), _QUIET_AFTER))
        hiss = np.random.default_rng(0).standard_normal(len(padded), np.float32)
        frames = self._network.encode(padded + _HISS * hiss)
        return frames, *follow_likeliest(self._network, frames)

    def _read_as_expected(self, frames: Floats, plain: str, expected: Expected) -> str:
        """Only a command replaces the plain reading, since the phrases would distort any other speech."""
        paths = search(self._network, frames, self._phrases(expected.phrases).gain)
        guesses = {text: it.score for it in paths if _is_like(text := it.text.strip(), plain)}
        chosen = expected.choose(next(iter(guesses)), guesses) if guesses else plain
        return chosen if expected.fit(chosen) >= Fit.ODD else plain


def reconcile(draft: Draft, whisper: Transcript, expected: Expected | None, prompt: str) -> Transcript:
    """Whisper decides whether it was speech, and in which language. The words are mostly Parakeet's."""
    text, other = draft.text, whisper.text
    is_english_speech = other and not whisper.doubtful and whisper.language in (None, "en")
    if not is_english_speech or _count_wanted(other, prompt) > _count_wanted(text, prompt):
        return whisper
    if draft.fit != Fit.FULL:
        has_lost_words = spoken_length(text) < spoken_length(other) and not is_as_long(text, other)
        is_weak = has_lost_words or len(words(text)) <= 2 or not _is_ascii(text)
        if is_weak:
            return whisper
        if expected and spoken_length(other) >= _MIN_SHARE * spoken_length(text):
            if expected.fit(other) == Fit.FULL:
                return whisper
            text = expected.choose(text, {text: 0, other: 0})
    return Transcript(
        text.rstrip(CLOSING_MARKS) + other[len(other.rstrip(CLOSING_MARKS)) :], whisper.language
    )


def _is_like(guess: str, plain: str) -> bool:
    """Once it is led astray, the model readily writes a whole stock phrase."""
    likeness = SequenceMatcher(None, guess.lower(), plain.lower()).ratio()
    return is_as_long(guess, plain) and likeness >= _MIN_LIKENESS


def _is_ascii(text: str) -> bool:
    return all(word.isascii() for word in words(text))


def _is_english(text: str) -> bool:
    said = words(text)
    english = [word for word in said if _ENGLISH.fullmatch(word)]
    return _is_ascii(text) and _WORDS_FOR_EACH_ENGLISH * len(english) >= len(said)


def _count_wanted(text: str, prompt: str) -> int:
    """How many of the prompt's words it has, spelt as they are there."""
    return len(set(re.findall(r"\w+", text)) & set(re.findall(r"\w+", prompt)))
