"""Matches arithmetic. Within the words that ask for it, every word must be a number or an operator."""

import re
from collections.abc import Sequence
from fractions import Fraction

from s2s_pipelines.skills.matching import spoken
from s2s_pipelines.skills.matching.request import Request, request
from s2s_pipelines.skills.numbers import read_number, written
from s2s_pipelines.skills.words import Word, joined

_OPENING = re.compile(
    r"(?:(?:what|how|much|many|is|are|was|does|do|would|will|can|could|not|you|i|we|me|get|have|if|when|need"
    r"|want|like|know|tell|give|find|calculate|compute|solve|work|figure|out|help|with|to|for|start|left"
    r"|the (?:answer|result|value)(?: of)?|the(?= total [^o])|total(?! of)) )*"
)
_ENDING = re.compile(
    r"(?: (?:is|are|be|equals?|makes?|comes?|gives?|leaves?|works?|=|to|out|as|at|what|how|much|many|do|does"
    r"|i|you|me|get|have|that|it|left|together|altogether|in total|again|the answer|add up))*$"
)
_TELLS = re.compile(r"(i|we|you) (know|have|get|was|do|can|will|would|work)\b(?! not| to| like)|(is|was) ")
_MULTIPLE = re.compile(r"(?<=\S )(two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)e?s$")
# The first rules put each form of words in the order of its symbols. N is a number and F a fraction.
_TERM = r"(-?[NF]\d+)"
_REWRITES = [
    (re.compile(pattern), new)
    for pattern, new in [
        (r"(?:^|(?<=[a-z+*/(] ))(?<!\d )(?<!squared )(?<!cubed )(?:minus|negative|-) (?=N)", "-"),
        (r"(?<=\d) (?:dollars|pounds|euros|quid|bucks)\b", ""),
        (rf"^(?:take )?{_TERM} (?:and |then )+(?:i |you )?([a-z]+)(?: it| that)?( [a-z]+)? {_TERM}$",
         r"\1 \2\3 \4"),
        (rf"^{_TERM} more than {_TERM}$", r"\2 + \1"),
        (rf"^{_TERM} (?:less|fewer) than {_TERM}$", r"\2 - \1"),
        (rf"^(?:add(?: up| together)?|(?:the )?(?:sum|total) of|sum) ((?:{_TERM} (?:and |to )?)+{_TERM})$",
         lambda found: " + ".join(re.findall(_TERM, found[1]))),
        (rf"^(?:subtract|take away|take|deduct) {_TERM} (?:away from|from|off) {_TERM}$", r"\2 - \1"),
        (rf"^(?:multiply|times|(?:the )?product of) {_TERM} (?:by|and|with|times|x) {_TERM}$", r"\1 * \2"),
        (rf"^(?:divide|split|share) {_TERM} (?:by|between|among|into|in) {_TERM}(?: people)?$", r"\1 / \2"),
        (rf"^(?:split |divide )?{_TERM} (?:split |divided |shared )?{_TERM} ways$", r"\1 / \2"),
        (rf"^times (?:does|will|can) {_TERM} (?:go|fit) into {_TERM}$", r"\2 / \1"),
        (rf"^(?:double|twice) {_TERM}$|^{_TERM} doubled$", r"2 * \1\2"),
        (rf"^(?:the )?difference between {_TERM} and {_TERM}$", r"abs( \1 - \2 )"),
        (rf"^{_TERM} (?:percent|%) off {_TERM}$", r"\2 - \1 % of \2"),
        (rf"^{_TERM} (?:less|minus|-) {_TERM} (?:percent|%)$", r"\1 - \2 % of \1"),
        (rf"^{_TERM} (?:plus|\+) {_TERM} (?:percent|%)$", r"\1 + \2 % of \1"),
        (rf"to the {_TERM} (?:st|nd|rd|th)(?: power)?$", r"** \1"),
        (rf"^(?:the )?cube root (?:of )?{_TERM}$", r"cbrt(\1)"),
        (rf"^triple {_TERM}$", r"3 * \1"),
        (rf"^halve {_TERM}$|^{_TERM} halved$", r"\1\2 / 2"),
        (rf"^{_TERM} and {_TERM} (?:added|added up)$", r"\1 + \2"),
        (rf"^{_TERM} and {_TERM} multiplied$", r"\1 * \2"),
        (rf"^{_TERM} (?:subtracted|taken|taken away) from {_TERM}$", r"\2 - \1"),
        (rf"^(?:the )?square (?:of )?{_TERM}$", r"\1 squared"),
        (rf"^(?:a )?{_TERM} (?:percent|%) tip on {_TERM}$", r"\1 % of \2"),
        (rf"{_TERM} (?:percent|%) of {_TERM}", r"percent(\1,\2)"),
        (rf"(?:the )?(?:square root|√) (?:of )?{_TERM}", r"sqrt(\1)"),
        (rf"F(\d+) (?:of )?{_TERM}", r"P\1,\2)"),
        (r"\bsquared\b", "** 2"),
        (r"\bcubed\b", "** 3"),
        (r"(?:raised )?to the power(?: of)?|\^|\* \*", "**"),
        (r"\b(?:plus|added to|add)\b", "+"),
        (r"\b(?:minus|take away|takeaway|take off|subtract|less)\b", "-"),
        (r"\b(?:times by|times|time|multiplied (?:by|with)|multiply by|lots of|x)\b|×", "*"),
        (r"\b(?:divided (?:into|in)|divide by|(?:shared|split|divided) (?:between|among|by)|over)\b|÷", "/"),
    ]
]  # fmt: skip
_OPERAND = r"(?:(?:abs)?\( )*(?:-?[NF]\d+|(?:sqrt|cbrt)\(\S+\)|percent\(\S+\)|P\S+|[23])(?: \))*"
_EXPRESSION = re.compile(rf"{_OPERAND}(?: (?:\*\*|[-+*/]) {_OPERAND})*")
_NOT_A_SUM = re.compile(r"9 / 11|24 / 7|7 - (11|eleven)|(\d+) [-/] \2|\d{3,4} - \d{4}|\d+( - \d+){2,}")
_LIKE_A_SUM = re.compile(
    r"0 (\w+ )?(plus|minus|(%|percent) of) (\w+ )?0|0 times 0"
    r"|0 (\w+ ){0,2}(multiplied|divided) by|(multiplied|divided) by (\w+ )?0"
    r"|^(what|how much) is (twice|double|triple|half of) (\w+ )?0$"
)


def asks_for_one(text: str) -> bool:
    """Whether it holds a sum, even if `match` cannot read it."""
    return bool(_LIKE_A_SUM.search(spoken.with_numbers_as_zero(text)))


def match(words: Sequence[Word]) -> Request | None:
    line = joined(words)
    opening = _OPENING.match(line)
    rest = _ENDING.sub("", line[opening.end() if opening else 0 :], count=1)
    rest = _MULTIPLE.sub(r"times \1", rest)  # "seven eights"
    if _TELLS.match(line) and not re.search(r"(?<!know )\b(what|how)\b", line):
        return None
    if _NOT_A_SUM.fullmatch(rest) and not line.startswith(("calculate", "work out")):
        return None
    said = [word for word in rest.split() if word not in "$£€"]
    numbers, parts, at = list[Fraction](), list[str](), 0
    while at < len(said):
        if found := read_number(said, at):
            is_fraction = (
                0 < found[0] < 1 and not {"point"} & set(said[at : found[1]]) and "." not in said[at]
            )
            parts.append(f"{'F' if is_fraction else 'N'}{len(numbers)}")
            numbers.append(found[0])
        else:
            parts.append(said[at])
        at = found[1] if found else at + 1
    expression = " ".join(parts)
    if re.search(r"\b(what|how much)\b", line) and re.fullmatch(r"N0( and N\d+)+", expression):
        expression = expression.replace("and", "+")
    for pattern, new in _REWRITES:
        expression = pattern.sub(new, expression)  # type: ignore[call-overload]
    if not _EXPRESSION.fullmatch(expression) or re.fullmatch(_TERM, expression):
        return None

    def number(found: re.Match[str]) -> str:
        value = numbers[int(found[2])]
        if found[1] == "N":
            return written(value).replace(",", "")
        return f"fraction({value.numerator},{value.denominator}{')' * (found[1] == 'F')}"

    return request("calculate", expression=re.sub(r"([NFP])(\d+)", number, expression))
