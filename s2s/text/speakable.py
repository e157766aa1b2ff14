"""The one step that turns written text into what a person would read aloud."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.messages import Text
from s2s.text.abbreviations import write_out_abbreviations
from s2s.text.languages import language_of, spoken_language
from s2s.text.markup import FENCE, tidy, without_asides, without_markup
from s2s.text.number_rules import CONTEXT
from s2s.text.numbers import write_out_numbers
from s2s.text.phrasebooks import phrasebook
from s2s.text.pronunciations import pronunciations
from s2s.text.signs import without_latex, write_out_addresses, write_out_signs

_CONTEXT_CHARS = 300  # of earlier text; enough to detect its language
_LETTERS = "[A-Za-zÀ-ÖØ-öø-ÿ]++"
_PLAIN_WORDS = re.compile(rf"\s?(?:{_LETTERS}(?:['’-]{_LETTERS})*+[,;:.!?]?(?: |\Z))++")


def speakable(
    text: str,
    language: str | None = None,
    pronounce: Mapping[str, str] = {},
    *,
    before: str = "",
    from_llm: bool = False,
) -> str:
    """The text with its numbers, abbreviations and signs written out, and its markup removed.

    `before` is the text that this continues. Only text `from_llm` loses its stage directions.
    """
    language = language_of(before + text, language)
    context = re.sub("[*_`]", "", tidy(before[-CONTEXT:])).replace("\n", " ")
    text = pronunciations(pronounce).apply(tidy(text if before else f"\n{text}"))
    # Most text has nothing to write out, and the audio would wait for dozens of rules to find that.
    if _PLAIN_WORDS.fullmatch(text):
        line = text.replace("\n", " ")
        if write_out_abbreviations(line, language, context) == line:
            return line.strip()
    if from_llm:
        text = without_asides(text)
    signs = phrasebook(language).signs
    text = re.sub(r"\[\^(\w+)]:", rf"{signs.get('footnote', '')} \1:", text)
    text = tidy(write_out_addresses(without_markup(without_latex(text)), signs))
    text = re.sub(r"(?<=\w)\n(?=\S)", ". ", text).replace("\n", " ")  # the pause that a line break stood for
    text = write_out_abbreviations(text, language, context)
    text = write_out_signs(write_out_numbers(text, language, context), signs)
    text = re.sub(r"(?<= )[*#]+(?= )|\*|\( ?\)", " ", text)  # markup that opened in an earlier piece
    text = re.sub(r" (?=[.,)](?: |$))", "", tidy(text)).strip()
    return text if any(map(str.isalnum, text)) else ""


def load_rules(language: str | None = None) -> None:
    """Load and compile a language's rules now, so that the first sentence does not wait for them."""
    speakable("Dr. Lee paid $1 for 2 kg on 2026-03-21, at 6:00.", language)


class Speakable(Handler[Text, Text]):
    """`speakable` for a stream of pieces. Each keeps its written form, for the transcript and the history."""

    def __init__(
        self,
        pronounce: Mapping[str, str] = {},
        language: str | None = None,
        *,
        tts: Handler[Any, Any] | None = None,
        from_llm: bool = False,
    ) -> None:
        self._pronounce = pronounce
        self._language = language
        self._tts = tts
        self._from_llm = from_llm

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text]:
        language = self._language or job.settings.language
        if self._tts:
            language = spoken_language(self._tts, job.settings)
        before, in_code = "", False
        for written in self._pieces(items):
            text = written
            if self._from_llm:  # its code is shown, but not read out
                parts = written.split(FENCE)
                text = " ".join(parts[in_code::2])
                in_code ^= len(parts) % 2 == 0
            spoken = speakable(text, language, self._pronounce, before=before, from_llm=self._from_llm)
            before = (before + written)[-_CONTEXT_CHARS:]
            space = " " if spoken and job.settings.live_text and written[0].isspace() else ""
            yield Text(space + spoken, written)

    def _pieces(self, items: Iterator[Text]) -> Iterator[str]:
        """A name of several words in `pronounce` is kept in one piece."""
        names, pending, previous = pronunciations(self._pronounce), "", ""
        for item in items:
            written = item.text
            # An inserted handler may have stripped the piece.
            if previous and written and not written[0].isspace() and max(previous, written[0]) < "\u3000":
                written = f" {written}"
            previous = written[-1:] or previous
            pending += written
            if len(pending) > _CONTEXT_CHARS or not names.may_continue(pending):
                yield pending
                pending = ""
        if pending:
            yield pending
