"""Reads a whole document as a person would: sentence by sentence, with a pause after each paragraph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from s2s.text.clauses import split_sentences
from s2s.text.speakable import speakable

PARAGRAPH_PAUSE = 0.6


@dataclass(frozen=True)
class Sentence:
    text: str  # to speak; never empty
    written: str  # to name it in a message
    pause: float = 0.0  # seconds of silence after it


def read_document(
    text: str, language: str | None = None, pronounce: Mapping[str, str] = {}, max_chars: int = 300
) -> Iterator[Sentence]:
    """The sentences, as they are needed. One past about `max_chars` is split at a clause."""
    paragraphs = text.strip().split("\n\n")
    for number, paragraph in enumerate(paragraphs, 1):
        sentences = split_sentences(paragraph, max_chars)
        for index, written in enumerate(sentences, 1):
            pauses = index == len(sentences) and number < len(paragraphs)
            if spoken := speakable(written, language, pronounce):
                yield Sentence(spoken, written, PARAGRAPH_PAUSE if pauses else 0.0)
