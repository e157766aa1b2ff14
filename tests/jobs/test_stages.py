"""What a caller gets when a stage raises, hangs or yields nonsense."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from s2s import Audio, Handler, S2SError, Settings, Speech, Text, Transcript, events
from s2s.call import commands
from s2s.call.apology import APOLOGY
from s2s.call.rules import Rules
from s2s.call.stages import Stages
from s2s_pipelines import Assistant
from s2s_pipelines.bench.stages import FixedTTS
from tests.call.rig import ANSWER, LevelSTT, RecordingLLM
from tests.fakes import LevelVAD, fake_config, quiet
from tests.waiting import wait_until

POLITE = Rules(apology=APOLOGY)
HEALTHY = {"stt": LevelSTT, "llm": RecordingLLM, "tts": lambda: FixedTTS(delay_ms=0)}


class Flaky(Handler):
    """Has its `fault` in place of output number `at`, in its first `times` jobs."""

    ready = True

    def __init__(self, inner, fault, at=0, times=1):
        self.inner, self.fault, self.at, self.times, self.jobs = inner, fault, at, times, 0

    def process(self, items, job):
        self.jobs += 1
        faulty = self.jobs <= self.times
        for index, output in enumerate(self.inner.process(items, job)):
            yield self.fault() if faulty and index == self.at else output


def broken():
    raise S2SError("out of order")


def heard(user):
    """Plays until the first reply ends. Returns its ending, and its loudest sample."""
    peaks = [0.0]
    wait_until(
        lambda: peaks.append(np.abs(user.call.speaker.read(2400)).max()) or user.all(events.ReplyEnded)
    )
    return user.all(events.ReplyEnded)[0], max(peaks)


@pytest.mark.parametrize("kind", ["raises", "exits", "hangs", "babbles"])
@pytest.mark.parametrize("stage", HEALTHY)
def test_a_fault_gives_an_event_and_an_apology_and_the_next_turn_works(caller, clock, hang, stage, kind):
    fault = {"raises": broken, "exits": sys.exit, "hangs": hang, "babbles": lambda: Text(None)}[kind]
    handler = Flaky(HEALTHY[stage](), fault)
    user = caller(rules=POLITE, clock=clock, timeouts={id(handler): 1}, **{stage: handler})
    user.say("Hello there.", then=1)
    ended, peak = heard(user)
    assert (ended.outcome, ended.text, peak > 0.1) == ("failed", APOLOGY, True)
    assert [fault.stage for fault in user.all(events.Fault)] == [stage]
    assert user.events.index(user.wait(events.Fault)) < user.events.index(user.wait(events.ReplyText))
    user.say("Hello there.")
    assert user.wait(events.ReplyEnded, 2, playing=True).text == ANSWER


@pytest.mark.parametrize(
    ("stage", "at", "said"), [("llm", 29, "One two three four. Five six"), ("tts", 3, "One two three four.")]
)
def test_the_apology_follows_the_words_that_were_really_said(caller, stage, at, said):
    user = caller(rules=POLITE, **{stage: Flaky(HEALTHY[stage](), broken, at)})
    user.call.ask("Hello")
    assert heard(user)[0].text == f"{said} {APOLOGY}"
    assert "".join(event.text for event in user.all(events.ReplyText)) == f"{said} {APOLOGY}"


def test_with_the_network_gone_the_recording_apologises(caller, clock, hang):
    llm, tts = Flaky(RecordingLLM(), broken), Flaky(FixedTTS(delay_ms=0), hang, times=9)
    user = caller(rules=POLITE, clock=clock, llm=llm, tts=tts)
    user.call.ask("Hello")
    ended, peak = heard(user)
    assert (ended.text, ended.seconds, peak > 0.1) == (APOLOGY, pytest.approx(1.79, abs=0.01), True)
    assert [fault.stage for fault in user.all(events.Fault)] == ["llm"]


@pytest.mark.parametrize("stage", ["llm", "tts"])
def test_an_effect_that_fails_on_the_apology_does_not_silence_it(caller, stage):
    class Effect(Handler):
        def process(self, items, job):
            return (broken() for _ in items)

    user = caller(rules=POLITE, after_tts=[Effect()], **{stage: Flaky(HEALTHY[stage](), broken)})
    user.call.ask("Hello")
    ended, peak = heard(user)
    assert (ended.text, ended.seconds, peak > 0.1) == (APOLOGY, pytest.approx(1.79, abs=0.01), True)


def test_a_held_reply_that_fails_and_is_dropped_leaves_no_trace(caller):
    user = caller(rules=POLITE, llm=Flaky(RecordingLLM(), broken))
    user.say("A table for", then=1.0)
    wait_until(lambda: user.call._conductor.state.ready)  # with its apology
    assert not user.call.speaker.read(2400).any()
    user.say("two.", then=2.0)
    assert heard(user)[0].text == ANSWER
    assert not user.all(events.Fault)


def test_a_written_reply_fails_without_an_apology(caller):
    user = caller(rules=POLITE, llm=Flaky(RecordingLLM(), broken))
    user.call.send(commands.Respond(Settings(speak=False)))
    assert (user.wait(events.ReplyEnded).outcome, user.wait(events.ReplyEnded).text) == ("failed", "")


def test_an_stt_and_its_fallback_get_longer_for_a_long_turn():
    stt = LevelSTT()
    stages = Stages(None, None, stt, None, None, timeouts={id(stt): 4}, fallbacks={id(stt): LevelSTT()})
    (brief,), (long,) = stages.transcribing(3), stages.transcribing(150)
    assert [each.step.seconds for each in (brief.step.candidates[0], *long.step.candidates)] == [4, 40, 300]


@pytest.mark.parametrize("kind", ["raises", "hangs"])
@pytest.mark.parametrize(("stage", "at"), [("stt", 0), ("llm", 0), *(("tts", at) for at in range(4))])
def test_a_fallback_takes_over_with_nothing_lost_or_said_twice(caller, clock, hang, stage, at, kind):
    first, second = Flaky(HEALTHY[stage](), broken if kind == "raises" else hang, at), HEALTHY[stage]()
    guards = {"timeouts": {id(first): 1}, "fallbacks": {id(first): second}}
    user = caller(rules=POLITE, clock=clock, **guards, **{stage: first})
    user.say("Hello there.")
    ended, _ = heard(user)
    assert (ended.outcome, ended.text) == ("completed", ANSWER)
    assert ended.seconds == pytest.approx((len(ANSWER) - 1) / 15, abs=0.01)
    assert ([event.stage for event in user.all(events.Recovered)], user.all(events.Fault)) == ([stage], [])


def test_a_fallback_does_not_begin_a_half_spoken_answer_again(caller):
    first, second = Flaky(RecordingLLM(), broken, 22), RecordingLLM()
    user = caller(llm=first, fallbacks={id(first): second})
    user.call.ask("Hello")
    assert (heard(user)[0].outcome, second.prompts) == ("failed", [])


def test_a_handler_that_failed_rests_and_is_then_tried_again(caller, clock):
    first, second = Flaky(RecordingLLM("First."), broken), RecordingLLM("Second.")
    user = caller(llm=first, fallbacks={id(first): second}, clock=clock)
    user.call.configure(Settings(voice="the first's own", speak=False))
    for turn, seconds in enumerate([0, 29, 2], 1):
        clock.advance(seconds)
        user.call.ask("Hello")
        user.wait(events.ReplyEnded, turn)
    assert [event.text for event in user.all(events.ReplyEnded)] == ["Second.", "Second.", "First."]
    assert (first.jobs, second.settings[0].voice) == (2, None)


@pytest.mark.parametrize("kind", ["raises", "hangs", "babbles"])
def test_a_vad_that_fails_is_started_again(caller, clock, hang, kind):
    fault = {"raises": broken, "hangs": hang, "babbles": lambda: Speech(quiet(0.032), np.nan)}[kind]
    vad = Flaky(LevelVAD(), fault, at=40, times=4)
    user = caller(vad=vad, clock=clock, timeouts={id(vad): 1})
    for _ in range(200):
        user.call.hear(quiet(0.032))
    user.wait(events.Recovered, 4)
    user.say("Hello there.")
    assert heard(user)[0].text == ANSWER


def test_stuck_jobs_are_counted_until_they_return_and_do_not_pile_up(jam, monkeypatch):
    class Deadlocked(Handler):
        def process(self, items, job):
            jam.wait()
            yield Transcript("")

    monkeypatch.setattr("s2s.jobs.timeouts.STUCK_AFTER_SECONDS", 0)
    monkeypatch.setattr("s2s.jobs.timeouts.MAX_STUCK_JOBS", 2)
    config = fake_config()
    llm = config.llm.model_copy(update={"instance": Deadlocked(), "deadline": 0.01})
    with Assistant(config.model_copy(update={"llm": llm})) as assistant:
        for stuck, cause in [(1, "timed out"), (2, "timed out"), (2, "too many of its jobs")]:
            with pytest.raises(S2SError, match=cause):
                list(assistant.chat("Hello"))
            wait_until(lambda stuck=stuck: assistant.stuck == stuck)
        jam.set()
        wait_until(lambda: assistant.stuck == 0)


def test_the_config_names_a_fallback_and_it_counts_towards_readiness():
    first, second = Flaky(RecordingLLM(), broken), Flaky(RecordingLLM("Second."), broken, times=0)
    stages = {"vad": LevelVAD, "turn": "text", "stt": LevelSTT, "tts": FixedTTS}
    with Assistant("cpu", **stages, llm={"type": first, "fallback": second}) as assistant:
        assert list(assistant.chat("Hello")) == ["Second."]
        first.ready = False
        assert assistant.ready
        second.ready = False
        assert not assistant.ready


def test_audio_with_no_rate_is_blamed_on_the_handler_that_made_it(caller, caplog):
    class Gain(Handler):
        def process(self, items, job):
            return (replace(audio, samples=audio.samples / 2) for audio in items)

    tts = Flaky(FixedTTS(delay_ms=0), lambda: Audio(quiet(1).samples, 0), at=1)
    user = caller(tts=tts, after_tts=[Gain()])
    user.call.ask("Hello")
    assert user.wait(events.Fault).message == "tts failed: internal error"
    assert "tts failed: its Audio must have a rate" in caplog.text
