"""Where a call says that the time went."""

from s2s import Handler, Text, Tool, ToolCall, events
from s2s.call.rules import Rules
from s2s.call.tools import ServerTool
from tests.call.rig import LevelSTT
from tests.clock import ManualClock
from tests.fakes import quiet
from tests.waiting import wait_until


def test_an_answer_after_a_silent_tool_call_is_timed_from_the_callers_last_sound(caller):
    clock = ManualClock()

    class STT(LevelSTT):
        def process(self, items, job):
            clock.advance(0.02)
            yield from super().process(items, job)

    class LLM(Handler):
        def process(self, items, job):
            (prompt,) = items
            clock.advance(0.01)
            yield Text("Done.") if prompt.messages[-1].role == "tool" else ToolCall("light", "{}", "1")

    light = ServerTool(Tool("light", "Switches it.", {}), lambda *_: clock.advance(0.03) or "On.")
    user = caller(clock=clock, stt=STT(), llm=LLM(), tools={"light": light}, rules=Rules(captions=False))
    replies = user.call._conductor.replies
    user.say("Hello there.", then=0.15)
    wait_until(lambda: replies.current and replies.current.generated)
    clock.advance(0.05)
    user.call.hear(quiet(0.5))
    answer = user.wait(events.ReplyEnded, 2, playing=True)
    assert answer.delays == events.Delays(vad_ms=0, stt_ms=20, llm_ms=50, tts_ms=0, wait_ms=50, total_ms=120)
    assert replies.unanswered is None
