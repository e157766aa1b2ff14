"""One thread runs the VAD for every call, and wakes a call only for frames that matter."""

import threading
from queue import SimpleQueue

import numpy as np
import pytest

from s2s import Handler, Job, events
from s2s.audio.vad import FrameVAD
from s2s.call.listener import Receiver, SharedVAD
from s2s.call.rules import Rules
from tests.call.rig import caller  # noqa: F401
from tests.fakes import quiet
from tests.waiting import wait_until

SIZE = 512


class LoudnessVAD(FrameVAD):
    frame_size = SIZE

    def __init__(self):
        self.batches, self.running = [], threading.Event()
        self.running.set()

    def new_state(self):
        return None

    def detect(self, frames, states):
        self.running.wait()
        self.batches.append(len(frames))
        if frames.min() < -9:
            raise ValueError("broken")
        return (np.abs(frames).max(axis=1) > 0.1).astype(float).tolist()


class Line:
    def __init__(self, shared):
        self.job, self.out, self.muted = Job(), SimpleQueue(), False
        self.listener = shared.listen(
            self.job, Receiver(lambda: self.muted, self.out.put, self.out.put, print)
        )

    def get(self, count):
        return [self.out.get(timeout=30) for _ in range(count)]


@pytest.fixture
def lines():
    vad = LoudnessVAD()
    shared = SharedVAD(vad)
    made = [Line(shared) for _ in range(12)]
    yield vad, made
    for line in made:
        line.job.cancel()


def test_calls_share_a_pass_and_each_gets_its_own_audio_and_commands_in_order(lines):
    vad, lines = lines
    vad.running.clear()
    audio = np.random.default_rng(0).uniform(-1, 1, (len(lines), 4 * SIZE)).astype(np.float32)
    for line, samples in zip(lines, audio, strict=True):
        for item in (samples[:700], print, samples[700:]):
            line.listener.put(item)
    vad.running.set()
    for line, samples in zip(lines, audio, strict=True):
        first, command, *rest = line.get(5)
        assert command is print
        assert np.array_equal(np.concatenate([it.audio.samples for it in (first, *rest)]), samples)
    assert max(vad.batches) == len(lines)


def test_a_mute_silences_the_audio_that_still_waits(lines):
    vad, (line, *_) = lines
    vad.running.clear()
    line.listener.put(np.ones(3 * SIZE, np.float32))
    line.muted = True
    vad.running.set()
    assert not any(it.audio.samples.any() or it.probability for it in line.get(3)[1:])


def test_a_failed_pass_is_reported_to_its_calls_and_the_others_go_on(lines):
    _, (first, second, *_) = lines
    first.listener.put(np.full(SIZE, -10, np.float32))
    assert first.get(1)[0].stage == "vad"
    second.listener.put(np.ones(SIZE, np.float32))
    assert second.get(1)[0].probability == 1


def test_a_call_has_the_same_turns_on_the_shared_thread_as_on_its_own(caller):  # noqa: F811
    def turns(**stages):
        user = caller(rules=Rules(respond=False), vad=LoudnessVAD(), **stages)
        for pause in (0.1, 0.37, 2.5):
            user.call.hear(quiet(pause))
            user.say("Hello there.", then=3)
        user.wait(events.TurnCommitted, 3)
        wait_until(user.call.settled)
        return [(it.text, it.start, it.end) for it in user.all(events.TurnCommitted)]

    class Unchanged(Handler):
        def process(self, items, job):
            yield from items

    assert turns() == turns(before_vad=[Unchanged()])
