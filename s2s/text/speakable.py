"""Turns what an LLM wrote into what a person would read aloud."""

import re
from collections.abc import Iterator, Mapping

from s2s.handler import Handler
from s2s.job import Job
from s2s.messages import Text
from s2s.text.clauses import FENCE
from s2s.text.numbers import write_out_english

_ACTIONS = "laugh|chuckl|giggl|sigh|smil|grin|wink|nod|shrug|paus|cough|whisper|gasp|clears|lean|wav"
_RULES = [
    (re.compile(pattern, re.MULTILINE | re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"[\x00-\x08\x0e-\x1b\x7f]", ""),  # a NUL would end the text for a TTS written in C
        (r"!\[[^]]*]\([^)]*\)", ""),  # an image
        (r"\[([^]]*)]\([^)]*\)", r"\1"),  # a link
        (r"<?\b(?:https?://|www\.)[^\s<>\u3000-\uffef]*[^\s<>.,;:!?)\u3000-\uffef]>?", ""),
        (rf"(?<![\w*])[*(\[](?:{_ACTIONS})(?:e?s|ing)?\b[^*)\]\n]{{0,30}}[*)\]]", ""),  # a stage direction
        (r"</?[a-z][a-z0-9]*\s*/?>|\[\^?\d+]|\(\s*\)", " "),  # a tag, a footnote, what a URL left
        (r"^[ \t]*(?:[-*_=|:][ \t]*){3,}$", ""),  # a rule, also under a table's head
        (r"^[ \t]*(?:#{1,6}(?=\s|$)|>+|[-*+•](?=\s))(?: \[[ x]])?", ""),  # a heading, quote or bullet
        (r"^[ \t]*\||\|[ \t]*$", ""),
        (r"[ \t]*\|", ","),
        (r"(?<=\d) ?\* ?(?=\d)", " × "),
        (r"[*`]|~~|(?<![^\W_])_+|_+(?![^\W_])", ""),
        (r"[\U0001f000-\U0001faff\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\ufe0f\u200d\u20e3]", ""),  # emoji
        (r"(?<=\w)[ \t]*\n\s*(?=\S)", ". "),  # the pause that a line break stood for
        (r"\s+", " "),
        (r" (?=[.,](?: |$))", ""),
    ]
]


def speakable(text: str, language: str | None = None, pronounce: Mapping[str, str] = {}) -> str:
    """The words alone: no Markdown, code blocks, URLs, emoji or stage directions."""
    if text.lstrip().startswith(FENCE):
        return ""
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    for word, sound in pronounce.items():
        text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", sound.replace("\\", " "), text)
    if not any(char.isalnum() for char in text):
        return ""
    return (write_out_english(text) if language in (None, "en") else text).strip()


class Speakable(Handler[Text, Text]):
    def __init__(self, pronounce: Mapping[str, str] = {}, language: str | None = None) -> None:
        self._pronounce = pronounce
        self._language = language

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text]:
        previous = ""
        for item in items:
            written = item.text
            # An inserted handler may have stripped the piece.
            if previous and written and not written[0].isspace() and max(previous, written[0]) < "\u3000":
                written = f" {written}"
            previous = written[-1:] or previous
            spoken = speakable(written, self._language or job.settings.language, self._pronounce)
            space = " " if spoken and job.settings.live_text and written[0].isspace() else ""
            yield Text(space + spoken, written)
