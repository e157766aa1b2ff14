"""How finished a transcript looks: by its closing mark in any language, and by English grammar."""

import re


def _any_of(words: str) -> str:
    return f"(?:{words.replace(' ', '|')})"


_NEVER_LAST = _any_of(
    "a an the and or but because if than whether although unless my your our their its every very "
    "um uh er erm i i'm i'd i'll i've we're we'll you're they're it's there's let's"
)
_AUXILIARY = _any_of("is are was were be been am has have had will would can could should")
_HEDGE = _any_of("currently approximately probably usually actually really also still just")
_PREPOSITION = _any_of("of to for with at from by about into as")
_SUBORDINATOR = _any_of("if because although unless while since")
_CLOSING = _any_of("goodbye bye thanks please stop") + "|thank you"

_TRAILING_OFF = ("...", "…", ",", "，", "、", "-", "—", ":", ";")
_UNFINISHED = re.compile(rf"\b{_NEVER_LAST}$")
_PROBABLY_UNFINISHED = re.compile(
    rf"\b(?:{_AUXILIARY}(?: {_HEDGE})?|{_PREPOSITION}|which|who|then|he|she|we|they)$"
)
_INDIRECT_QUESTION = re.compile(r"\b(?:what|which|how) \w+ it (?:is|was)$")  # "Tell me what time it is."
_FRAGMENT = re.compile(rf"(?:{_PREPOSITION}|{_SUBORDINATOR}|the|a|an|and|but)\b")
_SIGN_OFF = re.compile(rf"\b(?:{_CLOSING})$")


def probability_finished(text: str) -> float:
    text = text.rstrip().rstrip("\"'”’)」")
    words = " ".join(re.findall(r"[\w']+", text.casefold().replace("’", "'")))
    if text.endswith(_TRAILING_OFF):
        return 0.02
    if text.endswith(("?", "？", "؟")):  # "What is it for?" ends well on a preposition
        return 0.3 if _UNFINISHED.search(words) else 0.95
    if _UNFINISHED.search(words):
        return 0.02
    if _PROBABLY_UNFINISHED.search(words) and not _INDIRECT_QUESTION.search(words):
        # "Yes, it is." may be whole, if the STT gave it a full stop.
        return 0.05 if text.endswith((".", "!")) else 0.02
    if not words or _SIGN_OFF.search(words):
        return 0.95
    if text.endswith((".", "!", "。", "！", "।")):
        return 0.7
    return 0.05 if _FRAGMENT.match(words) else 0.35
