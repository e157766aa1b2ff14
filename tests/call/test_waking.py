"""Frames that change nothing wait in batches, since waking the call's thread is costly."""

import pytest

from s2s import events
from s2s.call.call_thread import CallThread
from s2s.call.rules import Rules
from tests.clock import ManualClock
from tests.fakes import quiet, tone
from tests.waiting import wait_until

FRAME = 0.032
SPEECH, SILENCE = tone(FRAME, level=0.2), quiet(FRAME)


@pytest.fixture
def wakes(monkeypatch):
    """One entry for each task that a call's thread has finished, and one for its start."""
    done, wait = [], CallThread.wait_for_task
    monkeypatch.setattr(CallThread, "wait_for_task", lambda self: done.append(1) or wait(self))
    return done


def stream(user, frame, count):
    """As a microphone does: a frame at a time, each in its own 32 ms."""
    for _ in range(count):
        user.call.clock.advance(FRAME)
        user.call.hear(frame)
        wait_until(lambda: not user.call.backlog)


@pytest.mark.parametrize(("frame", "most"), [(SILENCE, 8), (SPEECH, 24)])
def test_steady_silence_or_speech_seldom_wakes_the_thread(caller, wakes, frame, most):
    user = caller(clock=ManualClock())
    stream(user, frame, 6)
    before = len(wakes)
    stream(user, frame, 96)
    assert 0 < len(wakes) - before <= most


@pytest.mark.parametrize("frames", [9, 13])
def test_latency_counts_from_when_the_last_speech_arrived(caller, frames):
    user = caller(clock=ManualClock())
    stream(user, SPEECH, frames)
    stream(user, SILENCE, 2)
    user.wait(events.PartialTranscript)
    user.call.hear(quiet(0.5))
    assert user.wait(events.ReplySounding, playing=True).delays.vad_ms == 64


def test_the_length_limit_is_not_delayed(caller):
    user = caller(clock=ManualClock(), rules=Rules(max_turn=0.4))
    stream(user, SPEECH, 13)
    assert user.wait(events.TurnCommitted).capped


def test_a_caption_is_not_delayed(caller):
    user = caller(clock=ManualClock(), rules=Rules(captions=True))
    stream(user, SPEECH, 21)  # the turn opens on the second frame, and a caption is due 0.6 s later
    assert user.wait(events.PartialTranscript).text == "Hello there."
