"""English sentences for the speech benchmark: 63 ± 18 characters, and none twice, so no cache can help."""

import random
from collections.abc import Iterator

MEAN_CHARS, SPREAD_CHARS = 63, 18

_OPENERS = ("Yesterday, ", "Luckily, ", "As usual, ", "In the end, ", "To our surprise, ", "Once again, ")
_DETERMINERS = ("the", "our", "my", "that", "your", "their", "one", "his", "her")
_ADJECTIVES = ("new", "old", "shy", "tall", "young", "quiet", "tired", "clever", "patient", "cheerful")
_PEOPLE = ("cook", "aunt", "pilot", "nurse", "baker", "guide", "friend", "doctor", "teacher", "gardener")
_VERBS = ("met", "saw", "paid", "found", "called", "helped", "thanked", "visited", "followed", "surprised")
_INTRANSITIVE_VERBS = (
    "won",
    "left",
    "sang",
    "slept",
    "waved",
    "smiled",
    "waited",
    "laughed",
    "arrived",
    "hesitated",
)
_PLACES = ("at home", "in town", "by the river", "on the bridge", "near the station", "outside the library")
_TIMES = ("today", "at noon", "last week", "after dinner", "before the storm", "early on Monday morning")
_REASONS = (
    ", just for fun",
    ", as promised",
    " without a word",
    " while it rained",
    ", and nobody noticed",
    " because the train was late",
    ", although the shops had closed",
)


def sentences(seed: int) -> Iterator[str]:
    rng = random.Random(seed)
    used = set()
    while True:
        length = rng.gauss(MEAN_CHARS, SPREAD_CHARS)
        if abs(length - MEAN_CHARS) > 2.7 * SPREAD_CHARS:
            continue
        drafts = (_sentence(rng) for _ in range(2000))  # limited, because short sentences can run out
        if text := next((t for t in drafts if abs(len(t) - length) <= 1.5 and t not in used), None):
            used.add(text)
            yield text


def _sentence(rng: random.Random) -> str:
    fullness = rng.random()

    def maybe(options: tuple[str, ...], form: str = "{}") -> str:
        return form.format(rng.choice(options)) if rng.random() < fullness else ""

    def person() -> str:
        return f"{rng.choice(_DETERMINERS)} {maybe(_ADJECTIVES, '{} ')}{rng.choice(_PEOPLE)}"

    action = (
        f"{rng.choice(_VERBS)} {person()}" if rng.random() < fullness else rng.choice(_INTRANSITIVE_VERBS)
    )
    setting = maybe(_PLACES, " {}") + maybe(_TIMES, " {}") + maybe(_REASONS)
    text = f"{maybe(_OPENERS)}{person()} {action}{setting}."
    return text[0].upper() + text[1:]
