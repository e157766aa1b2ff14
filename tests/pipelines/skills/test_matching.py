"""Which sentences set off which skill, and above all which set off none."""

import random
import shlex
from pathlib import Path

import pytest

from s2s_pipelines.skills.matching import english
from s2s_pipelines.skills.matching.request import Request, Situation
from s2s_pipelines.skills.store import Board, Timer
from s2s_pipelines.skills.timers import Timers

BOARD = Board(
    timers=[Timer(name="pasta", seconds=600, due=500), Timer(name="rice", seconds=900, due=800, paused_at=1)],
    lists={"shopping": ["milk", "eggs"], "todo": ["call the dentist"]},
)
SITUATION = Situation(Timers(BOARD, now=100))


def cases():
    groups = {}
    for line in Path(__file__).with_name("sentences.txt").read_text().splitlines():
        if line.startswith("= "):
            sentences = groups.setdefault(line[2:], [])
        elif line and not line.startswith("#"):
            sentences += line.split(" | ")
    return groups


def described(requests):
    if not requests or requests[0].confirm:
        return [{"ask" if requests else "nothing"}]
    return [
        {each.tool, *(f"{name}={shown(value)}" for name, value in each.arguments.items())}
        for each in requests
    ]


def shown(value):
    return f"[{','.join(value)}]" if isinstance(value, list) else value


def expected(heading):
    wanted = [set()]
    for part in shlex.split(heading):
        wanted.append(set()) if part == "+" else wanted[-1].add(part)
    return wanted


@pytest.mark.parametrize("heading", cases())
def test_sentences(heading):
    found = {sentence: described(english.match(sentence, SITUATION)) for sentence in cases()[heading]}
    assert {sentence: it for sentence, it in found.items() if it != expected(heading)} == {}


def test_items_are_not_split_between_the_named_list_and_the_last_one():
    after_a_task = Situation(SITUATION.timers, last=Request("add_to_list", {"list_name": "todo"}))
    found = english.match("Add tea and jam to my shopping list.", after_a_task)
    assert described(found) == expected("add_to_list list_name=shopping items=[tea,jam]")


def test_put_something_on_adds_to_the_last_list_only_with_a_word_that_points_at_it():
    after_adding = Situation(SITUATION.timers, last=Request("add_to_list", {"list_name": "shopping"}))
    assert english.match("Put the kettle on.", after_adding) == []
    found = english.match("Put jam on too.", after_adding)
    assert described(found) == expected("add_to_list list_name=shopping items=[jam]")


@pytest.mark.parametrize(
    ("text", "heading"),
    [
        ("Add more detail.", "nothing"),
        ("Add an example.", "nothing"),
        ("Add a bit more.", "nothing"),
        ("Add more drama.", "ask"),
        ("Add more milk.", "add_to_list list_name=shopping items=[milk]"),
        ("Add glue.", "add_to_list list_name=shopping items=[glue]"),
    ],
)
def test_a_bare_add_goes_on_the_last_list_only_if_it_may_be_an_item(text, heading):
    after_adding = Situation(SITUATION.timers, last=Request("add_to_list", {"list_name": "shopping"}))
    assert described(english.match(text, after_adding)) == expected(heading)


@pytest.mark.parametrize(
    ("item", "name"),
    [
        ("toilet paper", "shopping"),
        ("icing sugar", "shopping"),
        ("wash towels", "todo"),
        ("peel the potatoes", "todo"),
    ],
)
def test_the_list_is_the_last_one_used_unless_the_item_is_surely_shopping(item, name):
    after_a_task = Situation(SITUATION.timers, last=Request("add_to_list", {"list_name": "todo"}))
    [found] = english.match(f"Put {item} on the list.", after_a_task)
    assert found.arguments == {"items": [item], "list_name": name}


def test_a_timer_that_runs_is_left_to_run():
    running = Situation(Timers(Board(timers=BOARD.timers[:1]), now=100))
    assert english.match("Just let the timer run.", running) == []
    assert english.match("Just let the timer run.", SITUATION) == [Request("resume_timer")]


def test_stray_words_before_an_item_are_left_out_of_the_question():
    [found] = english.match("Mum asked for cereal. Add it to the grocery list.", SITUATION)
    assert found.confirm == "Shall I add cereal to your shopping list?"
    assert found.arguments["items"] == ["cereal"]


def test_no_echo_of_an_answer_sets_off_a_skill():
    lines = Path(__file__).with_name("conversations.txt").read_text().splitlines()
    answers = [line for line in lines if line and line[0] not in "#>~"]
    assert [answer for answer in answers if english.match(answer, SITUATION)] == []


def test_no_jumble_of_their_words_raises():
    rng = random.Random(0)
    sentences = [sentence.split() for group in cases().values() for sentence in group]
    odd = [
        "0",
        "1e9",
        "9" * 40,
        "0.0",
        "²",
        "٣",
        "-",
        "(",
        "{x}",
        "xduration",
        "and",
        "half",
        ",",
        "°",
        "24:00",
    ]
    for _ in range(150):
        words = [*rng.choice(sentences), *rng.choice([[], rng.choice(sentences)])]
        words[rng.randrange(len(words))] = rng.choice(odd)
        assert isinstance(english.match(" ".join(words), SITUATION), list)
