"""What is said in the load benchmark."""

import functools
import itertools

from s2s_pipelines.bench.tts_text import sentences

TRANSCRIPT = "What is the weather like in Lisbon this morning?"
# 30 tokens, of which the first sentence has 8. No token repeats, so each one determines the next.
REPLY = (
    "Today will be mild and mostly sunny. Tomorrow turns colder with some heavy rain in the afternoon! "
    "Shall I check your weekend forecast as well for you?"
)
REPLY_SECONDS = 8.0
HISTORY_CHARS = 4000
_HISTORY_MESSAGES = 16

# 300 tokens.
INSTRUCTIONS = (
    "You are the voice assistant of a travel agency, and you talk with its customers on the telephone. "
    "Everything that you write is spoken aloud, so answer in at most three short, plain sentences. "
    "Use no lists, no headings and no symbols, and write numbers as a person would say them. "
    "Begin with the answer itself, and add a detail only if it helps the caller to decide. "
    "You can look up the weather, timetables, prices and the state of a booking. "
    "You cannot take a payment, and you must never ask for the number of a card or for a password. "
    "If a caller wants to change or cancel a trip, read the dates and the place back to them, "
    "and wait until they agree before you go on. "
    "If you did not understand, say so, and ask one simple question. "
    "Never guess a price, a time or a rule: when you do not know, offer to pass the call to a colleague. "
    "The office is open from nine to six on working days, and until noon on Saturday. "
    "Outside those hours, take a message and promise a call on the next working morning. "
    "Callers may be tired, late or upset. Stay calm and kind, do not argue, and do not repeat an apology. "
    "If somebody is in danger or needs a doctor, tell them at once to hang up and call the emergency number. "
    "Speak the language that the caller speaks. "
    "When the caller has what they need, wish them a good trip, and let them end the call."
)


@functools.cache
def history(caller: int) -> list[tuple[str, str]]:
    """The roles and texts with which a call begins. No two callers share them, so no cache can help."""
    unsaid, messages, length = sentences(seed=caller), [], 0
    for number, role in zip(range(1, _HISTORY_MESSAGES + 1), itertools.cycle(("user", "assistant"))):
        text = next(unsaid)
        while length + len(text) < HISTORY_CHARS * number / _HISTORY_MESSAGES:
            text += f" {next(unsaid)}"
        messages.append((role, text[: HISTORY_CHARS - length]))
        length += len(text)
    return messages
