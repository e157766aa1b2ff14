"""Simultaneous calls share the handlers, and nothing else."""

import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from s2s import Audio, Handler, Settings, Text, ToolCall, Transcript, events
from tests.fakes import quiet, tone
from tests.waiting import wait_until

CALLERS = range(1, 7)


class LevelSTT(Handler):
    """A caller is known by how loudly they hum."""

    def process(self, items, job):
        for audio in items:
            yield Transcript(f"caller{round(float(audio.samples.max()) * 10)}", "en")


class Telltale(Handler):
    """Calls a tool, and then says all that it was given."""

    def process(self, items, job):
        for prompt in items:
            if prompt.messages[-1].role == "user":
                yield ToolCall("meet", f'{{"who": "{prompt.messages[-1].text}"}}')
            else:
                yield Text(" ".join(message.text for message in prompt.messages if message.text))


class VoiceTTS(Handler):
    def process(self, items, job):
        for text in items:
            yield text
            yield Audio(np.full(2400, float(job.settings.voice), np.float32), 24_000)


def test_words_history_settings_tools_audio_and_interruptions_stay_in_their_call(make):
    together = threading.Barrier(len(CALLERS), timeout=30)

    def meet(who: str) -> str:
        """Return only when every call is in the middle of a turn."""
        together.wait()
        return f"met-{who}"

    assistant = make(stt=LevelSTT, llm=Telltale, tts=VoiceTTS, tools=[meet])

    def converse(number):
        seen, played = [], []

        def endings():
            return [
                e for e in seen if isinstance(e, events.ReplyEnded) and (e.text or e.outcome != "completed")
            ]

        settings = Settings(f"rules{number}", voice=str(number / 8))
        with assistant.call(seen.append, settings=settings) as call:
            for turn in (1, 2):
                call.hear(tone(0.3, level=number / 10))
                call.hear(quiet(1))
                wait_until(lambda: sum(isinstance(e, events.ReplyStarted) for e in seen) == 2 * turn)  # noqa: B023
                if (number, turn) == (1, 2):
                    call.cancel()
                    wait_until(call.settled)
                if turn == 2:
                    together.wait()
                while len(endings()) < turn:
                    played.append(call.speaker.read(480))
                    time.sleep(0.002)
        return endings(), set(np.concatenate(played)) - {0}

    with ThreadPoolExecutor(len(CALLERS)) as pool:
        results = dict(zip(CALLERS, pool.map(converse, CALLERS), strict=True))
    for number, (endings, levels) in results.items():
        first = f"rules{number} caller{number} met-caller{number}"
        second = "" if number == 1 else f"{first} {first} caller{number} met-caller{number}"
        assert [ending.text for ending in endings] == [first, second]
        assert levels == {number / 8}


def test_calls_that_hang_up_in_a_tool_or_a_reply_leave_nothing(make):
    released = threading.Event()

    def meet(who: str) -> None:
        """Keep the first caller waiting."""
        released.wait(30 if who == "first" else 0)

    assistant = make(llm=Telltale, tools=[meet])
    before, calls = set(threading.enumerate()), []
    for who, moment in [("first", events.ToolStarted), ("second", events.ReplyStarted)] * 5:
        reached = threading.Event()
        with assistant.call(lambda event: isinstance(event, moment) and reached.set()) as call:  # noqa: B023
            call.ask(who)
            assert reached.wait(30)
        calls.append(weakref.ref(call))
    del call
    released.set()
    wait_until(lambda: set(threading.enumerate()) <= before)
    gc.collect()
    assert [call() for call in calls] == [None] * 10
