"""The apology that needs no TTS. The recording is Piper's public-domain ljspeech voice."""

import functools
import wave
from collections.abc import Iterator
from importlib import resources

from s2s.audio import from_pcm16
from s2s.handler import Handler
from s2s.jobs.job import Job
from s2s.messages import Audio, Text

APOLOGY = "Sorry, something went wrong."
TOO_LONG = "Sorry, that was too long for me. Please say it more briefly."


class RecordedApology(Handler[Text, Text | Audio]):
    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text | Audio]:
        for item in items:
            yield item
            yield recording()


@functools.cache
def recording() -> Audio:
    with (resources.files("s2s.call") / "apology.wav").open("rb") as file, wave.open(file) as wav:
        return Audio(from_pcm16(wav.readframes(wav.getnframes())), wav.getframerate())
