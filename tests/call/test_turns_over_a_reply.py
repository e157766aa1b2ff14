"""The turn machine: speech during a reply."""

import pytest

from s2s.call import turns
from s2s.call.rules import Rules
from tests.call.talk import FRAME, Talk


def test_a_reply_pauses_at_the_first_frame_of_speech_and_resumes_if_no_more_comes():
    talk = Talk().replying().speak(FRAME)
    assert talk.names == ["pause"]
    assert talk.pause(FRAME).names == ["pause", "resume"]
    assert Talk(interrupt=False).replying().speak(FRAME).names == []


@pytest.mark.parametrize(("text", "ignore_reason"), [("", None), ("Mm-hm.", "backchannel")])
def test_a_noise_or_a_backchannel_pauses_the_reply_and_resumes_it(text, ignore_reason):
    talk = Talk().replying()
    onset = talk.now
    talk.speak(0.4).pause().words(text, ignore_reason=ignore_reason)
    assert talk.names == ["pause", "Transcribe", "Drop", "resume"]
    assert talk.only("pause")[0] - onset <= 0.1


def test_words_cancel_the_reply():
    talk = Talk().replying().speak(0.2).pause().words("Stop.")
    assert talk.names == ["pause", "Transcribe", "Announce", "interrupt", "Show", "Hold"]


def test_long_speech_cancels_the_reply_before_its_words_are_known():
    assert Talk().replying().speak(3).names == ["pause", "Announce", "interrupt"]


def test_a_short_unreadable_sound_does_not_stop_a_reply():
    talk = Talk().replying().speak(0.3).pause().words("", unreadable=True)
    assert talk.names == ["pause", "Transcribe", "Drop", "resume"]


def test_a_word_that_the_laugh_before_it_hides_is_heard_alone():
    talk = Talk().replying().speak().pause().words("").pause(0.8)
    onset = talk.now
    talk.speak(0.2).pause().words("").words("Stop.")
    joined, alone = [c.start for _, c in talk.log if isinstance(c, turns.Transcribe)][1:]
    assert joined < onset - 2 and alone == pytest.approx(onset - Rules.pre_roll)
    talk.only("interrupt")
    talk.speak().pause().words("Well, stop and think.").send("reply_ready").pause(0.5)
    assert talk.only(turns.Commit)[1].start == joined


def test_without_interruption_the_turn_is_answered_after_the_reply():
    talk = Talk(interrupt=False).replying().speak().pause().words("And then?").pause(1)
    assert talk.names == ["Transcribe", "Announce", "Show", "Commit"]
    assert talk.send("reply_over").names[-2:] == ["Hold", "release"]


def test_half_duplex_hears_nothing_during_a_reply_or_its_ring():
    talk = Talk(half_duplex=True).replying().speak(3).send("reply_over").speak(0.2).pause(1)
    assert talk.names == []
    assert talk.speak().names == ["Announce"]


@pytest.mark.parametrize(("delay", "length"), [(0.5, 3), (0.9, 3), (0.5, 0.4)])
def test_half_duplex_does_not_answer_a_late_echo_of_its_last_word(delay, length):
    talk = Talk(half_duplex=True).replying().send("reply_sounding")
    if length > delay:
        talk.pause(delay).speak(length - delay).send("reply_over").speak(delay)
    else:
        talk.pause(length).send("reply_over").pause(delay - length).speak(length)
    assert talk.pause(0.3).names == []
    assert talk.speak().names == ["Announce"]


def test_half_duplex_with_no_echo_hears_a_quick_answer():
    talk = Talk(half_duplex=True).replying().send("reply_sounding").pause(2).speak(0.3).pause(1)
    assert talk.send("reply_over").pause(0.3).speak(0.2).names == ["Announce"]
