"""Matches a request that names a timer by the words in it, in any order.

People word these in more ways than templates can list. What keeps it safe is that every word must be known,
except for the timer's name, and that the verbs must agree on one action.
"""

import re
from collections.abc import Sequence

from s2s_pipelines.skills.matching import padding, slots
from s2s_pipelines.skills.matching.request import Request, request
from s2s_pipelines.skills.matching.tidy import DURATION, TIME_OF_DAY
from s2s_pipelines.skills.numbers import read_number
from s2s_pipelines.skills.store import TimerKind
from s2s_pipelines.skills.timers import Timers
from s2s_pipelines.skills.words import Word, joined, texts, word_set

_KINDS: dict[str, TimerKind] = {
    "timer": "timer",
    "countdown": "timer",
    "alarm": "alarm",
    "reminder": "reminder",
}
_NOUN = "(?:timer|countdown|alarm|reminder)"
_ASKS = re.compile(
    r"^(?:how (?:much|long|many|far|is|are)|when|is|are|has|did (?:i|we|you) (?:set|start)|any|if|whether"
    r"|(?:do|have) (?:i|we) (?:still )?(?:have|got|set)|check|list|show|read|tell me|where"
    rf"|(?:what|which) (?:\S+ )?{_NOUN}s|{_NOUN}s$|how close|how (?:the|my|our)|(?:what|how) about the"
    rf"|what (?:is|are|does) (?:on |happening with )?(?:the|my|our))\b"
    r"|\b(?:status|left|remaining|update|progress|check$|how (?:long|much|many)|much longer)\b"
)
_ACTIONS = {
    "pause_timer": r"(?<!off )(?:pause|hold)|freeze|suspend|halt|stop.* briefly|temporarily stop",
    "resume_timer": r"resume|unpause|continue|unfreeze|carry on|^keep|(?:going|run|running|go) again|off "
    r"(?:pause|hold)|pick.* up|^let.* (?:run|go)$|start.* (?:again|back up)|back on",
    "restart_timer": r"restart|reset|start.* over|change.* to xduration",
    "shorten": r"(?:take|knock|cut|remove|subtract|shave).* xduration (?:off|from)|take off xduration"
    r"|(?:reduce|shorten|decrease|cut).* by",
    "extend": r"add(?: on| another| more| an| extra)* xduration (?:more )?(?:to|on|onto)|extend|increase"
    r"|(?:another|more|extra) xduration (?:on|to|for)|xduration more|timer (?:another|more|an extra)",
    "cancel_timer": r"cancel|stop|delete|remove|clear|kill|end|scrap|scratch|forget|dismiss|abort|discard"
    r"|drop|ditch|disable|silence|get rid|lose|bin|wipe|erase"
    r"|(?:turn|switch|shut|call|take|knock).* off(?! pause| hold)|shut.* down",
}
_ABOUT_TIMERS_IN_GENERAL = re.compile(
    rf"(how|when|is|are|what)\b(?! there).*\ban? |(how (long|much) |when )?(are|do) {_NOUN}s"
)
_STARTS = re.compile(r"(?:set|start|create|begin|new)\b")
_DEVICES = word_set("phone iphone watch oven microwave cooker stove tv television computer laptop camera")
_COMMON = word_set(
    f"{DURATION} a an the my our that this for of on to me us it all both every each them one kitchen "
    "its their have got i we running current active called named with"
)
_FOR_ACTIONS = word_set(
    "set start create begin make put give get run do add have need want would like can could may new "
    "another second up going go off in after from lasting about around and name call label labelled labeled "
    "ring more extra onto by pause hold freeze suspend halt resume unpause continue unfreeze carry keep "
    "again back restart reset over change take knock cut remove subtract shave reduce shorten decrease "
    "extend increase cancel stop delete clear kill end scrap scratch forget dismiss abort discard drop "
    "ditch disable silence rid turn switch shut paused out quick goes fire kick now stick pop lose bin wipe "
    "erase pick let briefly next sound using use chuck throw simple little or so are is temporarily down "
    "whack bung shove fresh count time total long length duration lasts last too as well also"
)
_FOR_QUESTIONS = word_set(
    "how much long many far is are when has did you set start any if whether do does have got still check "
    "list show read tell where what which status left remaining remains update progress time longer more "
    "minutes seconds there doing going go goes off up done finished finish finishes end ends ring rings "
    "until till before will be yet at say along looking paused about give get need gone due over nearly "
    "almost happening close finishing out been up near soon timing counting down currently into through "
    "showing show shows reading saying says know see can could would like want hours way lot run runs "
    "expire expires beep buzz sound stand coming getting supposed meant it wait ticking else other anything"
)


def match(text: str, words: Sequence[Word], timers: Timers) -> Request | None:
    """`words` have their times marked."""
    line = joined(words)
    nouns = [index for index, word in enumerate(words) if word.text.removesuffix("s") in _KINDS]
    if len(nouns) != 1:
        return None if nouns else _unspoken_timer(text, words, timers)
    noun = words[nouns[0]].text
    kind, asks = _KINDS[noun.removesuffix("s")], bool(_ASKS.search(line))
    known = _COMMON | (_FOR_QUESTIONS if asks else _FOR_ACTIONS) | {noun}
    if (name := _name(text, words, nouns[0], known)) is None:
        return None
    # "The alarm" may be a smoke alarm, and "the countdown" a rocket's.
    may_be_another = not noun.startswith("timer") and DURATION not in line and (name or f"the {noun}" in line)
    if may_be_another and not timers.find(name, kind) and not timers.just_rang:
        return None
    if read_number(name.lower().split()) and TIME_OF_DAY not in line:  # "a timer for five" lacks its unit
        if not _STARTS.match(line) or not line.endswith(f"for {name.lower()}"):
            return None
        name = ""
    durations = [word for word in words if word.text == DURATION]
    starts_it = not asks and re.match(
        r"(set|start|give me|put(?=.* on( for|$)))\b(?!.* (again|over|up)$)", line
    )
    if re.search(rf"(the|my|our|that) {DURATION} {noun}", line) and not starts_it:  # it says which one
        durations.remove(label := words[nouns[0] - 1])
        name = name or slots.original(text, [label])
    if not name and (noun.endswith("s") or {"all", "both", "every", "each"} & set(texts(words))):
        name = "" if asks else "all"
    kind_argument = None if kind == "timer" else kind
    if re.match(r"(let|keep)\b", line) and not any(timer.paused_at for timer in timers.board.timers):
        return None  # it asks for no change
    if not asks:
        return _action(line, name, kind_argument, [word.value for word in durations])
    is_ours = "left" in line or not _ABOUT_TIMERS_IN_GENERAL.match(line)
    return request("get_timers", name=name, kind=kind_argument) if is_ours and not durations else None


def _unspoken_timer(text: str, words: Sequence[Word], timers: Timers) -> Request | None:
    """While one runs, "Is the rice nearly ready?" asks about it."""
    run, around = slots.unknown_run(words, _COMMON | _FOR_QUESTIONS | {"ready"})
    name = slots.timer_name(text, run) if run else ""
    if name is None or DURATION in around or not (_ASKS.search(around) and timers.find(name)):
        return None
    is_about_time = re.search(
        r"\b(longer|(long|time|minutes|seconds)\b.* (left|remaining|to go|wait))\b", around
    )
    is_about_food = re.search(
        r"^(is|are|when|how (long|many minutes) (until|till|before)) .*the .*(done|ready|finished)", around
    )
    is_general = re.search(r"\b(an?|you|(in|of|until|till|before) (it|this|that))\b", around)
    return (
        request("get_timers", name=name)
        if (is_about_time or (name and is_about_food)) and not is_general
        else None
    )


def _action(line: str, name: str, kind: str | None, seconds: list[float | str | None]) -> Request | None:
    actions = [tool for tool, verbs in _ACTIONS.items() if re.search(rf"\b(?:{verbs})\b", line)]
    if "cancel_timer" in actions and ("shorten" in actions or re.search("stop.* briefly|temporarily", line)):
        actions.remove("cancel_timer")
    # "I stop the timer" tells of something, and "can I pause a timer" asks what is possible.
    tells = re.match(r"(i|we) (?!need|want|would like|can)|it\b|(the|my|our|that|this)\b", line)
    # So does an echo of our own "timer set for five minutes".
    tells = tells or re.search(r"(?<!that )\b(is|are)\b|^(?!i |can |get )(\S+ ){0,3}timer set for", line)
    if len(actions) > 1 or len(seconds) > 1 or tells:
        return None
    length = seconds[0] if seconds else None
    if not actions:
        plural = re.search(rf"\b{_NOUN}s\b", line)
        if plural or kind == "reminder" or re.search(r"^(do|have) (i|we)|\b(off|out)$", line):
            return None
        wanted = length is not None or (not kind and _STARTS.match(line))
        return request("start_timer", seconds=length, name=name) if wanted else None
    (action,) = actions
    if re.search(rf"\ban? (\S+ )?{_NOUN}", line):
        return None
    if action in ("shorten", "extend"):
        if not isinstance(length, int | float):
            return None
        return request("change_timer", seconds=length if action == "extend" else -length, name=name)
    if action == "restart_timer":
        return request(action, name=name, seconds=length)
    if action == "pause_timer" and length in (1, 60):  # "for a second" is only a way of speaking
        length = None
    if length is not None:  # "stop the timer for five minutes" and "... in five minutes" are unclear
        return None
    return request(action, name=name, kind=kind if action == "cancel_timer" else None)


def _name(text: str, words: Sequence[Word], noun: int, known: set[str]) -> str | None:
    """The words that are not known, if they stand where a name can. Empty if there are none."""
    unknown = [index for index, word in enumerate(words) if word.text not in known]
    if not unknown:
        return "second" if noun > 1 and joined(words[noun - 2 : noun]) == "the second" else ""
    first, last = unknown[0], unknown[-1]
    before = joined(words[:first])
    links = "for|called|named|labell?ed|(?:the|a) (?:name|label)|(?:call|name|label) it|on"
    in_front = last + 1 == noun and (first > 0 or first == last)
    # "Noodles, nine minute timer", and "nine minute timer, noodles"
    is_apart = (first == 0 and words[last].pause) or (last + 1 == len(words) and words[first - 1].pause)
    in_front = in_front or (
        is_apart and last - first < 2 and DURATION in texts(words) and _is_thing(words[first])
    )
    behind = re.search(rf"\b({links})( the| my| our| some)?$", before)
    behind = behind if first > noun or re.match(rf"({DURATION} )?for", before) else None
    on_a_device = behind and behind[1] == "on" and words[last].text in _DEVICES
    if not (in_front or behind or before == "give the") or on_a_device:
        return None
    return slots.timer_name(text, words[first : last + 1])


def _is_thing(word: Word) -> bool:
    if padding.is_padding([word]):
        return False
    return word.text not in _DEVICES and not re.fullmatch(
        r"tomorrow|later|tonight|daily|\w+day|say|\w+ly", word.text
    )
