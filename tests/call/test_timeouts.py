"""Whole calls on a clock that the test moves. Nothing here waits in real time for a timeout."""

import threading
from dataclasses import dataclass

from s2s import Tool, events
from s2s.call import commands
from s2s.call.rules import Rules
from s2s.call.stages import LOCAL_TIMEOUT
from s2s.call.tools import ServerTool
from tests.call.rig import LevelSTT
from tests.clock import ManualClock
from tests.fakes import quiet
from tests.waiting import wait_until


@dataclass(frozen=True)
class Ping(commands.Command):
    answered: threading.Event

    def run(self, conductor, request_id):
        self.answered.set()


def pass_time(user, seconds):
    """With the call up to date both before and after."""
    for step in (0, seconds):
        user.call.clock.advance(step)
        user.call.send(ping := Ping(threading.Event()))
        assert ping.answered.wait(30)


def comes_after(user, seconds, kind, margin=0.1):
    """The next event of that kind, which must come neither before that time nor after."""
    count = len(user.all(kind))
    pass_time(user, seconds - margin)
    assert len(user.all(kind)) == count
    user.call.clock.advance(2 * margin)
    return user.wait(kind, count + 1)


class HangsOnStop(LevelSTT):
    def __init__(self):
        self.hanging = threading.Event()

    def process(self, items, job):
        for transcript in super().process(items, job):
            if transcript.text == "Stop.":
                self.hanging.set()
                wait_until(lambda: job.cancelled)
            yield transcript


def test_a_whole_call_with_each_of_its_timeouts(caller):
    clock, stt, gate = ManualClock(), HangsOnStop(), threading.Event()
    tool = ServerTool(Tool("light", "", {}), lambda *_: gate.wait(30) and "Late.", timeout=600)
    user = caller(clock=clock, stt=stt, tools={"light": tool}, rules=Rules(idle_timeout=300))

    # The client stops sending in the middle of a turn. Its last chunk may be 0.4 s late.
    user.say("Hello there.", then=0)
    user.call.hear(quiet(0.032))
    assert comes_after(user, 0.032 + 0.4, events.PartialTranscript).text == "Hello there."
    wait_until(lambda: user.call._conductor.state.ready)
    clock.advance(0.5)
    user.wait(events.TurnCommitted)

    # The reply calls a tool that hangs, and the LLM is told so.
    user.wait(events.ToolStarted, playing=True)
    assert "no answer in 600 s" in comes_after(user, 600, events.ToolFinished).result
    user.wait(events.ReplyEnded, 2, playing=True)
    gate.set()

    # The STT hangs.
    user.say("Stop.", then=0.1)
    pass_time(user, 0)
    assert stt.hanging.wait(30)
    clock.advance(LOCAL_TIMEOUT - 0.05)
    assert not user.all(events.Fault)
    clock.advance(0.25)
    assert user.wait(events.TurnDropped).reason == "failed"
    assert "stt failed: it timed out" in [fault.message for fault in user.all(events.Fault)]

    # Nobody speaks for five minutes.
    comes_after(user, 300, events.IdleTimeout, margin=0.5)
    pass_time(user, 600)
    assert len(user.all(events.IdleTimeout)) == len(user.all(events.ToolFinished)) == 1


def test_idle_time_starts_with_the_audio_and_again_after_a_reply_or_a_change(caller):
    user = caller(clock=ManualClock(), rules=Rules(idle_timeout=8))
    pass_time(user, 100)
    user.call.hear(quiet(0.032))
    pass_time(user, 7)
    user.call.say("Hello.")
    pass_time(user, 20)  # longer than the idle time, and shorter than the TTS's timeout
    user.wait(events.ReplyEnded, playing=True)
    pass_time(user, 7)
    user.call.send(commands.Configure(rules={"idle_timeout": 5}))
    user.call.hear(quiet(0.064))
    assert comes_after(user, 5, events.IdleTimeout) == events.IdleTimeout(0.032, 0.096)
    assert len(user.all(events.IdleTimeout)) == 1


def test_a_call_that_has_ended_leaves_no_timer(caller):
    user = caller(clock=(clock := ManualClock()), rules=Rules(idle_timeout=8))
    user.call.hear(quiet(0.032))
    pass_time(user, 0)
    assert 8 in clock.pending
    user.call.close()
    user.wait(events.CallEnded)
    clock.advance(1)  # the watchdog looks once more, and finds nothing to watch
    assert not clock.pending
