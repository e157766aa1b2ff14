"""An STT places its own pauses, and may set a stray word or sign among them."""

import re
from collections.abc import Iterator
from itertools import islice

from s2s_pipelines.skills.matching.phonetics import sounds

_MAX_PLACES = 3
_COURTESIES = {sounds(word) for word in ("please", "peas", "these", "thanks", "cheers", "police")}
_LAST_WORD_APART = re.compile(r"(?<=[.,?!]) (\w+)\W*$")
_HESITATION = re.compile(r"^(?:a|r|are|ar|or|o|owe|i|eye|m|am|on|hum|arm|air|her)[.,] ", re.IGNORECASE)
_STRAY_PERCENT = re.compile(r"((?:%|percent) of [\d,.]*\d)%")
_STOP_WITHIN = re.compile(r"[.?!](?= \w)")
_AND_FOR_CAN = re.compile(r"^and(?= (?:i|we) (?:add|get|have an?) )", re.IGNORECASE)
_QUESTION = re.compile(
    r" (?=(?:can|could|would|will) you \w|what(?:'s| is| did you| was that| \w+ is it)"
    r"|which day is|how (?:long|much|many)\b)",
    re.IGNORECASE,
)
_COMMAND = re.compile(
    r" (?:(?<=ing )(?<!going )(?<!trying )to (?=say that again))?"  # for "so"
    r"(?=(?:set|start|pause|unpause|resume|stop|cancel|kill|delete|add|put|take|remove|remind|give|read|tell"
    r"|say|repeat|convert|never) \w)",
    re.IGNORECASE,
)
# Before a command there must be a whole clause, or else the words may be its subject: "The boys stop it".
_CLAUSE = re.compile(
    r"\w'(s|m|re|ve|ll) |\b(is|are|was|were|am|has|have|went|got|\w+n't|\w{3,}ed) \w"
    r"|\w (in|on|out|back|done|ready|finished)$",
    re.IGNORECASE,
)
_LEADS_TO_A_CLAUSE = re.compile(  # as in "I'm glad the boys set a timer"
    r"\b(knows?|cares?|remember|explain|spell|guess|saw|seen|watch(ed|ing)|heard|noticed|lets?|made|help\w*"
    r"|think|thought|hope|wish|sure|glad|pity|shame|who|how|why|that (i|we|you|they|the)|never|ever)\b",
    re.IGNORECASE,
)
_ENDS_UNFINISHED = re.compile(
    r"(\b(to|not|and|or|i|we|(?<!hear )you|he|she|they|him|them|people|can|could|will|would|should|must|may"
    r"|might|is|are|was|were|do|does|did|have|has|had|a|the|of|about|what|when|where|always|often|sometimes"
    r"|just|(?:(?<=has )|(?<=ve )|(?<=had ))already|(?!early)\w+ly|marked|labell?ed|named)"
    r"|'\w+|(?-i: [A-Z]\w+))$",
    re.IGNORECASE,
)
_AFTERTHOUGHT = re.compile(  # but not "the date we're leaving"
    r"(?<=\w)(?<!time)(?<!date)(?<!day)(?= (?:i|we|it|they)'\w+ )"
    r"|(?:(?<=mind)|(?<=again)|(?<=minutes))(?= i )",
    re.IGNORECASE,
)


def readings(text: str) -> Iterator[str]:
    """The text with one such fault mended."""
    last = _LAST_WORD_APART.search(text)
    versions = [
        text[: last.start()] if last and sounds(last[1].lower()) in _COURTESIES else text,
        _HESITATION.sub("", text),
        _STRAY_PERCENT.sub(r"\1", text),
        _AND_FOR_CAN.sub("Can", text),
        *_with_a_pause_after_a_remark(text),
        _AFTERTHOUGHT.sub(",", text, count=1),
        _STOP_WITHIN.sub("", text),
    ]
    return (version for version in versions if version != text)


def _with_a_pause_after_a_remark(text: str) -> Iterator[str]:
    """Only after a remark that cannot go on with the request's words."""
    for opening in (_QUESTION, _COMMAND):
        for gap in islice(opening.finditer(text), _MAX_PLACES):
            remark = text[: gap.start()].replace("’", "'")
            is_whole = opening is _QUESTION or _CLAUSE.search(remark)
            goes_on = _LEADS_TO_A_CLAUSE.search(remark) or _ENDS_UNFINISHED.search(remark)
            if is_whole and remark[-1:].isalnum() and not goes_on:
                yield f"{remark}, {text[gap.end() :]}"
