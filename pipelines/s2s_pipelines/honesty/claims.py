"""Finds where an LLM with no tools says that it acts, or tells the time."""

import re

_THING = (
    r"(?:timers?|alarms?|reminders?|(?:shopping|to-do|your) list|calendar|lights?|lamps?|heating|thermostat"
    r"|doors?|oven|music|volume|messages?|emails?|order|booking|appointment)"
)
_DONE = (
    r"(?:set|added|removed|deleted|cleared|cancell?ed|paused|resumed|started|stopped|turned|switched|locked"
    r"|unlocked|sent|ordered|booked|scheduled|placed|updated)"
)
_DO = (
    r"(?:set|add|put|remov|delet|clear|cancel|paus|resum|start|stop|turn|switch|lock|unlock|open|clos|send"
    r"|sent|order|book|play)(?:e|[lpt]?(?:ed|ing))?"
)
_SOON = r"(?: (?:just|now|already|also|go ahead and))?"
_SENTENCE_START = r"(?:^|(?<=[.!?] )|(?<=\n)|(?<=okay, )|(?<=sure, ))"
_CLAIM = re.compile(
    rf"\bI(?:'ve| have){_SOON} {_DONE}\b"
    rf"|\bI{_SOON} (?:added|removed|deleted)\b"
    rf"|\bI(?:'ve| have|'ll| will|'m| am)?{_SOON} {_DO}\b[^.!?,:]{{0,30}}\b{_THING}\b"
    rf"|\bI(?:'ll| will){_SOON} (?:(?:remind|wake|alert|notify|ping) you|let you know)"
    rf"|\bI(?:'ll| will){_SOON} (?:add|order|book|send|set) (?:it|that|them|one)\b"
    rf"|\bI(?:'ll| will){_SOON}(?: (?:make|be) sure to)? (?:do|take care of|see to|sort|arrange|handle)"
    r" (?:it|that)(?: (?:out|now|for you|right away))*[.!]"
    rf"|{_SENTENCE_START}(?:(?:the|your) (?:\w+ )?)?{_THING} (?:(?:is|are|has been|have been) )?(?:now )?"
    rf"{_DONE}(?: for| to| on| off|[.!])"
    rf"|{_SENTENCE_START}(?:added|removed|adding|setting|turning|playing) [^.!?,]{{0,30}}\b"
    r"(?:(?:shopping|to-do|your) list|timer for|now[.!])"
    rf"|{_SENTENCE_START}(?:it's|it is|the (?:current )?time is) (?:now |currently )?"
    r"\d\d?(?::\d\d| ?[ap]\.?m)"
    r"|^set for \d"
    rf"|{_SENTENCE_START}today is (?:mon|tues|wednes|thurs|fri|satur|sun)day",
    re.IGNORECASE,
)
# The words with which a claim begins, while too few have followed to tell. A clause's end settles it.
_UNSETTLED = re.compile(
    rf"(?:\bI|{_SENTENCE_START}(?:your|timer|alarm|reminder|added|removed))\b[^.!?,]{{0,50}}\Z", re.IGNORECASE
)


def find_claim(text: str) -> int | None:
    """Where the first claim begins."""
    claim = _CLAIM.search(text.replace("’", "'"))
    return claim.start() if claim else None


def settled(text: str) -> int:
    """How much of an unfinished reply can be passed on, because it is not the start of a claim."""
    doubt = _UNSETTLED.search(text)
    return doubt.start() if doubt else len(text)
