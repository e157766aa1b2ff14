"""An assistant with skills on a clock that the test moves, and a call that types to it."""

from dataclasses import replace
from datetime import datetime

from s2s import Handler, Text, events
from s2s_pipelines import Assistant
from tests.clock import ManualClock
from tests.pipelines.tools.rig import stages
from tests.waiting import wait_until

ALL = ["clock", "timers", "lists", "maths"]
NOW = datetime(2027, 3, 5, 15, 7)  # a Friday


class Chatty(Handler):
    """An LLM that cannot call tools. It keeps its prompts."""

    calls_tools = False

    def __init__(self):
        self.prompts = []

    def process(self, items, job):
        for prompt in items:
            self.prompts.append(prompt)
            yield Text("The LLM answers.")


def assistant(now=NOW, **sections):
    class OnManualClock(Assistant):
        clock = ManualClock(unix_time=now.timestamp())

    return OnManualClock("cpu", **stages(**{"llm": Chatty(), "skills": ALL, **sections}))


class Caller:
    def __init__(self, assistant, speak=False, language=None, **options):
        self.events = []
        settings = replace(assistant.settings, speak=speak, language=language)
        self.call = assistant.call(self.events.append, settings=settings, **options)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.call.__exit__(*error)

    def ask(self, text):
        start = len(self.events)
        self.call.ask(text)
        return self.next_words(start)

    def wait(self, seconds):
        """Move the clock on, and return what is said."""
        start = len(self.events)
        self.call.clock.advance(seconds)
        return self.next_words(start)

    def next_words(self, start):
        def said():
            if self.call.settings.speak:
                self.call.speaker.read(24_000)
            return [event.text for event in self.of(events.ReplyEnded, start) if event.text]

        wait_until(said)
        wait_until(self.call.settled)
        return " ".join(said())

    def of(self, kind, start=0):
        return [event for event in self.events[start:] if isinstance(event, kind)]

    @property
    def shown(self):
        return self.of(events.Custom)[-1].data
