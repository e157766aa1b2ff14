"""Puts a request in the form that the matchers know: one spelling, the active voice and marked times."""

import re
from collections.abc import Sequence
from dataclasses import replace

from s2s_pipelines.skills.matching import spoken
from s2s_pipelines.skills.numbers import Found, plain, read_number, word_at
from s2s_pipelines.skills.times import read_duration, read_time_of_day
from s2s_pipelines.skills.words import Word, joined, merged, phrase, substitute, texts, word_set

DURATION, TIME_OF_DAY = "xduration", "xtimeofday"  # the words that stand for them in templates

_UNIT = r"(?:second|minute|hour)s?"
# Other words for ours, and what an STT writes for them where that makes no sense as it stands.
_VARIANTS = [
    (phrase(pattern), right)
    for pattern, right in [
        (r"time (?:or|her|are|up|a)(?= for \S+(?: \S+)? " + _UNIT + r")|timor|tymer|timmer|taimer", "timer"),
        (r"(?<=^set a )time(?= for \S+(?: \S+)? " + _UNIT + ")|count ?down timer", "timer"),
        (r"^(?:said|sat|sit|sets|send|sad|sent)(?= (?:a|an|the) (?:\S+ ){0,3}(?:timer|alarm))", "set"),
        (r"^(?:setter|seta|sata|satta|saturday|settle|starter)(?= timer?)", "set a"),
        (r"^(?:paws|pose|pours|pores|paus)(?= (?:\S+ ){0,2}timers?)", "pause"),
        (r"^(?:council|counsel|cancelled|canceled|console)(?= (?:\S+ ){0,3}timers?)", "cancel"),
        (r"(?:on|one|in|am|i am) pause(?= (?:\S+ ){0,2}timers?)|un pause", "unpause"),
        (r"(?:from )?where (?:it|we|i) (?:left off|left it|was|were|stopped|paused)", "again"),
        (r"^(?:(?:i am )?(?:at|ad|add)|had|added|adds|head)(?= .+ to (?:my|the|our) .*list$)", "add"),
        (r"(?:(?<=^shopping list )|(?<=^grocery list )|(?<=^todo list ))(?:[bdh]?ad|at|but)", "add"),
        (r"^these(?= (?:set|start|pause|resume|cancel|add|put|remove|remind) )", ""),  # for "please"
        (r"^red(?= .*list$)|^reed", "read"),
        (r"(?:to|2|two) do(?= lists?)|to dos|(?<=my )to do$", "todo"),
        (r"gro[cs]+er (?:in |and |en)list", "grocery list"),
        (r"chopping(?= list)|shop(?: in)?(?= list)", "shopping"),
        (r"(?:(?<=shopping )|(?<=grocery )|(?<=todo ))(?:lists|lest|lift|less|least|lis)", "list"),
        (
            r"(?:(?<=^add a )|(?<=^make a )|(?<=^create a )|(?<=a new )|(?<=as a ))to do|(?<=^new )to do",
            "todo",
        ),
        (r"for (?:a|one) (?:moment|bit|while|little while|sec|mo|tick)$", "briefly"),
        (r"(?:by|mine|may|me)(?= (?:shopping|grocery|todo) list)|by(?= timer)", "my"),
        (r"(?:the|a|my) do list|the tutu list|might do list", "the todo list"),
        (r"^all(?= (?:my|the) \S+ list (?:add|put))", "on"),
        (r"^(?:star|stat|starred|started)(?= (?:a|at|an) (?:\S+ ){0,3}time)", "start"),
        (r"(?:(?<=^set )|(?<=^start ))at(?= (?:\S+ ){0,3}timer)", "a"),
        (r"^(?:cance|cans|can) (?:of|sell|so)(?= (?:\S+ ){0,3}timers?$)", "cancel"),
        (r"^(?:add|at|it|got|yet|get) (?:rid|red|read) of", "get rid of"),
        (r"^(?:rate|rite|ride|j[aou]\w+|not|night) down", "write down"),
        (r"^(?:could|would|can) (?:she|he|ya|u)(?= (?:set|start|pause|add|put|remind|cancel|tell me) )", ""),
        (
            r"list for the (?:shops?|store|supermarket)|(?:(?<=the )|(?<=my )"
            r"|(?<=our ))(?:list of )?things (?:(?:i|we) need )?to buy",
            "shopping list",
        ),
        (r"(?:weekly|big|food) shop(?! list)", "shopping list"),
        (r"(?<=^stop the timer )for a (?:second|minute)$", "briefly"),
        (r"^(?:i|we) could (?:use|do with)", "i need"),
        (r"(?:split |divided |cut )?in half$", "halved"),
        (r"(?<=^what )days(?= it)", "day is"),
        (r"(?<=^what )dates(?= it)", "date is"),
        (r"(?<=^what )times(?= it)", "time is"),
        (r"count down", "countdown"),
        *((rf"{tens}2 nd(?= timer| countdown)", f"{tens}0 second") for tens in range(2, 10)),
        (r"(?<=day of )a(?= week)", "the"),
        (r"(?<=from the )sho[tc]k?s?$", "shops"),
        (r"^w\w+w[iy][cs]e", "what is twice"),
        (r"(?<=remind me )(?:that|it|a)(?= (?:\S+ ){1,3}(?:am|pm|oclock) (?:to|about) )", "at"),
        (
            r"(?:(?<=hear you )|(?<=hear that )|(?<=catch that )|(?<=not hear ))"
            r"(?:over|above|with) the \S+(?: \S+)?$",
            "",
        ),
        (rf"(?:(?<=for )|(?<=in )|(?<=a )|(?<=^time ))(?:for|fore)(?= {_UNIT})", "4"),
        (rf"(?:(?<=for )|(?<=in )|(?<=a ))(?:to|too)(?= {_UNIT})", "2"),
        (rf"ate(?= {_UNIT})", "8"),
    ]
]
_VERBS = word_set(
    "set start add put pop stick write note tell give cancel stop pause resume unpause restart delete remove "
    "take cross tick check scratch clear turn switch read remind repeat say convert"
)
_PASSIVE = re.compile(
    r"(?P<wish>(?:i|we) (?:need|want|would like)|(?:can|could) i (?:have|get)"
    r"|get) (?P<wished>(?!to ).+?)(?: to be)?|(?P<subject>(?!(?:i|we|you|what|how|why|do"
    r"|does)\b).+?) (?:(?:can|could|should|needs? to) be|needs?)"
)
_ABOUT_A_TIME = {
    "remind",
    "reminded",
    "reminding",
    "reminder",
    "alarm",
    "wake",
    "forget",
    "am",
    "pm",
    "oclock",
}
_ABOUT_A_TIME |= {"nudge", "ping", "alert", "shout"}


def plain_verb(word: str) -> str | None:
    """As "pause" for "paused" or "pausing", if it is a verb of the skills."""
    stem = re.sub(r"(ed|en|ing)$", "", word)
    return next((verb for verb in (stem, f"{stem}e", stem[:-1], f"{stem[:-1]}e") if verb in _VERBS), None)


def mend(words: Sequence[Word]) -> list[Word]:
    words = spoken.with_whole_words(words)
    words = spoken.with_hundreds(words, may_be_a_time=bool(_ABOUT_A_TIME & set(texts(words))))
    for pattern, right in _VARIANTS:
        words = substitute(words, pattern, right)
    return _active(list(words))


def _active(words: list[Word]) -> list[Word]:
    """Both "I want the timer paused" and "the timer needs pausing" become "pause the timer"."""
    for at, word in enumerate(words):
        if (verb := plain_verb(word.text)) and (passive := _PASSIVE.fullmatch(joined(words[:at]))):
            first = len(passive["wish"].split()) if passive["wish"] else 0
            subject = words[first : first + len((passive["wished"] or passive["subject"]).split())]
            if verb != "remind" and (word.text != verb or passive["subject"]):
                return [replace(word, text=verb, pause=False), *subject, *words[at + 1 :]]
    return words


def mark_times(words: Sequence[Word]) -> list[Word]:
    """Put one word, which carries the value, in the place of each duration and each time of day."""
    said, marked, at = texts(words), list[Word](), 0
    while at < len(said):
        if found := read_duration(said, at):
            if extra := {"more", "extra"} & set(said[at : found[1]]):
                marked.append(replace(words[at], text=extra.pop(), pause=False))
            word, end = replace(merged(words[at : found[1]], DURATION), value=plain(found[0])), found[1]
        elif found := _bare_minutes(said, at):
            word, end = replace(merged(words[at : found[1]], DURATION), value=plain(found[0] * 60)), found[1]
        elif (end := _end_of_time_of_day(said, at)) > at:
            word = replace(merged(words[at:end], TIME_OF_DAY), value=" ".join(said[at:end]))
        else:
            word, end = words[at], at + 1
        marked, at = [*marked, word], end
    return marked


def _bare_minutes(said: Sequence[str], at: int) -> Found | None:
    """As in "remind me in twenty"."""
    found = read_number(said, at) if word_at(said, at - 1) == "in" and _ABOUT_A_TIME & set(said) else None
    return found if found and found[0] in range(5, 91, 5) and word_at(said, found[1]) in ("", "to") else None


def _end_of_time_of_day(said: Sequence[str], at: int) -> int:
    """`at` if none starts there. A number needs some sign of being one, as in "at six" or "six pm"."""
    if not _ABOUT_A_TIME & set(said) or not (found := read_time_of_day(said, at)):
        return at
    run = set(said[at : found[1]])
    if any(read_duration(said, index) for index in range(at, found[1])):
        return at
    after_for = "for" in run and {"alarm", "reminder"} & set(said[max(0, at - 1) : at])
    return found[1] if after_for or run & {"at", "am", "pm", "oclock"} else at
