"""A telephone's keys, and how a run of them reads as the user's turn."""

KEYS = frozenset("0123456789*#ABCD")
MAX_KEYS = 64  # in one turn
_LABEL = "Keypad: "


def is_complete(keys: str) -> bool:
    """The turn is over, with no wait for more keys."""
    return keys.endswith("#") or len(keys) >= MAX_KEYS


def entered(keys: str) -> str:
    """A # after other keys only ends them."""
    return keys.removesuffix("#") or keys


def as_message(keys: str) -> str:
    """A label and not a sentence, which would draw the LLM into answering in English."""
    return _LABEL + keys


def from_message(text: str) -> str:
    """The keys, if the message holds nothing else."""
    keys = text.removeprefix(_LABEL)
    return keys if keys != text and KEYS.issuperset(keys) else ""
