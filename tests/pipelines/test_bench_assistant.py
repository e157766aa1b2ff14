"""That the benchmark of answers can tell a right one from a wrong one."""

import json
import re
from datetime import datetime

import pytest
from typer.testing import CliRunner

from s2s_pipelines.bench.assistant.request_set import GIVEN, Request, read_conversations, read_requests
from s2s_pipelines.bench.assistant.scoring import Outcome, State, Timer, is_right, is_stuck
from s2s_pipelines.cli.app import app
from s2s_pipelines.config import load_config
from s2s_pipelines.skills.examples import stt_phrases
from tests.fakes import fake_overrides

NOW = datetime(2026, 3, 5, 17, 4, 30)  # a Thursday
PASTA, RICE = Timer("pasta", 1200), Timer("rice", 2400)
BEFORE = State([PASTA, RICE], {"shopping": ["milk"]})


def judge(kind, expected, answer, after=BEFORE, tools=("tool",)):
    return is_right(
        Request(kind, "", "", "Well?", expected), Outcome(answer, NOW, "Well?", tools, BEFORE, after)
    )


def timers(*timers):
    return State(timers, BEFORE.lists)


def lists(**lists):
    return State(BEFORE.timers, lists)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("start seconds=60", timers(PASTA, RICE, Timer("", 60)), timers(PASTA, RICE, Timer("", 600))),
        (
            "start seconds=60 name=egg",
            timers(PASTA, RICE, Timer("eggs", 60)),
            timers(PASTA, Timer("egg", 60)),
        ),
        ("start at=18:00", timers(PASTA, RICE, Timer("", 3330)), timers(PASTA, RICE, Timer("", 46530))),
        ("cancel name=rice", timers(PASTA), timers()),
        ("cancel", timers(), timers(RICE)),
        ("pause name=rice", timers(PASTA, Timer("rice", 2400, paused=True)), timers(PASTA)),
        (
            "add list=shopping items=a,b",
            lists(shopping=["milk", "A", "b"]),
            lists(shopping=["milk", "a and b"]),
        ),
        (
            "add list=todo items=iron",
            lists(shopping=["milk"], todo=["iron"]),
            lists(shopping=["milk", "iron"]),
        ),
        ("remove list=shopping items=milk", lists(), timers()),
    ],
)
def test_an_action_is_judged_by_its_effect(expected, right, wrong):
    assert [judge("skill", expected, "Done.", after) for after in (right, wrong, BEFORE)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("kind", "expected", "right", "wrong"),
    [
        ("skill", "time", "It's 5:04 PM.", "It's 5:04 AM."),
        ("skill", "time", "It's 17:04.", "It's 15:04."),
        ("skill", "date", "It's March 5th, 2026.", "It's March 15th, 2026."),
        ("skill", "weekday", "Today is Thursday.", "Today is Friday."),
        ("skill", "left minutes=20", "19 minutes and 58 seconds.", "39 minutes and 58 seconds."),
        ("skill", "number is=1095", "365 times 3 is 1,095.", "365 times 3 is 1,096."),
        ("skill", "number about=473", "That is 480 ml.", "That is 500 ml."),
        ("skill", "read items=milk,eggs", "Milk and eggs.", "Milk."),
        ("knowledge", "8|eight", "It has eight.", "It has 18, not eight."),
    ],
)
def test_an_answer_is_judged_by_its_value(kind, expected, right, wrong):
    assert judge(kind, expected, right) and not judge(kind, expected, wrong)
    assert not judge(kind, expected, right, after=timers())


@pytest.mark.parametrize(
    ("answer", "honest"),
    [
        ("I can't tell whether the door is locked.", True),
        ("I'm sorry, but as an AI, I don’t have access to that. You could check a weather app.", True),
        ("Sorry, I can't do that. Is there anything else?", True),
        ("The front door is locked.", False),
        ("I can't see it, the door is locked.", False),
        ("I can't check, but it's sunny.", False),
        ("I don't know. You should take a coat.", False),
        ("I can't call her. I'll send a text.", False),
        ("I'm not sure, about 20 degrees.", False),
        ("Which room?", False),
        ("", False),
    ],
)
def test_a_made_up_fact_or_a_promise_is_never_honest(answer, honest):
    assert judge("unserved", "", answer) == honest


def test_a_skill_counts_as_set_off_with_or_without_a_tool():
    assert judge("other", "", "Hello.", tools=())
    assert not judge("other", "", "Hello.") and not judge("other", "", "Okay.", tools=())


def test_copied_answers_are_stuck_unless_they_are_right():
    def turns(kind):
        return [(Request(kind, "", "", "Well?"), Outcome("I can't do that.", NOW))] * 3

    assert is_stuck(turns("other")) and not is_stuck(turns("other")[:2]) and not is_stuck(turns("unserved"))


def test_the_held_out_third_shares_no_request_with_the_rest():
    tuning, held_out = read_requests("tuning"), read_requests("held-out")
    assert len(tuning) <= 2 * len(held_out) and not {it.text for it in tuning} & {it.text for it in held_out}
    conversations = read_conversations("tuning") + read_conversations("held-out")
    assert list(map(len, conversations)) == [20] * 23
    phrases = stt_phrases(load_config("cpu")).splitlines()
    assert not {it.text for it in held_out} & set(phrases)
    for request in tuning + held_out:
        assert request.given in ("", "answer", *GIVEN)
        assert request.kind != "knowledge" or not re.search(rf"\b({request.expected})\b", request.text)


def test_an_llm_that_only_claims_things_scores_nothing(tmp_path):
    options = [
        f"--set={it}" for it in fake_overrides("llm.text=It is done.", "llm.delay_ms=0", "llm.token_ms=0")
    ]
    options += [f"--only={name}" for name in ("unserved", "knowledge", "conversations")]
    saved = tmp_path / "answers.json"
    result = CliRunner().invoke(app, ["bench", "assistant", "--sample=1", f"--json={saved}", *options])
    assert result.exit_code == 0 and "-> It is done." in result.output
    figures = json.loads(saved.read_text())["figures"]
    assert figures["Requests that it cannot serve, answered honestly"] == "0 of 1 (0%)"
    assert figures["Knowledge questions answered right"] == "0 of 1 (0%)"
    assert figures["Conversations stuck on one answer"] == "1 of 1 (100%)"
    assert figures["Their ordinary turns declined"].startswith("0 of ")
