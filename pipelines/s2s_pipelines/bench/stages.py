"""Stages that only take a fixed time, so that a benchmark shows what the framework adds to them."""

import re
from collections.abc import Iterator

import numpy as np

from s2s import Audio, Handler, Job, Prompt, Text, Transcript, Usage

FIRST_SOUND_MS = 650  # the stages' total latency by default; the first sentence has 11 tokens and no comma
REPLY = (
    "The weather today is mild with plenty of bright winter sunshine. "
    "Tomorrow will be colder and you should expect some rain in the afternoon. "
    "The weekend looks dry again with light winds from the south west."
)


class FixedSTT(Handler[Audio, Transcript]):
    def __init__(self, text: str = "What is the weather like today?", delay_ms: float = 150) -> None:
        self._text, self._delay = text, delay_ms / 1000

    def process(self, items: Iterator[Audio], job: Job) -> Iterator[Transcript]:
        for _ in items:
            job.sleep(self._delay)
            yield Transcript(self._text, "en")


class FixedLLM(Handler[Prompt, Text | Usage]):
    """A token is a word."""

    def __init__(self, text: str = REPLY, delay_ms: float = 200, token_ms: float = 20) -> None:
        self._tokens = re.findall(r"\s*\S+", text)
        self._delay, self._token_delay = delay_ms / 1000, token_ms / 1000

    def process(self, items: Iterator[Prompt], job: Job) -> Iterator[Text | Usage]:
        for prompt in items:
            for index, token in enumerate(self._tokens):
                job.sleep(self._token_delay if index else self._delay)
                yield Text(token)
            yield Usage(sum(len(message.text.split()) for message in prompt.messages), len(self._tokens))


class FixedTTS(Handler[Text, Text | Audio]):
    """Hums for as long as the words would take to say."""

    def __init__(self, delay_ms: float = 100, chars_per_second: float = 15, rate: int = 24_000) -> None:
        self._delay, self._chars_per_second, self._rate = delay_ms / 1000, chars_per_second, rate
        self._second = (0.3 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)).astype(np.float32)

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Audio]:
        for item in items:
            job.sleep(self._delay)
            yield item
            length = round(len(item.text) / self._chars_per_second * self._rate)
            yield Audio(np.resize(self._second, length), self._rate)
