"""What a call makes of words over its reply, and of quiet speech."""

import numpy as np
import pytest

from s2s import Audio, Handler, Speech, Transcript, events
from s2s.audio.level import Leveller, levelled
from s2s.call.rules import Rules
from tests.fakes import quiet, tone
from tests.waiting import wait_until

MENU = "Say billing, or bookings, and I will put you through to them."
QUESTION = "Shall I book the table by the window for six this evening?"


class ScriptedSTT(Handler):
    def __init__(self, transcript):
        self.transcripts = [Transcript("Hello there."), transcript]

    def process(self, items, job):
        yield self.transcripts.pop(0)


def speak_over(caller, answer, transcript, **rules):
    user = caller(answer=answer, stt=ScriptedSTT(transcript), rules=Rules(**rules))
    user.answered()
    user.say("two.", then=1)
    return user


@pytest.mark.parametrize("heard", [Transcript("Billing."), Transcript("Stop.", doubtful=True)])
def test_a_word_of_the_reply_or_an_order_is_a_turn(caller, heard):
    user = speak_over(caller, MENU, heard)
    assert user.wait(events.ReplyEnded).outcome == "interrupted"
    user.call.hear(quiet(3))
    assert user.wait(events.TurnCommitted, 2).text == heard.text


@pytest.mark.parametrize(
    ("heard", "rules", "reason"),
    [
        (Transcript("Say billing, or"), {}, "echo"),
        (Transcript("Billing."), {"local_speaker": True}, "echo"),
        (Transcript("Chew!", doubtful=True), {}, "no_words"),
        (Transcript("Yes."), {}, "backchannel"),
    ],
)
def test_an_echo_a_sneeze_or_assent_to_a_statement_lets_the_reply_finish(caller, heard, rules, reason):
    user = speak_over(caller, MENU, heard, **rules)
    assert user.wait(events.TurnDropped).reason == reason
    assert user.wait(events.ReplyEnded, playing=True).outcome == "completed"
    assert len(user.all(events.TurnCommitted)) == 1


def test_a_yes_early_in_a_question_is_answered_after_it(caller):
    user = speak_over(caller, QUESTION, Transcript("Yes."))
    wait_until(lambda: [event.activity for event in user.all(events.ActivityChanged)].count("speaking") == 2)
    assert user.wait(events.ReplyEnded, playing=True).outcome == "completed"
    user.wait(events.ReplyEnded, 2, playing=True)
    assert user.llm.prompts[-1] == ["Hello there.", QUESTION, "Yes."]


def frames(*parts):
    """Each part is a second of tone, as its peak and its chance of being speech."""
    return [
        Speech(Audio(frame, 16_000), chance)
        for peak, chance in parts
        for frame in tone(1, level=peak).samples.reshape(-1, 500)
    ]


def test_each_sentence_is_raised_by_itself_and_the_noise_between_is_not_raised_more():
    spoken = frames((0.5, 1), (0.5, 1), (0.0001, 0), (0.01, 1), (0.01, 1))
    loud, _, pause, _, soft = levelled(spoken, 0.5).reshape(5, -1).std(axis=1)
    assert loud == pytest.approx(0.5 / np.sqrt(2), rel=0.01)
    assert soft == pytest.approx(0.1, rel=0.01)
    assert pause < 0.002


def test_a_vad_gets_quiet_sound_raised_by_20_db_at_most_and_loud_sound_as_it_is():
    leveller = Leveller(500)
    for peak, gain in [(0.001, 10), (0.5, 1)]:
        levels = tone(1, level=peak).samples.reshape(-1, 500).std(axis=1)
        np.testing.assert_allclose(list(map(leveller.gain, levels)), gain, rtol=1e-5)
