"""Stages that show a test what reached them."""

import os
import threading

import numpy as np

from s2s import Handler, S2SError, SettingError, Text, ToolCall, Transcript, Usage
from s2s_pipelines.bench.stages import FixedTTS


class ParrotLLM(Handler):
    """Says its prompt."""

    def process(self, items, job):
        for prompt in items:
            if prompt.messages[-1].text == "fail":
                raise S2SError("the model is on strike")
            yield Text(" ".join(f"{message.role} {message.text}" for message in prompt.messages))


class EchoLLM(Handler):
    def process(self, items, job):
        return (Text(f"You said: {prompt.messages[-1].text}") for prompt in items)


class ProcessLLM(Handler):
    """Says which process it is in."""

    def process(self, items, job):
        return (Text(str(os.getpid())) for _ in items)


class WeatherLLM(Handler):
    """Asks its first tool about Paris, tells the result at great length, and after that is brief."""

    def process(self, items, job):
        for prompt in items:
            if prompt.messages[-1].role == "tool":
                yield Text(
                    f"It is {prompt.messages[-1].text} in Paris. " + "And there is much more to tell. " * 60
                )
            elif prompt.tools and not any(message.role == "tool" for message in prompt.messages):
                yield ToolCall(prompt.tools[0].name, '{"city": "Paris"}')
            else:
                yield Text("Fine.")
            yield Usage(5, 7)


class EagerLLM(Handler):
    """Says what it was offered, and calls every tool. Then it says their results."""

    def process(self, items, job):
        for prompt in items:
            results = [message.text for message in prompt.messages if message.role == "tool"]
            offered = [
                f"{tool.name} {tool.description} {tool.parameters.get('type')}" for tool in prompt.tools
            ]
            yield Text(" ".join(results or [job.settings.tool_choice, *offered]))
            yield from (ToolCall(tool.name, "") for tool in prompt.tools if not results)


class ToneSTT(Handler):
    """Reports the pitch and the level of what it hears."""

    def process(self, items, job):
        for audio in items:
            pitch = np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds
            yield Transcript(f"{round(pitch, -1):.0f} Hz at {np.percentile(audio.samples, 99):.1f}")


class TwoVoiceTTS(FixedTTS):
    """Begins each piece with the name of its voice and language."""

    voices = ("anna", "bert")

    def check(self, settings):
        if settings.voice not in (None, *self.voices):
            raise SettingError("voice", f"There is no voice {settings.voice!r}.")

    def process(self, items, job):
        label = f"{job.settings.voice}/{job.settings.language}"
        return super().process((Text(f"{label} {item.text}") for item in items), job)


class WordlessSTT(Handler):
    def process(self, items, job):
        return (Transcript("") for _ in items)


class BrokenSTT(Handler):
    def process(self, items, job):
        raise S2SError("it is deaf")


class RestartingTTS(FixedTTS):
    ready = True


class SlowToCloseTTS(FixedTTS):
    def close(self):
        threading.Event().wait()


class UnloadableTTS(FixedTTS):
    def __init__(self):
        raise S2SError("the weights are missing")


class NeverLoadedTTS(FixedTTS):
    def __init__(self):
        threading.Event().wait()
