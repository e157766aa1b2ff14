import pytest

from s2s import events
from s2s.call.rules import Rules
from s2s.text import addressed
from tests.fakes import quiet, tone
from tests.waiting import wait_until


@pytest.mark.parametrize(
    ("heard", "asked"),
    [
        ("Hey Jarvis, what time is it?", "what time is it?"),
        ("Hey, Jervis. What time is it?", "What time is it?"),
        ("HeyJarvis what time is it", "what time is it"),
        ("Hey Jar vis - lights on.", "lights on."),
        ("And now the weather. Hey Jarvis, stop.", "stop."),
        ("Good. What time is it, computer?", "What time is it?"),
        ("Okay computer, lights.", "lights."),
        ("What time is it, hey Jarvis?", "What time is it?"),
        ("Turn the oven off at six, hey Jarvis, please", "Turn the oven off at six, please"),
        ("Turn the oven off at six. Hey Jarvis, please.", "Turn the oven off at six, please."),
        ("Hello. Call Dr. Lee, hey Jarvis, at six.", "Call Dr. Lee, at six."),
        ("Pay Jarvis, lights.", "lights."),
        ("A Jarvis, lights.", "lights."),
        ("We should pay Jarvis more.", None),
        ("Hey Jarvis!", ""),
        ("Um, computer?", ""),
        ("He left. Computer.", ""),
        ("小爱同学，现在几点？", "现在几点？"),
        ("Hallo Jurgen, Licht an.", "Licht an."),
        ("Hey Travis, pass the salt.", None),
        ("Jarvis is a butler.", None),
        ("I bought a computer.", None),
        ("Computers are slow.", None),
        ("Commuter trains are late.", None),
        ("", None),
    ],
)
def test_the_phrase_is_found_as_an_stt_writes_it_and_not_in_passing(heard, asked):
    assert addressed(heard, ["hey Jarvis", "computer", "小爱同学", "Hallo Jürgen"]) == asked


def test_once_awake_the_sentences_before_the_phrase_are_kept():
    assert addressed("I am cold. Hey Jarvis, help.", ["hey Jarvis"], awake=True) == "I am cold. help."


def test_overheard_words_reach_no_listener_and_no_llm(caller):
    user = caller(rules=Rules(wake_phrases=("hey jarvis",), follow_up=1))
    user.say("A table for", then=1)
    user.wait(events.TurnDropped)
    assert [type(event) for event in user.events] == [events.CallStarted, events.TurnDropped]
    user.say("Hey Jarvis,", then=1)
    assert user.wait(events.ReplyEnded, playing=True).text == "Yes?"
    user.say("Hello there.")
    user.wait(events.ReplyEnded, 2, playing=True)
    user.call.hear(quiet(1.5))
    user.wait(events.WakeChanged, 2)
    user.say("A table for", then=1)
    user.wait(events.TurnDropped, 3)
    assert [event.awake for event in user.all(events.WakeChanged)] == [True, False]
    assert user.llm.prompts == [["Yes?", "Hello there."]]
    assert "table" not in repr(user.events)


def test_a_muted_call_hears_nothing_and_forgets_the_turn_that_it_was_hearing(caller):
    user = caller()
    user.call.hear(tone(0.4, level=0.6))
    user.wait(events.SpeechStarted)
    user.call.mute()
    user.say("Stop.", then=3)
    wait_until(user.call.settled)
    user.call.mute(False)
    user.say("Hello there.")
    assert user.wait(events.TurnCommitted).text == "Hello there."


def test_announcements_queue_up_to_a_limit_and_an_interrupt_drops_them(caller):
    user = caller()
    for number in range(18):
        user.call.say(f"Number {number}.")
    assert "waiting to be said" in user.wait(events.Fault).message
    assert user.wait(events.ReplyEnded, 2, playing=True).text == "Number 1."
    user.call.interrupt()
    user.call.interrupt()
    wait_until(user.call.settled)
    assert len(user.all(events.ReplyStarted)) < 17
    assert len(user.all(events.Fault)) == 1
