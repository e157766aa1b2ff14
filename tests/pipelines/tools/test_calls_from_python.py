"""What a program may hand to an assistant and its calls, and what it is told."""

import functools
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from s2s import (
    Audio,
    Handler,
    Message,
    S2SError,
    SettingError,
    Settings,
    Text,
    Tool,
    ToolCall,
    TooLong,
    Usage,
    events,
)
from s2s.call import commands
from s2s_pipelines.bench.stages import FixedLLM, FixedTTS
from tests.call.rig import LevelSTT
from tests.fakes import quiet, tone
from tests.pipelines.tools.rig import Obedient, ask
from tests.waiting import wait_until


class Listener(list):
    __call__ = list.append

    def all(self, kind):
        return [event for event in self if isinstance(event, kind)]

    def wait(self, kind, count=1, call=None):
        """With a `call`, its speaker plays meanwhile."""
        wait_until(lambda: len(self.all(kind)) >= count or (call and call.speaker.read(2400) is None))
        return self.all(kind)[count - 1]


class OneVoice(FixedTTS):
    def check(self, settings):
        if settings.voice:
            raise SettingError("voice", "There is no such voice.")


class NoTools(FixedLLM):
    calls_tools = False


def hello(kind=FixedLLM):
    return kind("Hello", 0, 0)


def in_writing(assistant, listener):
    return assistant.call(listener, settings=replace(assistant.settings, speak=False))


def clock() -> str:
    """The time."""
    return "Noon."


def test_a_bad_argument_gives_a_fault_and_the_call_goes_on_unchanged(make):
    mistakes = [
        ("add", ("user", None), "text must be a string, not NoneType"),
        ("add", ("robot", "Hi"), "role must be one of"),
        ("ask", (b"Hi",), "not bytes"),
        ("say", (7,), "not int"),
        ("configure", ({"voice": "ann"},), "not dict"),
        ("configure", (Settings(voice="ann"),), "no such voice"),
        ("configure", (Settings(instructions=None),), "instructions must be"),
        ("configure", (Settings(language=1),), "language must be"),
        ("configure", (Settings(speed=float("nan")),), "speed must be"),
        ("configure", (Settings(max_tokens=0),), "max_tokens must be"),
        ("configure", (Settings(tools=(clock,)),), "tools must be"),
        ("configure", (Settings(live_text=True),), "whole clauses"),
        ("send", (commands.Respond(Settings(voice="ann")),), "no such voice"),
    ]
    with make(llm=hello(), tts=OneVoice(delay_ms=0)).call(seen := Listener()) as call:
        settings = call.settings
        for count, (method, arguments, message) in enumerate(mistakes, 1):
            getattr(call, method)(*arguments)
            fault = seen.wait(events.Fault, count)
            assert fault.code == "bad_value" and message in fault.message
        call.ask("Hi")
        assert seen.wait(events.ReplyEnded, call=call).text == "Hello"
        assert call.settings is settings and len(seen.all(events.MessageAdded)) == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda samples: (samples * 2**15).astype(np.int16),
        lambda samples: (samples * 2**31).astype(np.int32),
        lambda samples: samples.astype(np.float64)[:, None],
    ],
    ids=["int16", "int32", "one column"],
)
def test_other_sample_formats_are_heard_at_their_level_though_the_buffer_is_reused(make, convert):
    speech = tone(0.4, level=0.4)
    with make(stt=LevelSTT, llm=hello()).call(seen := Listener()) as call:
        call.hear(Audio(buffer := convert(speech.samples), speech.rate))
        buffer[:] = 0
        call.hear(quiet(1))
        assert seen.wait(events.TurnCommitted).text == "Stop."


def test_audio_that_cannot_be_read_is_refused_at_once(make):
    assistant = make()
    with assistant.call() as call:
        for audio, message in [
            (b"\1\2", "frombuffer"),
            (Audio(b"\1\2", 16_000), "frombuffer"),
            (Audio(np.zeros((8, 2)), 16_000), "mono"),
            (Audio(np.zeros(8, np.uint8), 16_000), "not uint8"),
            (Audio(np.zeros(8), 0), "whole Hz"),
        ]:
            with pytest.raises(S2SError, match=message):
                call.hear(audio)
        assert not call.closed
    with pytest.raises(S2SError, match="output_rate"):
        assistant.call(output_rate=24)


def test_a_listener_may_be_async_in_any_form_but_a_handler_may_not(make):
    async def listen(*arguments):
        seen.append(arguments[-1])

    class Listening:
        async def __call__(self, event):
            seen.append(event)

    assistant = make()
    for listener in (listen, functools.partial(listen, 1), Listening(), lambda event: listen(event)):
        seen = []
        with assistant.call(listener):
            pass
        assert seen == [events.CallStarted(), events.CallEnded()]
    with pytest.raises(S2SError, match=r"Later\.process cannot be `async def`"):

        class Later(Handler):
            async def process(self, items, job):
                yield Text("Hi")


def test_closing_waits_for_the_last_events_before_it_closes_a_handler(make):
    class Closing(Obedient):
        def close(self):
            order.append("closed")

    assistant, order = make(llm=Closing), []

    @assistant.on_event
    def slow(call, event):
        if isinstance(event, events.CallEnded):
            threading.Event().wait(0.05)
            order.append("ended")

    for _ in range(3):
        assistant.call()
    assistant.close()
    assert order == ["ended", "ended", "ended", "closed"]


def test_a_listener_may_close_the_assistant(make, caplog):
    assistant, seen = make(), Listener()
    assistant.on_event(lambda call, event: assistant.close())
    assistant.call(seen).join(30)
    assert seen[-1] == events.CallEnded() and assistant.closed and not caplog.text


def test_a_quick_tool_is_answered_while_an_unrelated_slow_one_runs(make):
    def slow() -> str:
        """Take a while."""
        assert gate.wait(30)
        return "At last."

    class Both(Obedient):
        def process(self, items, job):
            (prompt,) = items
            if prompt.messages[-1].text == "both":
                yield from (ToolCall("slow", "{}"), ToolCall("clock", "{}"))
            else:
                yield from super().process([prompt], job)

    def answers():
        return [event.text for event in seen.all(events.ReplyEnded) if event.text]

    gate = threading.Event()
    with in_writing(make(llm=Both, tools=[slow, clock]), seen := Listener()) as call:
        call.ask("both")  # these two belong together, and get one answer
        seen.wait(events.ToolFinished)
        call.ask("clock")
        wait_until(answers)
        gate.set()
        wait_until(lambda: "At last." in answers())
        assert answers() == ["Noon.", "At last."]


def test_the_cache_is_filled_for_the_prompt_that_before_llm_makes(make):
    class Retrieval(Handler):
        def process(self, items, job):
            for prompt in items:
                _, *history, question = prompt.messages
                question = replace(question, text=f"Facts. {question.text}")
                yield replace(prompt, messages=(Message("system", "Changed."), *history, question))

    class Caching(Handler):
        def prepare(self, item, job):
            prepared.append(item)

        def process(self, items, job):
            asked.extend(items)
            yield Text("Hello")

    prepared, asked = [], []
    assistant = make(llm=Caching, insert={"before_llm": Retrieval}, tools=[clock])
    with in_writing(assistant, Listener()) as call:
        for count, question in enumerate(["One", "Two"], 1):
            wait_until(lambda count=count: len(prepared) == count)
            call.ask(question)
        wait_until(lambda: len(asked) == 2)
    assert prepared[:2] == [replace(prompt, messages=prompt.messages[:-1]) for prompt in asked]
    assert [message.text for message in prepared[1].messages] == ["Changed.", "One", "Hello"]


def test_the_llm_is_not_prepared_between_a_tool_and_the_reply_to_it(make):
    class Caching(Obedient):
        def prepare(self, item, job):
            prepared.append(item.messages[-1])

    def slow() -> str:
        """Takes a while."""
        time.sleep(0.1)  # in which a wrong request to prepare would arrive
        return "Done."

    prepared = []
    with in_writing(make(llm=Caching, tools=[slow]), Listener()) as call:
        call.ask("slow {}")
        wait_until(lambda: prepared and prepared[-1].text == "Done.")
    assert not any(message.tool_calls or message.role == "tool" for message in prepared)


def test_tools_with_an_llm_that_cannot_call_them_are_refused(make):
    with pytest.raises(S2SError, match=r"llm: this model cannot call tools.*clock.*llm\.type=openai"):
        make(llm=hello(NoTools), tools=[clock])
    with pytest.raises(S2SError, match=r"llm\.fallback: this model cannot call tools"):
        make(llm={"type": Obedient, "fallback": hello(NoTools)}, tools=[clock])
    assistant = make(llm=hello(NoTools))
    assert ask(assistant, "Hi") == "Hello"
    with pytest.raises(SettingError, match="cannot call tools"):
        assistant.call(settings=Settings(tools=(Tool("light", "A client's tool.", {}),)))


class Small(Handler):
    """It says the first words that it was told."""

    context_tokens = 1000

    def process(self, items, job):
        for prompt in items:
            if self.count_tokens(prompt.messages[-1].text) > self.context_tokens:
                raise TooLong("Too long.")
            yield Text(prompt.messages[1].text)


@pytest.mark.parametrize("speak", [True, False])
def test_a_question_too_long_for_the_context_is_told_and_spoils_no_other_turn(make, speak):
    with make(llm=Small).call(seen := Listener(), settings=Settings("Be brief.", speak=speak)) as call:
        ended = []
        for count, question in enumerate(["I am Ada.", "word " * 5000, "Who am I?"], 1):
            call.ask(question)
            ended.append(seen.wait(events.ReplyEnded, count, call))
    assert [event.outcome for event in ended] == ["completed", "failed", "completed"]
    assert ("too long" in ended[1].text) == speak and ended[2].text == "I am Ada."
    assert "too long" in seen.wait(events.Fault).message
    long_id = seen.all(events.MessageAdded)[1].message_id
    assert seen.all(events.HistoryTrimmed) == [events.HistoryTrimmed((), (long_id,))]


def test_a_system_message_too_long_for_the_context_is_refused(make):
    with make(llm=Small).call(seen := Listener()) as call:
        call.add("system", "word " * 1000)
        assert "too long" in seen.wait(events.Fault).message and not seen.all(events.MessageAdded)


def test_two_large_results_leave_the_earlier_turns_and_a_trim_has_an_event(make):
    def read() -> str:
        """Read a page."""
        return "Some words that a tool found. " * 100

    class Reading(Small):
        context_tokens = 2000

        def process(self, items, job):
            (prompt,) = items
            if prompt.messages[-1].text == "Read.":
                yield ToolCall("read", "{}")
            else:
                yield from super().process([prompt], job)

    assistant, seen = make(llm=Reading, tools=[read]), Listener()
    assistant.on_event(lambda call, event: seen.append(event))
    assert list(assistant.chat(["I am Ada.", "Read.", "Read.", "Thanks.", "Who am I?"]))[-1] == "I am Ada."
    (trimmed,) = seen.all(events.HistoryTrimmed)
    assert (len(trimmed.shortened), trimmed.removed) == (2, ())


@pytest.mark.parametrize(
    ("usage", "limit", "outcome"),
    [(Usage(1, 3, True), None, "incomplete"), (Usage(1, 3), 3, "incomplete"), (Usage(1, 3), 4, "completed")],
)
def test_a_reply_that_a_token_limit_cut_is_incomplete(make, usage, limit, outcome):
    class Limited(Handler):
        def process(self, items, job):
            yield from (Text("The first step is"), usage)

    with make(llm=Limited).call(seen := Listener(), settings=Settings(max_tokens=limit)) as call:
        call.ask("How?")
        ended = seen.wait(events.ReplyEnded, call=call)
    assert (ended.outcome, ended.text) == (outcome, "The first step is")
