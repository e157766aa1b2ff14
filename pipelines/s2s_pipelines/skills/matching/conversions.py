"""Matches a conversion: an amount with its unit, and one more unit, in any order.

Every other word must be known, except for the name of an ingredient.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from s2s_pipelines.skills.matching import spoken
from s2s_pipelines.skills.matching.request import Request, request
from s2s_pipelines.skills.numbers import plain, read_amount, word_at
from s2s_pipelines.skills.units import UNITS
from s2s_pipelines.skills.words import Word, joined, phrase, texts, word_set

_UNIT = phrase("|".join(map(re.escape, sorted([*UNITS, "degrees", "°"], key=len, reverse=True))))
_KNOWN = word_set(
    "what how many much is are was there does do would will should be that it this in into to as per for of "
    "from a an the my our i we you me us make makes up equal equals equivalent same go goes fit get take "
    "need needs want wants have has got hold holds weigh weighs weight come comes out work works convert "
    "converted conversion change turn switch calculate figure tell give know about around like so but and "
    "only if recipe says calls asks oven scales uses shows temperature hot far long heavy tall big can "
    "could again"
)
_ASKS = re.compile(
    r"\b(what|how|convert|conversion|change|turn|switch|calculate|work out|need|give me|tell me)\b"
)
_OF_AN_EARLIER_AMOUNT = re.compile(
    rf"\b(is|was|would|convert) (that|this)( be)? (in|into|to) (degrees )?({_UNIT.pattern})( please)?$"
    rf"|\bhow many ({_UNIT.pattern}) (is|was) (that|this)$"
)
_BEFORE_THE_TARGET = {"in", "into", "to", "as", "many", "much", "the", "uses", "shows", "does", "has"}
_NUTRIENT = re.compile(r"protein|fat|carb|fib(er|re)|caffeine|sodium|alcohol|calcium|iron|vitamin")
_MAX_INGREDIENT_WORDS = 3


def match(words: Sequence[Word]) -> Request | None:
    line = re.sub(r"^(?:how much|what) (does .+ of .+ weigh)$", r"how many grams \1", joined(words))
    line = re.sub(rf"\b(?:an?|one|1) ({_UNIT.pattern}) and a half", r"1.5 \1", line)
    if len(names := _UNIT.findall(line)) != 2:
        return None
    said = _UNIT.sub("xunit", line).replace("us xunit", "xunit").split()
    places = [at for at, word in enumerate(said) if word == "xunit"]
    amounts = [_amount_before(said, at) for at in places]
    if all(amounts):
        return None
    if not any(amounts):  # "how many ounces per pound"
        if word_at(said, places[0] - 1) != "many" or word_at(said, places[1] - 1) not in ("per", "the"):
            return None
        amounts[1] = Fraction(1), places[1]
    given = 0 if amounts[0] else 1
    amount, start = amounts[given] or (Fraction(1), 0)
    unit, to_unit, target = names[given], names[1 - given], places[1 - given]
    is_bare = target == 0 or (start == 0 and target == len(said) - 1)  # "two cups in ml"
    is_linked = target == 0 or said[target - 1] in _BEFORE_THE_TARGET
    if to_unit not in UNITS or not is_linked or not (is_bare or _ASKS.search(line)):
        return None
    if unit not in UNITS:  # "350 degrees in Celsius" leaves only one scale to mean
        unit = "fahrenheit" if "Celsius" in UNITS[to_unit].singular else "celsius"
    kinds = {UNITS[unit].kind, UNITS[to_unit].kind}
    if (len(kinds) > 1 and kinds != {"volume", "weight"}) or UNITS[unit] is UNITS[to_unit]:
        return None
    ingredient = _ingredient([*said[:start], *said[places[given] :]])
    if ingredient is None or (ingredient and kinds - {"volume", "weight"}):
        return None
    return request("convert", amount=plain(amount), unit=unit, to_unit=to_unit, ingredient=ingredient)


def amount_in(words: Sequence[Word]) -> Sequence[Word]:
    """The words of an amount and its unit, if there is just one. Else empty."""
    line, runs = joined(words), []
    for unit in _UNIT.finditer(line):
        at = line.count(" ", 0, unit.start())
        if amount := _amount_before(texts(words), at):
            runs.append(words[amount[1] : at + len(unit[0].split())])
    return runs[0] if len(runs) == 1 else []


def asks_for_one(text: str) -> bool:
    """Whether it wants a number converted, even if `match` cannot read it."""
    line = spoken.with_numbers_as_zero(text)
    if _OF_AN_EARLIER_AMOUNT.search(line):
        return True
    units = {UNITS[name] for name in _UNIT.findall(line) if name in UNITS}
    has_two_alike = len({unit.kind for unit in units}) < len(units)
    has_a_target = re.search(rf"\b(in|into|to|many) ({_UNIT.pattern})", line)
    is_asked = "convert" in line.split() or (has_two_alike and has_a_target and _ASKS.search(line))
    return bool(is_asked and re.search(rf"0 ({_UNIT.pattern})", line) and not _NUTRIENT.search(line))


def _amount_before(said: Sequence[str], unit: int) -> tuple[Fraction, int] | None:
    """And the index of its first word."""
    for start in range(unit):
        negative = said[start] in ("minus", "negative", "-")
        if (found := read_amount(said, start + negative)) and found[1] == unit:
            return -found[0] if negative else found[0], start
    return None


def _ingredient(said: Sequence[str]) -> str | None:
    """The words that are not known, if they follow a unit. Empty if there are none."""
    unknown = [at for at, word in enumerate(said) if word not in _KNOWN and word != "xunit"]
    if not unknown:
        return ""
    name = " ".join(said[unknown[0] : unknown[-1] + 1])
    # Two of them, as in "how many grams of sugar in a cup of milk", ask what is in it.
    is_one = len(name.split()) == len(unknown) <= _MAX_INGREDIENT_WORDS and re.fullmatch("[a-z ]+", name)
    follows_a_unit = " ".join(said[: unknown[0]]).endswith(("xunit", "xunit of"))
    return name if is_one and follows_a_unit and not _NUTRIENT.search(name) else None
