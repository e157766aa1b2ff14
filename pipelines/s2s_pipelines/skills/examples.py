"""What to say to the skills: for people, and as hints for an STT."""

import re
from pathlib import Path

from s2s_pipelines.config import Config
from s2s_pipelines.skills.matching import household

_SUGGESTIONS = {
    "clock": ["What time is it?"],
    "timers": ["Set a timer for five minutes.", "Remind me in ten minutes to check the oven."],
    "lists": ["Add milk to my shopping list."],
    "maths": ["How many tablespoons are in a cup?"],
}
# The last words weigh most. The clock has none, since "time" would pull against "timer".
_HINTS = {
    "lists": "What's on my shopping list? Add it to the grocery list, my to-do list.",
    "maths": "How many tablespoons in a cup? What's 12 divided by 4?",
    "timers": "Remind me in 10 minutes. Cancel all timers. Please set a timer. Pause the timer. "
    "Resume timer.",
}


def suggestions(config: Config) -> list[str]:
    """Sentences that work with this config."""
    return [sentence for skill in _in_english(config) for sentence in _SUGGESTIONS[skill]]


def stt_hint(config: Config) -> str:
    """Sentences with the words that the skills and the commands depend on."""
    hints = [hint for skill, hint in _HINTS.items() if skill in _in_english(config)]
    return " ".join([*hints, *_commands(config)])


def stt_phrases(config: Config) -> str:
    """The same at length, for an STT that can take it: a sentence or a name on each line."""
    skills, heading, lines = _in_english(config), "", _commands(config)
    for line in Path(__file__).with_name("phrases.txt").read_text("utf-8").splitlines() if skills else ():
        if line.startswith("["):
            heading = line.strip("[]")
        elif line and heading in (*skills, "any"):
            lines += line.split(" | ")
    return "\n".join([*lines, *(household.WORDS if {"timers", "lists"} & set(skills) else ())])


def _commands(config: Config) -> list[str]:
    said = [" ".join(re.sub(r"\{[^}]*}|[][()|;]", " ", sentence).split()) for sentence in config.commands]
    return [f"{words[0].upper()}{words[1:]}." for words in said if words]


def _in_english(config: Config) -> tuple[str, ...]:
    return config.active_skills if config.conversation.language in (None, "en") else ()
