"""What the Qwen3-TTS tests share."""

import shutil
from contextlib import closing

import numpy as np

from s2s import Audio, CutShort, Job, Settings, Text
from s2s_handlers.tts.qwen3.handler import Qwen3TTS

SENTENCE = "McDonald's iPhone rang at 6:45, didn't it? 你好，世界。"


def opened(folder, **options):
    return closing(Qwen3TTS(str(folder), **{"backend": "cpu"} | options))


def joined(outputs):
    """Random weights never end a sentence, so reaching `max_frames` is no failure here."""
    chunks = [np.zeros(0)]
    try:
        for output in outputs:
            if isinstance(output, Audio):
                chunks.append(output.samples)
    except CutShort as error:
        if "it reached max_frames" not in str(error):
            raise
    return np.concatenate(chunks)


def speak(tts, *texts, **settings):
    return joined(tts.process(map(Text, texts or [SENTENCE]), Job(Settings(**settings))))


def sounds_the_same(one, other):
    """Where the chunks fall depends on the clock, and the codec's rounding depends on the chunks."""
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=1e-4)


def recording(seconds=1.3, rate=24_000):
    """A sweep over noise, so that no two frames are alike."""
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(0).standard_normal(len(time))
    return Audio((0.4 * np.sin(900 * time**2) * np.cos(3 * time) + 0.05 * noise).astype(np.float32), rate)


def altered(source, target, change, file="model.safetensors"):
    """A copy of a checkpoint, with `change` applied to the tensors of one file."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, target)
    change(weights := load_file(source / file))
    save_file(weights, target / file, {"format": "pt"})
    return target
