"""A remark beside a request, as in "The pasta is in. Set a timer for ten minutes."

Most only give a reason. Some say what the request's "it" stands for, and some change its meaning.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from babel import Locale
from babel.core import get_global

from s2s_pipelines.skills import lists
from s2s_pipelines.skills.matching import conversions, household, padding, slots, tidy
from s2s_pipelines.skills.matching.request import NEVER_MIND, READS, REPEAT, Request
from s2s_pipelines.skills.numbers import word_at
from s2s_pipelines.skills.store import Board
from s2s_pipelines.skills.words import Word, joined, key_words, texts, word_set

REASONS = word_set("so because since while as cos cause otherwise")

_STATEMENT = re.compile(
    r"(i|we|he|she|(the|my|our) \S+|it|that|this|there|they|so|because|since|while|as|cos|cause|otherwise"
    r"|got|been|no (need|rush|idea)|to be|you are|can not|(some|no|every)(one|body|thing)|lost|back|off to"
    r"|about to|time for|or (have|am|is|did|i|we|it|else))( \S+)+"
    r"|(?!(what|who|when|where|how|why|which|is|are|do)\b)"
    r"((\S+ ){1,2}(is|are|has|needs?) .+|\w+'s .+|\w+ing( \S+)+)"
    r"|(all )?done|no|(keep|leave|not) the \S+( one| timer)?( running| going| alone| on)?"
)
_QUOTES_OR_SUPPOSES = re.compile(
    r"\b(if|unless|whenever|instead of|mean|means|meant(?! to)|word|words|phrase|sentence|called(?! the)"
    r"|translate|joke|joking|kidding|pretend|imagine|wonder|used to|changed my mind|say|ask|asks"
    r"|(says|said|asked|tell|told|wrote|(?<!it )goes|shouted|yelled)( to| (?!xduration)\S+)?$)\b"
)
_ANOTHER_TIME = re.compile(
    r"\b(when|once|until|after|later|from now|as soon as|half ?way|tomorrow|yesterday|every|xtimeofday)\b"
    r"|^(in|on|at|next|before(?! i | we ))\b(?! it goes)"
)
# Then the "it" of "What time is it?" may be that place or that event.
_PLACE_OR_EVENT = re.compile(
    r"\b(in|to) [A-Z]|(?i:^(over )?in\b|\b(lives? in|tomorrow|tonight|(on|next|this) \w+day|next week"
    r"|birthday|easter|christmas)\b)"
)
_OPEN_QUESTION = re.compile(r"(what(?! a )|who|where|when|how|why|which)\b")
_YES_OR_NO = re.compile(r"(am|is|are|was|were|have|has|did|do(?! not)|does|will|should|shall|can) ")
_COMMANDS = {
    *household.CHORES,
    *word_set("turn switch play dim tell give show add preheat heat boil stir stop pause wait keep leave"),
}
_FORBIDS = re.compile(r"(do not|never)\b(?! (worry|mind))")
_NEGATES = re.compile(r"\b(not(?! (forget|want to forget))|no|never)\b")
_TAKES_BACK = re.compile(
    r"^(no|not|never)\b|\b(no need|not$|(?<!is )not (need|want(?! to \w)|think|bother|sure|yet|now)"
    r"|not needed|myself)"
)
_SECOND_THOUGHTS = word_set("wait on nah oops whoops thought thoughts")
_GIVES_UP = (NEVER_MIND, "cancel_timer", "remove_from_list")
_PRONOUNS = word_set("it them that those this some one")
_AFTER_A_PRONOUN = word_set("on onto to in off from of out down up for again back briefly as")
_AROUND_A_NEED = word_set(
    "i we you there it is are am have has been do does not no got get buy pick need needs want could would "
    "will use used with up ran run running getting out of low on short almost nearly all completely the "
    "last finished gone empty left more some any to going again now still also looks seems like noticed "
    "that must should ate drank down our"
)
_NEEDS = re.compile(
    r"\b((?<!not )(?<!no )needs?|out|low|short|no(?! need)|not (have|got)|any|last|do with|use|used|finished"
    r"|gone|empty|buy|get|pick)\b"
)
_TAKES = re.compile(r"(?:the|my|our|these|this) (\S+(?: \S+)?) (?:will )?(?:needs?|takes?|has|have|wants?) ")


def is_harmless(remark: Sequence[Word], asked: Sequence[Word], found: Request, text: str) -> bool:
    """Whether the request that was found in `asked` means the same without it."""
    comes_first = remark[0].start < asked[0].start
    if padding.is_padding(remark):
        return comes_first or remark[-1].text not in _SECOND_THOUGHTS
    line = _line(remark)
    is_statement = _STATEMENT.fullmatch(line) or re.match(r"(i|we) (want|need) to ", joined(remark))
    if not (is_statement or _is_an_aside(line, asked, found, comes_first=comes_first)):
        return False
    if found.tool == REPEAT:
        is_only_surprise = padding.trim(asked)[-1].text in ("what", "huh", "eh")  # "Huh, that's far."
        if is_only_surprise and not re.search(r"\b(hear|catch|missed|listening|loud|noisy)\b", line):
            return False
        return not _QUOTES_OR_SUPPOSES.search(re.sub(r"(what|that) you said", "", line))
    if _QUOTES_OR_SUPPOSES.search(line) and found.tool != NEVER_MIND:
        return False
    if found.tool in ("get_time", "get_date") and "it" in texts(asked):
        return not _PLACE_OR_EVENT.search(slots.original(text, remark)) and line not in places()
    if found.tool in READS or (remark[0].text in REASONS and not line.startswith("as soon")):
        return True
    if _ANOTHER_TIME.search(line) and not found.tool.endswith(("_list", NEVER_MIND)):
        return False
    if comes_first:
        return not shares_its_subject(remark, asked)
    # After a request, a "not" may take it back, and a second timer may be the one that was meant.
    gives_up = found.tool in _GIVES_UP and not re.match(r"no$|.*\b(still|that$|to$|not$)", line)
    if spared := re.match(r"(keep|leave|not) (.+)", line):  # "cancel the rice timer, but keep the pasta"
        name = key_words(found.arguments.get("name", "all"))
        return name != {"all"} and not name & key_words(spared[2])
    return not re.search(r"\btimer\b", line) and (gives_up or not _TAKES_BACK.search(line))


def shares_its_subject(remark: Sequence[Word], asked: Sequence[Word]) -> bool:
    """As in "Someone has gone and put jam on the list", which asks nothing."""
    goes_on = "and" in (asked[0].text, remark[-1].text) and not remark[-1].pause
    has_its_own = {"you", "please"} & set(texts(asked))
    return goes_on and not has_its_own and bool(_STATEMENT.fullmatch(_line(remark)))


@cache
def places() -> set[str]:
    """Countries, and the cities that time zones are named after."""
    cities = [zone.rpartition("/")[2].replace("_", " ") for zone in get_global("zone_territories")]
    return {name.lower() for name in (*cities, *Locale("en").territories.values())}


def _is_an_aside(line: str, asked: Sequence[Word], found: Request, *, comes_first: bool) -> bool:
    """Such as "good grief" or "am I late", but not a request of its own, which would go unanswered."""
    if _OPEN_QUESTION.match(line) or _FORBIDS.match(line):
        return False
    if _YES_OR_NO.match(line):
        return found.tool in READS and asked[0].text != "and"
    verb, *rest = line.split()
    is_command = verb in _COMMANDS and rest and rest[0] != "of"
    is_a_step = asked[0].text in ("and", "then")
    may_be_an_answer = (
        found.tool == NEVER_MIND and len(padding.trim(asked)) == 1
    )  # "Better than tea? Nothing."
    return comes_first and not (is_command or is_a_step or may_be_an_answer)


def completed(found: Request, remark: Sequence[Word], text: str, board: Board) -> Request | None:
    """With the timer's name or length, if only the remark gives it."""
    marked = tidy.mark_times(padding.trim(remark))
    line = joined(marked)
    if _QUOTES_OR_SUPPOSES.search(line) or _NEGATES.search(line) or not _STATEMENT.fullmatch(line):
        return None
    if found.tool == "start_timer" and "seconds" not in found.arguments:
        lengths = [word.value for word in marked if word.text == tidy.DURATION]
        if len(lengths) != 1 or not re.search(r"\b(needs?|takes?|says|for) (\S+ )?xduration", line):
            return None
        subject = _TAKES.match(line)
        name = subject and slots.timer_name(text, marked[1 : 1 + len(subject[1].split())])
        return replace(
            found, arguments={**({"name": name} if name else {}), **found.arguments, "seconds": lengths[0]}
        )
    is_unnamed = found.tool in ("cancel_timer", "pause_timer", "resume_timer") and not found.arguments
    if is_unnamed and (name_words := _timer_named(marked, board)) and not _ANOTHER_TIME.search(line):
        return replace(found, arguments={"name": slots.original(text, name_words)})
    return None


def without_pronoun(
    words: Sequence[Word], remark: Sequence[Word], board: Board
) -> Iterator[tuple[str, list[Word]]]:
    """The request with each thing that its "it" may stand for, after the end of a suitable tool's name."""
    said, remark = texts(words), padding.trim(remark)
    places = [
        at for at, word in enumerate(said)
        if at and word in _PRONOUNS and (at + 1 == len(said) or said[at + 1] in _AFTER_A_PRONOUN)
    ]  # fmt: skip
    if (
        not places
        or any(word.pause for word in words[: places[0]])
        or _QUOTES_OR_SUPPOSES.search(_line(remark))
        or re.match(r"(do not|never|if)\b", _line(remark))
    ):
        return

    def meaning(thing: Sequence[Word]) -> list[Word]:
        return [*words[: places[0]], *thing[:-1], replace(thing[-1], pause=False), *words[places[0] + 1 :]]

    name = _timer_named(remark, board)
    if board.timers and (name or "timer" in texts(remark)):
        here = words[places[0]]
        timer = meaning([replace(here, text="the"), *name, replace(here, text="timer")])
        yield from (("_timer", timer), ("_timers", timer))
    if (topic := re.search(r"\bthe (time|date|day)$", joined(remark))) and joined(words) == "what is it":
        yield "", [*words[:2], *remark[-len(topic[0].split()) :]]
    if amount := conversions.amount_in(tidy.mend(remark)):
        yield "convert", meaning(amount)
    on_a_list = [at for at, word in enumerate(remark) if lists.find(board, word.text, None)]
    if on_a_list and word_at(texts(remark), on_a_list[-1] + 1) not in ("on", "in"):  # "milk on my shirt"
        yield "remove_from_list", meaning(remark[on_a_list[0] : on_a_list[-1] + 1])
    wanted, around = slots.unknown_run(remark, _AROUND_A_NEED)
    if 0 < len(wanted) <= 6 and (_NEEDS.search(around) or (not around and len(wanted) <= 3)):
        wanted = [replace(word, text="and") if word.text in ("or", "nor") else word for word in wanted]
        yield "add_to_list", meaning(wanted)


def _line(remark: Sequence[Word]) -> str:
    answers = len(remark) > 1 and remark[0].text == "no" and remark[0].pause  # "no, it's okay"
    return joined(tidy.mark_times(padding.trim(remark[answers:])))


def _timer_named(words: Sequence[Word], board: Board) -> list[Word]:
    """The words that name a timer, if they name just one."""
    said = key_words(joined(words))
    names = [key for timer in board.timers if (key := key_words(timer.name)) and key <= said]
    return [word for word in words if key_words(word.text) & names[0]] if len(names) == 1 else []
