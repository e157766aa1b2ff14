"""A wake word that is heard in the sound, with a stand-in for the detector."""

from dataclasses import replace

import numpy as np
import pytest

from s2s import Audio, Handler, S2SError, events
from s2s.audio.vad import FrameVAD
from s2s.call import turns
from s2s.call.rules import Rules
from s2s.text.wake import without_wake_word
from tests.call.rig import WORDS, LevelSTT
from tests.call.talk import FRAME, Talk
from tests.call.test_streaming_stt import LiveSTT
from tests.fakes import LevelWake, quiet, tone
from tests.waiting import wait_until

BY_SOUND = {"wake_phrases": ("Hey Jarvis",), "wake_by_sound": True}


@pytest.mark.parametrize(
    ("word", "heard", "asked"),
    [
        ("Hey Jarvis", "Hey Jarvis, what time is it?", "what time is it?"),
        ("Hey Jarvis", "Hey Travis is it raining?", "is it raining?"),
        ("Hey Jarvis", "Jarvis, lights.", "lights."),
        ("Hey Jarvis", "and now the hey Jarvis stop", "stop"),
        ("Hey Jarvis", "the weather, hey Jarvis.", ""),
        ("Hey Jarvis", "Hey Jarvis. Hey Jarvis, lights.", "lights."),
        ("Okay Nabu", "OK, Naboo. Lights.", "Lights."),
        ("Hey Mycroft", "Hey, my craft, what time is it?", "what time is it?"),
        ("Alexa", "Alexis, who is Alexander?", "who is Alexander?"),
        ("Alexa", "Add milk to the list and then call Alex.", None),
        ("Hey Jarvis", "What time is it?", None),
        ("Hey Jarvis", "", None),
    ],
)
def test_the_word_is_taken_out_however_the_stt_spells_it(word, heard, asked):
    assert without_wake_word(heard, [word], awake=False) == asked


def test_once_awake_the_words_before_it_are_kept():
    heard = "Turn the oven off at six, hey Travis, please."
    assert without_wake_word(heard, ["Hey Jarvis"], awake=True) == "Turn the oven off at six, please."


def wake_word(talk, probability=0.9):
    return talk.sound(FRAME, probability).send("wake_word")


def test_asleep_speech_starts_no_work_and_does_not_stop_an_announcement():
    talk = Talk(**BY_SOUND).speak(40).pause(3).speak().send(turns.Say("News.")).speak(3).pause()
    assert talk.names == ["Say", "release"]
    assert wake_word(talk).names[2:] == ["Announce", "interrupt"]


def test_the_turn_begins_with_the_wake_word_and_not_with_the_television():
    talk = wake_word(Talk(**BY_SOUND).speak(20)).speak(1).pause()
    assert talk.only(turns.Transcribe)[1].start == pytest.approx(18.5, abs=2 * FRAME)
    assert "Commit" in talk.words("The time?", has_wake_phrase=True).send("reply_ready").pause().names


def test_a_transcript_that_came_before_the_detection_is_made_again():
    talk = wake_word(Talk(**BY_SOUND).speak()).pause().words("", has_wake_phrase=True).pause(1)
    talk.send("reply_over").speak().pause(0.1).words("Age of us.").send("reply_ready").log.clear()
    wake_word(talk, 0.0).words("", has_wake_phrase=True).pause(1)
    assert talk.names == ["discard", "Transcribe", "Drop", "Say", "release"]


def test_a_detection_that_comes_after_its_turn_does_not_stop_the_answer():
    talk = wake_word(Talk(**BY_SOUND).speak()).speak().pause(0.1)
    talk.words("The time?", has_wake_phrase=True).send("reply_ready").pause(0.22)
    assert talk.names[-1] == wake_word(talk, 0.0).names[-1] == "release"


def test_in_half_duplex_its_own_voice_does_not_wake_it():
    talk = Talk(**BY_SOUND, half_duplex=True).send(turns.Say("Say hey Jarvis.")).speak()
    wake_word(wake_word(talk).send("reply_over").pause(0.4))
    assert talk.names == ["Say", "release"] and talk.state.awake_until is None
    assert wake_word(talk.speak()).names[-1] == "Announce"


class CountingSTT(LevelSTT):
    def __init__(self, spelling="Hey Jarvis,"):
        self.spelling, self.clips = spelling, []

    def process(self, items, job):
        (audio,) = items
        self.clips.append(audio)
        for transcript in super().process(iter([audio]), job):
            others = transcript.text.replace("Hey Jarvis,", "").strip()
            said = np.isclose(audio.samples.max(), 0.9, atol=0.01)
            yield replace(transcript, text=f"{self.spelling} {others}" if said else others)


def sleeper(caller, stt, wake=None, **rules):
    return caller(stt=stt, wake=wake or LevelWake(), rules=Rules(**BY_SOUND, **rules))


def test_one_breath_is_answered_and_nothing_before_it_reaches_the_stt(caller):
    user = sleeper(caller, stt := CountingSTT("Hey Travis"), captions=True, wake_turns=0)
    user.call.hear(tone(5, level=0.6))
    user.call.hear(quiet(3))
    wait_until(user.call.settled)
    assert not stt.clips and user.call.dormant
    assert [type(event) for event in user.events] == [events.CallStarted]
    user.say("Hey Jarvis,", then=0)
    user.say("Hello there.")
    user.wait(events.ReplyEnded, playing=True)
    assert user.llm.prompts == [["Hello there."]]
    assert [event.awake for event in user.all(events.WakeChanged)] == [True, False]


@pytest.mark.parametrize("spelling", ["Hey Jarvis.", "Age of Oz.", ""])
def test_the_word_alone_is_answered_and_then_the_request(caller, spelling):
    user = sleeper(caller, CountingSTT(spelling))
    user.say("Hey Jarvis,", then=1)
    assert user.wait(events.ReplyEnded, playing=True).text == "Yes?"
    user.say("Hello there.")
    user.wait(events.ReplyEnded, 2, playing=True)
    assert user.llm.prompts == [["Yes?", "Hello there."]]


def test_a_request_is_kept_if_the_stt_leaves_the_word_out(caller):
    user = sleeper(caller, CountingSTT(""))
    user.say("Hey Jarvis,", then=0)
    user.say("Hello there.")
    assert user.wait(events.TurnCommitted).text == "Hello there."


def test_a_streaming_stt_is_opened_only_by_the_word(caller, monkeypatch):
    monkeypatch.setitem(WORDS, 0.1, "lights on.")  # this STT gives its words in the order of that table
    user = sleeper(caller, stt := LiveSTT())
    user.say("A table for", then=3)
    wait_until(user.call.settled)
    assert (stt.turns, stt.clips) == ([], 0)
    user.say("Hey Jarvis,", then=0)
    user.say("lights on.", then=3)
    assert user.wait(events.TurnCommitted).text == "lights on."
    assert (len(stt.turns), stt.clips) == (1, 0)


def test_the_vad_rests_until_the_word_and_then_misses_nothing_of_a_fast_upload(caller):
    class CountingVAD(FrameVAD):
        frame_size, levels = 512, None

        def new_state(self):
            self.levels = set()

        def detect(self, frames, states):
            self.levels.add(round(float(frames.max()), 1))
            return [float(frames.max() > 0.1)]

    user = caller(vad=(vad := CountingVAD()), stt=CountingSTT(), wake=LevelWake(), rules=Rules(**BY_SOUND))
    user.call.hear(quiet(0.1))
    wait_until(lambda: user.call.backlog == 0)
    parts = tone(3, level=0.6), quiet(2), tone(0.4, level=0.9), tone(0.4, level=0.2), quiet(3)
    user.call.hear(Audio(np.concatenate([part.samples for part in parts]), 16_000))
    assert user.wait(events.TurnCommitted).text == "Hello there."
    assert 0.2 in vad.levels and 0.6 not in vad.levels


def test_a_detector_that_keeps_failing_ends_the_call_and_is_named(caller):
    class Broken(Handler):
        def process(self, items, job):
            raise S2SError("out of order")

    user = sleeper(caller, LevelSTT(), Broken())
    user.wait(events.CallEnded)
    assert [fault.stage for fault in user.all(events.Fault)] == ["wake"]
