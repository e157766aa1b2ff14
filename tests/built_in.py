"""The handlers that s2s ships, found by their config type, as a user finds them."""

import functools
from importlib.metadata import distribution

import numpy as np

from s2s import Audio, Job, Text
from s2s.audio import resample


@functools.cache
def handler_class(name):
    """`name` is a stage and a type, such as "stt.faster-whisper"."""
    stage, kind = name.split(".")
    return distribution("s2s").entry_points.select(group=f"s2s.{stage}")[kind].load()


def make_handler(name, *arguments, **options):
    return handler_class(name)(*arguments, **options)


_load_once = functools.cache(make_handler)


def synthesize(text, *, voice):
    """The text in a Piper voice. Give it a `steady_voice`, or the test's result is left to chance."""
    outputs = _load_once("tts.piper", voice=voice).process(iter([Text(text)]), Job())
    chunks = [output for output in outputs if isinstance(output, Audio)]
    return Audio(np.concatenate([chunk.samples for chunk in chunks]), chunks[0].rate)


def transcribe(audio):
    """What Whisper hears in it."""
    speech = resample(Audio(audio.samples.astype(np.float32), audio.rate), 16_000)
    (transcript,) = _load_once("stt.faster-whisper").process(iter([speech]), Job())
    return transcript.text
