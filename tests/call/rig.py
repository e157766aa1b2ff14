"""A whole call on real threads. The test is the microphone and the speaker, so it owns the clock."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from s2s import (
    Handler,
    S2SError,
    Settings,
    Text,
    ToolCall,
    Transcript,
    Usage,
    events,
)
from s2s.call.rules import Rules
from s2s.call.stages import Stages
from s2s_pipelines import Call
from s2s_pipelines.bench.stages import FixedTTS
from tests.built_in import make_handler
from tests.fakes import LevelVAD, quiet, tone
from tests.waiting import wait_until

ANSWER = "One two three four. Five six seven eight nine ten."
WORDS = {
    0.2: "Hello there.",
    0.3: "Mm-hm.",
    0.4: "Stop.",
    0.5: "",
    0.6: "A table for",
    0.7: "two.",
    0.8: "FAIL",
    0.9: "Hey Jarvis,",
    1.0: "MUMBLE",
}


class LevelSTT(Handler):
    """Each loudness stands for some words."""

    def process(self, items, job):
        (audio,) = items
        peaks = np.abs(audio.samples[: len(audio.samples) // 160 * 160]).reshape(-1, 160).max(1).round(1)
        text = " ".join(WORDS[peak] for peak in WORDS if np.isclose(peaks, peak).sum() > 3)
        if "FAIL" in text:
            raise S2SError("out of order")
        yield Transcript(text, "fr", unreadable="MUMBLE" in text)


class RecordingLLM(Handler):
    insists = False

    def __init__(self, answer=ANSWER):
        self.answer, self.prompts, self.settings = answer, [], []

    def process(self, items, job):
        (prompt,) = items
        self.prompts.append([message.text for message in prompt.messages])
        self.settings.append(job.settings)
        self.tools = [tool.name for tool in prompt.tools]
        if prompt.tools and (self.insists or prompt.messages[-1].text == "Hello there."):
            yield Text("Let me switch that on for you.")
            yield ToolCall(prompt.tools[0].name, '{"on": true}', "always the same id")
            return
        for char in self.answer:
            if char == "!":
                raise S2SError("connection lost")
            yield Text(char)
        yield Usage(1, 2)


class Caller:
    def __init__(self, answer=ANSWER, greeting=None, rules=None, **stages):
        self.llm, self.events = RecordingLLM(answer), []
        default = Stages(LevelVAD(), make_handler("turn.text"), LevelSTT(), self.llm, FixedTTS(delay_ms=0))
        self.call = Call(
            replace(default, **stages),
            self.events.append,
            output_rate=24_000,
            settings=Settings(),
            rules=rules or Rules(),
            greeting=greeting,
        )

    def say(self, words, then=0.5):
        self.call.hear(tone(0.4, level=next(level for level in WORDS if WORDS[level] == words)))
        self.call.hear(quiet(then))

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def wait(self, kind, count=1, playing=False):
        wait_until(lambda: len(self.all(kind)) >= count or (playing and self.call.speaker.read(2400) is None))
        return self.all(kind)[count - 1]

    def play(self, seconds):
        """It takes no real time, so it also waits until the call knows that the reply is being heard."""
        left, started = [round(seconds * 24_000)], self.all(events.ReplyStarted)[-1]

        def take():
            left[0] -= len(self.call.speaker.take(left[0], started.reply_id))
            return not left[0]

        wait_until(take)
        wait_until(lambda: events.ActivityChanged("speaking") in self.events[self.events.index(started) :])

    def answered(self):
        self.say("Hello there.")
        self.wait(events.ReplyStarted)
        self.play(1.5)


@pytest.fixture
def caller():
    callers, before = [], set(threading.enumerate())
    yield lambda **options: callers.append(Caller(**options)) or callers[-1]
    for each in callers:
        each.call.close()
    wait_until(lambda: not any(t.name.startswith("s2s-") for t in set(threading.enumerate()) - before))
    for each in callers:
        started, ended = (each.all(kind) for kind in (events.ReplyStarted, events.ReplyEnded))
        assert [event.reply_id for event in started] == [event.reply_id for event in ended]
