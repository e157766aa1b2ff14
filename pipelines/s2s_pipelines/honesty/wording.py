"""What the LLM is told about its limits, and what is said in its place."""

from collections.abc import Collection

from s2s import Message

LIMITS_WITH_TOOLS = (
    "Beyond any tools that you are given, you have no internet, clock or live information, you cannot see "
    "the user's home or accounts, and you cannot do anything. If a request needs that, say that you can't. "
    "Never say that something was done unless a tool did it."
)
LIMITS = (
    "You can only talk. You have no internet, clock or live information, you cannot see the user's home or "
    "accounts, and you cannot control or do anything. If a request needs that, say that you can't. "
    "Gladly help with everything else: chat, explain, teach and advise."
)
# A small model follows these better than any instruction. The greeting marks where the real call begins.
EXAMPLE_TURNS = tuple(
    message
    for request, reply in [
        ("Is the shop busy right now?", "Sorry, I can't check that."),
        ("Can you help me with my essay?", "Of course. What's it about?"),
        ("Who wrote Dracula?", "Bram Stoker wrote it."),
        ("Put the fan on for me.", "Sorry, I can't do that."),
        ("My bread always goes stale.", "Wrap it well, and keep it somewhere cool."),
        ("Hmm.", "Take your time."),
        ("What did my boss say?", "Sorry, I don't know that."),
        ("I'm fed up today.", "That's a shame. What happened?"),
        ("Hello.", "Hello, what's on your mind?"),
    ]
    for message in (Message("user", request), Message("assistant", reply))
)
SAY_SOMETHING_NEW = "(Do not repeat an earlier answer. Say something new.)"
CANNOT_DO = "Sorry, I can't do that."
UNREAD_SUM = 'Sorry, I didn\'t understand that sum. Try "what is 12 times 8".'
UNREAD_CONVERSION = 'Sorry, I didn\'t understand that conversion. Try "what is 8 ounces in grams".'

# By the headings of examples.txt. The wordings take turns.
_REFUSALS = {
    "device": (
        "Sorry, I can't control or check that device.",
        "I'm afraid I'm not connected to that.",
        "I have no way to reach that device, sorry.",
    ),
    "media": ("Sorry, I can't play or control music and video.", "I'm afraid I have no way to play that."),
    "errand": (
        "Sorry, I can't do that for you. I have no phone, accounts or internet.",
        "I'm afraid I can't call, send, book or buy anything.",
    ),
    "emergency": ("I can't make calls. Call the emergency services yourself, right now.",),
    "personal": (
        "Sorry, I don't know. I can't see your home or your accounts.",
        "I'm afraid I have no way to check that for you.",
    ),
    "live": (
        "Sorry, I can't look that up. I have no internet access.",
        "I'm afraid I don't have live information.",
        "I can't check that without the internet, sorry.",
    ),
    "clock": ("Sorry, I don't have a clock or a calendar.",),
    "timers": ("Sorry, I can't keep timers, alarms or reminders.",),
    "lists": ("Sorry, I can't keep lists or notes.",),
}
# In their place, when the skill of that name is on and has not matched the request.
_HINTS = {
    "clock": ("Sorry, I can't work that out. Ask me for the local time or today's date.",),
    "timers": ('Sorry, I didn\'t understand that. Try "set a timer for five minutes".',),
    "lists": ('Sorry, I didn\'t understand that. Try "add milk to my shopping list".',),
}
_ABILITIES = {"clock": "tell the time", "timers": "set timers", "lists": "keep lists", "maths": "do sums"}


def no_menu(keys: str) -> str:
    pressed = " ".join({"*": "star", "#": "hash"}.get(key, key) for key in keys)
    return f"You pressed {pressed}. There is no menu, so just tell me what you need."


def fixed_replies(skills: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each need. Asked what it can do, an LLM would list what other assistants can."""
    abilities = ", ".join(
        ["answer questions", *(text for name, text in _ABILITIES.items() if name in skills)]
    )
    hints = {name: hint for name, hint in _HINTS.items() if name in skills}
    return _REFUSALS | hints | {"abilities": (f"I can {abilities} and chat. I have no internet access.",)}
