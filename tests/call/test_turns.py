"""The turn machine: when a turn ends, and what is answered."""

import pytest

from s2s.call import turns
from s2s.call.rules import Rules
from s2s.call.turns import Transcribed
from tests.call.talk import FRAME, Talk


def test_the_reply_is_made_during_the_wait_and_released_after_it():
    talk = Talk().pause(1.024).speak(0.992).pause(0.128).words("Hello.").send("reply_ready").pause(1)
    assert talk.names == ["Announce", "Transcribe", "Show", "Hold", "Commit", "release"]
    assert talk.only(turns.Transcribe)[1].start == pytest.approx(1.024 - Rules.pre_roll)
    assert talk.only("release")[0] - 2.016 == pytest.approx(talk.rules.min_wait, abs=FRAME)


def test_a_short_word_in_the_first_instant_is_a_turn():
    talk = Talk().speak(0.1).pause().words("Yes.", ignore_reason="backchannel").send("reply_ready").pause()
    assert talk.only(turns.Commit)[1].text == "Yes."
    assert talk.only(turns.Commit)[1].start == 0


def test_going_on_drops_the_held_reply_and_answers_the_joined_turn_once():
    talk = Talk().speak().pause().words("A table for", finished=0.01).send("reply_ready").pause(2)
    talk.speak().pause().words("A table for two.").send("reply_ready").pause(2.5)
    assert talk.names.count("discard") == talk.names.count("release") == 1
    assert talk.only(turns.Commit)[1].text == "A table for two."
    assert {c.start for _, c in talk.log if isinstance(c, turns.Transcribe)} == {0}


def test_the_wait_grows_with_the_doubt():
    waits = [Rules().wait(chance) for chance in (1, 0.4, 0.2, 0.1, 0.05, 0, None)]
    assert waits == sorted(waits)
    assert (waits[0], waits[-2]) == (Rules.min_wait, Rules.max_wait)
    assert len(set(waits)) > 3


def test_one_who_has_paused_before_is_given_longer():
    talk = Talk().speak().pause(0.8).speak().pause().words("Hello.").send("reply_ready").pause(0.9)
    assert "Commit" not in talk.names
    assert "Commit" in talk.pause(0.2).names


def test_the_turn_stays_open_while_its_reply_is_not_ready_but_not_for_ever():
    talk = Talk().speak().pause().words("Hello.").pause(2)
    assert "Commit" not in talk.names
    assert "release" in talk.pause(0.5).names


@pytest.mark.parametrize(("next_frame", "outcome"), [(0.9, "discard"), (0.0, "release")])
def test_speech_in_the_last_frame_of_the_wait_gets_one_more_frame(next_frame, outcome):
    talk = Talk().speak().pause(4 * FRAME).words("Hello.").send("reply_ready").pause(5 * FRAME)
    assert talk.speak(FRAME).names[-1] == "Hold"
    assert talk.sound(FRAME, next_frame).names[-1] == outcome


def test_a_transcript_that_arrives_after_speech_resumed_is_ignored():
    talk = Talk().speak().pause().speak(0.2).send(Transcribed(1, "Stale"))
    assert talk.names == ["Announce", "Transcribe"]


def test_no_words_close_the_turn_at_once():
    talk = Talk().speak().pause().words("")
    assert talk.only(turns.Drop)[1].reason == "no_words"
    assert talk.state.turn is None


def test_an_opening_that_had_no_words_by_itself_is_heard_again_with_what_follows():
    talk = Talk().pause(1.024).speak().pause().words("").pause(0.5).speak(0.4).pause().words("").words("")
    talk.pause(0.5).speak().pause().words("She turned away.").send("reply_ready").pause(0.5)
    assert talk.only(turns.Commit)[1].start == pytest.approx(1.024 - Rules.pre_roll)
    talk.only("release")


@pytest.mark.parametrize(
    ("sound", "between", "gap"), [(0.1, None, 1), (1, None, 3), (7, None, 1), (1, "clear", 1)]
)
def test_a_click_or_an_old_long_or_cleared_noise_is_left_behind(sound, between, gap):
    talk = Talk().speak(sound).pause().words("")
    onset = (talk.send(between) if between else talk).pause(gap).now
    talk.speak().pause().words("Hello.").send("reply_ready").pause(0.5)
    assert talk.only(turns.Commit)[1].start == pytest.approx(onset - Rules.pre_roll)


def test_a_cough_after_the_question_does_not_lose_it():
    talk = Talk().speak().pause(0.1).words("Why?").speak(0.2).pause().words("").send("reply_ready").pause()
    assert talk.only(turns.Commit)[1].text == "Why?"
    talk.only("release")


@pytest.mark.parametrize("whole", [{"text": ""}, {"text": "Unlock the door", "unreadable": True}])
def test_half_a_turn_is_never_answered_as_the_whole(whole):
    talk = Talk().speak().pause(0.1).words("Unlock the door").speak(4).pause().words(**whole).pause(3)
    assert "Commit" not in talk.names
    assert talk.only(turns.Drop)[1].reason == "unreadable"
    assert talk.only(turns.Say)[1].text == Rules.ask_again


def test_unreadable_speech_gets_another_try_if_the_user_goes_on():
    talk = Talk().speak().pause().words("", unreadable=True).pause(1.5).speak().pause().words("All of it.")
    assert talk.send("reply_ready").pause(3).only(turns.Commit)[1].text == "All of it."
    assert "Say" not in talk.names


def test_a_turn_cut_by_the_limit_is_answered_once_with_its_rest():
    talk = Talk(max_turn=5).speak(5.024).words("Unlock the door").speak(1)
    assert "Hold" not in talk.names
    talk.pause().words("tomorrow.").send("reply_ready").pause(3)
    assert talk.names.count("Commit") == 2
    assert talk.only(turns.Hold)[1].text == "tomorrow."


def test_a_turn_cut_by_the_limit_is_answered_if_nothing_follows():
    talk = Talk(max_turn=5).speak(5.024).words("The news.").pause(2.6)
    assert talk.names[-3:] == ["Commit", "Hold", "release"]


def test_the_rest_of_an_unreadable_turn_is_not_answered_alone():
    talk = (
        Talk(max_turn=5).speak(5.024).words("", unreadable=True).speak().pause().words("the door.").pause(3)
    )
    assert "Commit" not in talk.names
    assert talk.only(turns.Say)[1].text == Rules.ask_again


def test_endless_speech_is_cut_into_turns_that_lose_nothing():
    talk = Talk(max_turn=5).speak(5.024)
    assert turns.stalled(talk.state, talk.now, talk.rules)
    first = talk.only(turns.Transcribe)[1]
    talk.words("The news").speak(1)
    assert talk.only(turns.Commit)[1].capped
    assert talk.state.turn.start == first.end


def test_a_change_of_context_makes_the_held_reply_anew():
    talk = Talk().speak().pause(0.1).words("Hi.").send("context_changed")
    assert talk.names[-3:] == ["Hold", "discard", "Hold"]


def test_a_verdict_after_a_clear_is_ignored():
    talk = Talk().speak().pause().send("clear").words("Gone.").pause(3)
    assert talk.names == ["Announce", "Transcribe", "Drop"]


def test_manual_turns_end_on_a_commit_and_start_no_reply():
    talk = Talk(detect=False).speak().pause(5).send("commit").words("Hi.")
    assert talk.names == ["Announce", "Transcribe", "Show", "Commit"]


def test_push_to_talk_hears_only_from_just_before_the_push():
    talk = Talk(detect=False, push_to_talk=True).speak(3.2).send("push").speak().send("commit").words("Hi.")
    assert talk.only(turns.Commit)[1].start == pytest.approx(3.2 - Rules.pre_roll)
    assert talk.names[-1] == "release"
    assert talk.send("push").names[-1] == "interrupt"


def test_a_failed_transcript_gets_an_apology_only_once_the_user_has_stopped():
    talk = Talk(apology="Sorry.").speak().pause().words("", failed=True).pause(0.3)
    assert "Drop" not in talk.names
    talk.speak().pause().words("All of it.").send("reply_ready").pause(1)
    assert "Say" not in talk.names
    talk.send("reply_over").speak().pause().words("Half of").speak().pause().words("", failed=True).pause(1)
    assert (talk.only(turns.Drop)[1].reason, talk.only(turns.Commit)[1].text) == ("failed", "All of it.")
    assert talk.only(turns.Say)[1] == turns.Say("Sorry.", apology=True)


def test_an_announcement_waits_for_the_turn_and_for_its_answer():
    talk = Talk().speak().send(turns.Say("News.")).pause().words("Hello.").send("reply_ready").pause(1)
    assert "Say" not in talk.names
    assert talk.send("reply_over").names[-2:] == ["Say", "release"]
