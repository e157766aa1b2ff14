"""Many callers on one device, in simulated time: the real loop and runners, with an H100's step times."""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from s2s_handlers._engine.loop import Loop
from s2s_handlers._engine.messages import Cancel, Submit
from s2s_handlers._engine.models.llm import messages as llm
from s2s_handlers._engine.models.llm.runner import LLMRunner
from s2s_handlers._engine.models.qwen3_tts import messages as tts
from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.network.config import FRAME_SECONDS, Ids
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Prompt
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from s2s_handlers._engine.models.qwen3_tts.runner import SpeechRunner
from s2s_handlers._engine.models.whisper import messages as whisper
from s2s_handlers._engine.models.whisper.runner import WhisperRunner
from s2s_handlers.llm.engine import CLAUSE_SECONDS

TURN_SECONDS, END, SENTENCE_FRAMES = 11.0, 99, 33
SENTENCE_ENDS = (9, 20, 30)  # the tokens with which each is known to be over
HOST_MS = 0.1  # a step


class Device:
    """All three models' backends. A step only moves the clock."""

    config = SimpleNamespace(ids=Ids(*range(3000, 3010)))
    limits, slots, pages, batch_tokens = Limits(256, 128, 32, 1024), 16, 8192, 512

    def __init__(self):
        self.now = 0.0

    def spend(self, size, sizes, ms):
        self.now += (np.interp(size, sizes, ms) + HOST_MS) / 1000

    def open(self, _):
        return 0

    def encode(self, slot, samples):
        self.spend(1, [1], [6.3])

    def decode(self, inputs):
        self.spend(len(inputs), [1, 16], [0.46, 0.67])
        return np.array([[END if item.position > 12 else 1, -0.1, 0] for item in inputs])

    def forward(self, batch):
        if (tokens := sum(count for _, count in batch)) > len(batch):
            self.spend(tokens + 3 * len(batch), [16, 64, 128, 512], [4.4, 5.5, 5.8, 10.4])
        else:
            self.spend(tokens, [1, 2, 8, 16, 32, 64], [3.6, 4.1, 4.6, 5.2, 6.9, 9.7])
        return [1] * len(batch)

    def run_talker(self, batch):
        self.spend(sum(count for _, count in batch), [1, 32, 128], [1.2, 1.9, 2.8])

    def run_code_predictor(self, sequences):
        self.spend(len(sequences), [1, 2, 32, 128], [1.6, 2.0, 2.3, 3.8])
        return np.zeros((len(sequences), 16), int)

    def run_codec(self, batch):
        self.spend(frames := sum(count for _, count in batch), [2, 32], [0.53, 1.09])
        return np.zeros((frames, 1), np.float32)


class Crowd:
    """Does what the handlers do for each caller's turns."""

    def __init__(self, callers, seconds):
        self.device = device = Device()
        self.loop = Loop(lambda: device.now)
        self.stt, self.llm = WhisperRunner(device, END), LLMRunner(device)
        self.tts = SpeechRunner(device, Profile(), lambda: device.now)
        self.loop.runners = dict(enumerate((self.stt, self.llm, self.tts)))
        self.numbers, self.readers, self.ready, self.gaps = itertools.count(), {}, [], 0
        rng, self.timers = random.Random(0), []
        for caller in range(callers):
            history = [caller] * 1300
            for pause in np.arange(rng.uniform(3, 3 + TURN_SECONDS), seconds, TURN_SECONDS):
                history = [*history, *[7] * 50]
                self.timers += self.turn(pause + rng.uniform(0, 0.5), history)
        self.timers.sort(key=lambda timer: -timer[0])

    def run(self):
        while self.timers or self.readers:
            while self.timers and self.timers[-1][0] <= self.device.now:
                self.timers.pop()[1]()
            if (outputs := self.loop.step()) is None:
                self.device.now = self.timers[-1][0]
            for output in outputs or ():
                (self.readers.pop if output.stop else self.readers.get)(output.stream)(output)
        return self

    def submit(self, runner, request, reader):
        self.readers[stream := next(self.numbers)] = reader
        runner.take(Submit(stream, request))
        return stream

    def turn(self, pause, history):
        reply = SimpleNamespace(tokens=0, sentences=0, speaking=False, dry_at=0.0, caption=None)

        def transcribe(due, reader):
            return self.submit(self.stt, whisper.Request(next(self.numbers), None, [0] * 4, 99, due), reader)

        def prepare():
            self.submit(self.llm, llm.Request(history[:-20], max_tokens=0), lambda _: None)

        def caption():
            if reply.caption not in self.readers:
                reply.caption = transcribe(math.inf, lambda _: None)

        def paused():
            if self.readers.pop(reply.caption, None):
                self.stt.take(Cancel(reply.caption))
            transcribe(pause, lambda _: self.submit(self.llm, llm.Request(history, 30), on_token))

        def on_token(output):
            reply.tokens += output.token is not None
            if reply.dry_at:
                self.llm.take(llm.Pace(output.stream, reply.dry_at - CLAUSE_SECONDS))
            speak()

        def speak():
            if not reply.speaking and reply.sentences < 3 and reply.tokens >= SENTENCE_ENDS[reply.sentences]:
                prompt = Prompt([[1] * 17] * 10, [], None)
                stream = self.submit(self.tts, tts.Request(prompt, max_frames=SENTENCE_FRAMES), on_audio)
                reply.speaking, reply.sentences = True, reply.sentences + 1
                if reply.dry_at:
                    self.tts.take(tts.Pace(stream, 0, reply.dry_at))

        def on_audio(output):
            if not reply.dry_at:
                self.ready.append(self.device.now - pause)
            self.gaps += 0 < reply.dry_at < self.device.now
            frames = len(np.frombuffer(output.samples, np.float32))  # this device makes one sample per frame
            reply.dry_at = max(reply.dry_at, self.device.now) + frames * FRAME_SECONDS
            if output.stop:
                reply.speaking = False
                speak()

        return [(pause - 2.4, prepare), *((pause - 0.6 * n, caption) for n in (1, 2, 3)), (pause, paused)]


@pytest.mark.parametrize(("callers", "p95"), [(1, 0.06), pytest.param(100, 0.2, marks=pytest.mark.slow)])
def test_replies_are_ready_in_time_and_no_stream_underruns(callers, p95):
    crowd = Crowd(callers, seconds=30).run()
    assert len(crowd.ready) >= 2 * callers and not crowd.gaps
    assert np.percentile(crowd.ready, 95) < p95
