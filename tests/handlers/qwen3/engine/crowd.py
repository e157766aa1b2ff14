"""Requests of every kind, and a way to run them through the loop step by step. Benchmarks use it too."""

import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from s2s_handlers._engine.messages import Cancel, Submit
from s2s_handlers._engine.models.qwen3_tts.messages import Pace, Request
from s2s_handlers._engine.models.qwen3_tts.network.config import Sampling, read_config
from s2s_handlers._engine.models.qwen3_tts.network.prompt import PromptBuilder, Voice
from s2s_handlers._engine.models.qwen3_tts.network.tokenizer import TextTokenizer
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from s2s_handlers._engine.models.qwen3_tts.runner import SpeechRunner

SAMPLINGS = [
    Sampling(),
    Sampling(temperature=0, predictor_temperature=0, repetition_penalty=1.5),
    Sampling(1.2, 0, 0.6, 1.0, 0.7, 20, 0.8),
]


def requests(folder, count, frames, words=12):
    """Built-in, designed and cloned voices in turn, with both text feeds and three ways to sample."""
    builder, rng = PromptBuilder(read_config(folder), TextTokenizer(folder)), np.random.default_rng(0)
    vector = rng.normal(size=builder.config.talker.width).astype(np.float32)
    clone = Voice(vector=vector, frames=rng.integers(2048, size=(3, 16)), transcript="Hello")
    voices = [Voice("ryan"), clone, Voice(), Voice(vector=-vector)]
    made = []
    for index in range(count):
        voice, tokens = voices[index % 4], rng.integers(1000, size=rng.integers(words // 2, words)).tolist()
        instruction = "Calm" if voice is voices[2] else ""
        prompt = builder.build(tokens, voice, "english", instruction, streamed=index % 5 % 2 == 0)
        made.append(Request(prompt, SAMPLINGS[index % 3], seed=index, max_frames=frames, ignore_eos=True))
    return made


@dataclass
class Heard:
    chunks: list = field(default_factory=list)
    codes: list = field(default_factory=list)
    stop: object = None

    @property
    def samples(self):
        return np.concatenate(self.chunks)


def advance(runner, now):
    """Run one step, or return None if there is none. Each output also gets the codes behind its samples."""
    if not (offer := runner.offer(now)):
        return None
    before = {stream: (seq, seq.num_delivered) for stream, seq in runner.sequences.items()}
    outputs = []
    for output in offer.run():
        seq, start = before[output.stream]
        codes = (
            seq.frames[seq.num_reference + start : seq.num_reference + seq.num_delivered]
            if output.samples
            else []
        )
        outputs.append(SimpleNamespace(**vars(output), codes=codes))
    return outputs


def run(backend, requests, gap=0, cancel=None, chunks=(2, 2, 4, 8)):
    """A request arrives every `gap` steps, if a slot is free. `cancel` maps one to the frame it stops at."""
    steps, waiting, cancel = itertools.count(), list(enumerate(requests)), cancel or {}
    heard, step = [Heard() for _ in requests], 0
    runner = SpeechRunner(backend, Profile(chunk_frames=chunks), lambda: step * 0.01)
    while waiting or runner.sequences:
        step = next(steps)
        while waiting and waiting[0][0] * gap <= step and len(runner.sequences) < backend.limits.streams:
            runner.take(Submit(*waiting.pop(0)))
        for output in advance(runner, step * 0.01) or ():
            listener = heard[output.stream]
            listener.chunks += [np.frombuffer(output.samples, np.float32)] if output.samples else []
            listener.codes += output.codes
            listener.stop = output.stop
            runner.take(Pace(output.stream, len(listener.codes), None))
        for stream, frame in cancel.items():
            if stream in runner.sequences and runner.sequences[stream].num_generated >= frame:
                runner.take(Cancel(stream))
    return heard
