"""Takes the courtesies and fillers out of a request."""

import re
from collections.abc import Sequence
from dataclasses import replace

from s2s_pipelines.skills.matching.tidy import plain_verb
from s2s_pipelines.skills.words import Word, joined, phrase, substitute, word_set

_FILLERS = phrase(
    r"u+[hm]+|e+r+m*|hm+|please|just|kindly|quickly|possibly|currently|exactly|roughly|approximately|really"
    r"|actually|basically|perhaps|maybe|(?<=in )say|(?:say|like)(?= in \S+ (?:\S+ )?(?:second|minute|hour))"
    r"|(?<=^i )also|(?<=^we )also"
    r"|(?<=\S )(?:so |and )?(?:can|could|would|will) you(?= remind| tell me| let me| add| put| set| start)"
)
_AT_EITHER_END = (
    r"thanks(?: a lot| so much| very much)?|thank you(?: very much| so much)?|cheers|okay|yeah|now|then"
    r"|anyway|real quick|quick|for (?:me|us)|computer|assistant|jarvis|alexa|mate|buddy|by the way"
    r"|by any chance|if (?:you (?:can|could|would|will|do not mind|would not mind)|possible"
    r"|that is (?:okay|alright|all right)|it is not too much trouble)|(?:when|if) you (?:get|have"
    r"|have got) a (?:chance|sec|second|moment|minute)|when you can|before (?:i|we) forget(?: again)?"
    r"|while (?:i remember|i think of it|you are at it)|out of (?:interest|curiosity)"
    r"|i (?:think|guess|suppose|reckon)"
)
_INTERJECTIONS = (
    r"(?:my )?(?:gosh|goodness|god)|blimey|crikey|jeez|damn|drat|ugh|argh|yikes|whoa|wow|phew|eh|huh"
    r"|hey|hi|hiya|hello|o+h|a+h|oops|whoops|oi|so|well|right|alright|all right|and|also|but|yes|yep|nah|sure"
    r"|great|good|cool|fine|perfect|lovely|brilliant|sorry(?: to (?:(?:bother|trouble|disturb) you|interrupt"
    r"|ask(?: again)?|be an? \S+))?|excuse me|listen|look(?! at)|yo|wait|(?:hang"
    r"|hold) on(?: a (?:sec|second|minute|moment))?|good (?:morning|afternoon|evening)|morning"
    r"|there(?! is| are)|first|siri|google|go on|you know what|tell you what|on second thoughts?"
    r"|in that case|(?:(?:i have|i have got|here is) )?(?:(?:a|one|another|quick|little|silly|last|more"
    r"|maths?) )+(?:question|thing(?! for| to| on)|one(?= for you| what| how)|sum(?! of)|problem"
    r"|favou?r)(?: for you)?"
)
_WAYS_TO_ASK = (
    r"go (?:ahead )?and|do me a favou?r(?: and)?|be (?:a \S+|so kind) (?:and|as to)|let us"
    r"|help me(?: to| with| out)?|(?:can|could|would|will|might) (?:you|we)(?: mind| be able to)?"
    r"|(?:do )?(?:you )?mind|are you able to|(?:is it|would it be) possible (?:for you )?to|feel free to"
    r"|why do not (?:you|we)|(?:(?:i|it|that) (?:would|was|am|wonder)(?: \S+){0,3} (?:if|whether)"
    r"|do you (?:think|reckon)|(?:is there )?any (?:chance|way)(?: that)?|i was hoping"
    r"|wondering if) you (?:can|could|would|might)|any chance of|(?:can|could|may"
    r"|might) i (?:(?:get|ask|trouble|bother) you (?:to|for)|ask(?: for)?)|(?:i|we) (?:would like|would love"
    r"|want|need) you to|(?:i|we) (?:would like|would love|want) to|you (?:can|could|may)(?: as well)?"
    r"|how about(?= an? | \S+ing )|(?:i am|we are) going to(?= need| want)|(?:i|we) will(?= need)"
    r"|need(?= an? )|(?:you|(?:do not forget|remember|be sure|make sure|time|need) to|make sure you"
    r"|(?:i|we|you) (?:need to|have to|should|had better|would better)|better|shall we"
    r"|(?:can|could|may) i)(?= (?:set|start|add|put|remind|tell|know|convert|cancel|pause|resume|remove"
    r"|cross|hear|check|work out|calculate|repeat|take|read|delete|say (?:it|that)(?= again)) )"
)
_BEFORE_A_QUESTION = (
    r"(?:(?:do|would) you (?:happen to )?know|(?:(?:have )?(?:you )?got |do you have )?any (?:idea|clue)"
    r"|know|(?:tell|show) (?:me|us)|let (?:me|us) know|remind (?:me|us)(?: again| of)?|check|see|find out"
    r"|(?:i (?:am|was) )?(?:wondering|curious|not sure|trying to (?:work out|figure out|remember))"
    r"|i (?:wonder|forgot|forget|have (?:forgotten|no idea|lost track of)|(?:do|can) not (?:know|remember)))"
    r"(?= (?:what|how|which|when|if|whether)\b)"
)
_WAYS_TO_ADDRESS = word_set("love dear darling dude man pal friend ta")
_OPENINGS = re.compile(rf"(?:(?:{_WAYS_TO_ASK}|{_BEFORE_A_QUESTION}|{_AT_EITHER_END}|{_INTERJECTIONS}) )+")
_ENDINGS = phrase(
    rf"(?:(?!(?<=from )now)(?:{_AT_EITHER_END}|(?:will|would|could|can) you|(?:starting|right|for|as of) now"
    r"|(?:right|straight) away|at (?:the|this) (?:moment|minute|point)|at present"
    r"|do you know|any idea|i wonder|though|after all|(?:that )?would be (?:great|good|nice"
    r"|lovely|helpful)|(?:that )?(?:should|will|would) do(?: it)?|or (?:so|what|thereabouts)"
    r"|(?:a (?:bit|little) )?(?:(?:more )?slowly|slower|louder)|this time)(?: |$))+$"
)


def trim(words: Sequence[Word]) -> list[Word]:
    """Without the fillers and courtesies, unless there is nothing else."""
    kept = substitute(words, _FILLERS, "")
    if opening := _OPENINGS.match(joined(kept)):
        kept = kept[len(opening[0].split()) :]
        if re.search("mind|how about|chance of", opening[0]):
            kept[0] = replace(kept[0], text=plain_verb(kept[0].text) or kept[0].text)
    kept = substitute(kept, _ENDINGS, "") or kept
    asks_anew = len(kept) > 3 and kept[0].text in ("what", "which", "how") and kept[-1].text == "again"
    return kept[: len(kept) - asks_anew] or list(words)


def is_padding(words: Sequence[Word]) -> bool:
    line = " ".join(
        word.text for word in substitute(words, _FILLERS, "") if word.text not in _WAYS_TO_ADDRESS
    )
    return not line or bool(_OPENINGS.fullmatch(f"{line} ") or _ENDINGS.fullmatch(line))
