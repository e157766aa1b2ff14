"""An STT places its own pauses, and may set a stray word or sign among them."""

import re
from collections.abc import Iterator

from s2s_pipelines.skills.matching.phonetics import sounds

_COURTESIES = {sounds(word) for word in ("please", "peas", "these", "thanks", "cheers", "police")}
_LAST_WORD_APART = re.compile(r"(?<=[.,?!]) (\w+)\W*$")
_HESITATION = re.compile(r"^(?:a|r|are|ar|or|o|owe|i|eye|m|am|on|hum|arm|air|her)[.,] ", re.IGNORECASE)
_STRAY_PERCENT = re.compile(r"((?:%|percent) of [\d,.]*\d)%")
_STOP_WITHIN = re.compile(r"[.?!](?= \w)")
# A remark that cannot go on with the words after it.
_BEFORE_A_MISSING_PAUSE = re.compile(
    r"^(?:i|we|the|my|our)\b.*?"
    r"(?:\w(?= (?:can|could|would|will) you \w)"
    r"| (?:done|ready|finished|that|hear you)(?= (?:cancel|stop|say|repeat) ))",
    re.IGNORECASE,
)


def readings(text: str) -> Iterator[str]:
    """The text with one such fault mended."""
    last = _LAST_WORD_APART.search(text)
    versions = [
        text[: last.start()] if last and sounds(last[1].lower()) in _COURTESIES else text,
        _HESITATION.sub("", text),
        _STRAY_PERCENT.sub(r"\1", text),
        _BEFORE_A_MISSING_PAUSE.sub(r"\g<0>,", text),
        _STOP_WITHIN.sub("", text),
    ]
    return (version for version in versions if version != text)
