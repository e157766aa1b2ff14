"""The turn machine behind a wake phrase."""

import pytest

from s2s.call import turns
from tests.call.talk import Talk


def asleep(**rules):
    return Talk(wake_phrases=("jarvis",), apology="Sorry.", **rules)


@pytest.mark.parametrize("heard", [{"text": "Pass the salt."}, {"text": "", "failed": True}])
def test_asleep_it_shows_keeps_and_says_nothing(heard):
    talk = asleep().speak(2.5).pause().words(**heard).pause(3)
    assert talk.names == ["Transcribe", "Drop"]
    assert (talk.only(turns.Drop)[1].reason, talk.only(turns.Drop)[1].text) == ("asleep", "")


def test_it_wakes_takes_a_follow_up_and_sleeps_again():
    talk = asleep().speak().pause().words("The time?", has_wake_phrase=True).send("reply_ready").pause(20)
    talk.send("reply_over").pause(7.5).speak().pause().words("And the date?").send("reply_ready").pause()
    talk.send("reply_over").pause(8.1).speak().pause().words("Pass the salt.").pause(1)
    assert [c.text for _, c in talk.log if isinstance(c, turns.Commit)] == ["The time?", "And the date?"]


@pytest.mark.parametrize(("rules", "answers"), [({}, 3), ({"wake_turns": 0}, 0), ({"wake_turns": 5}, 5)])
def test_a_television_gets_only_a_few_answers_after_each_wake_phrase(rules, answers):
    talk = asleep(**rules)
    for _ in range(2):
        talk.log.clear()
        for heard in [{"text": "The time?", "has_wake_phrase": True}] + [{"text": "And now, sport."}] * 8:
            talk.speak().pause().words(**heard).send("reply_ready").pause(1).send("reply_over")
        assert talk.names.count("Commit") == 1 + answers
        assert talk.state.awake_until is None


def test_noises_do_not_keep_it_awake():
    talk = (
        asleep()
        .speak()
        .pause()
        .words("Hi.", has_wake_phrase=True)
        .send("reply_ready")
        .pause()
        .send("reply_over")
    )
    for _ in range(9):
        talk.speak(0.2).pause(0.8).words("")
    assert talk.state.awake_until is None


def test_the_phrase_alone_is_answered_unless_the_question_follows():
    talk = asleep().speak().pause().words("", has_wake_phrase=True).pause(0.3).speak().pause()
    talk.words("The time?", has_wake_phrase=True).send("reply_ready").pause(1)
    assert "Say" not in talk.names
    talk = asleep().speak().pause().words("", has_wake_phrase=True).pause(1)
    assert talk.only(turns.Say)[1].text == "Yes?"
    assert (
        "Commit" in talk.send("reply_over").speak().pause().words("Time?").send("reply_ready").pause().names
    )


def test_an_announcement_neither_wakes_it_nor_yields_to_the_television():
    talk = asleep().speak(1).send(turns.Say("News.")).speak(3).pause().words("And now, sport.")
    assert talk.names == ["Say", "release", "Transcribe", "Drop"]
    assert "interrupt" in talk.speak().pause().words("Stop.", has_wake_phrase=True).names
