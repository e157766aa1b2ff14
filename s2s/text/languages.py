"""Which language's rules make a text fit to speak."""

from collections.abc import Sequence

from babel import Locale


def spoken_language(languages: Sequence[str], wanted: str | None) -> str | None:
    """The language in which a voice that has `languages` will speak. None leaves it to the text."""
    if len(languages) == 1 or (languages and wanted and wanted not in languages):
        return languages[0]
    return wanted


def load_rules() -> None:
    """Read the English locale data now, so that the first sentence does not wait for it."""
    Locale("en").currencies  # noqa: B018
