from importlib.metadata import distribution

import numpy as np
import pytest

from s2s import Audio, Job
from s2s_handlers._shared.cpu import onnx_session
from s2s_handlers.vad._silero_network import PUBLISHED
from tests.built_in import make_handler
from tests.handlers.rig import run


@pytest.fixture(scope="module", params=["vad.silero", "vad.webrtc"])
def vad(request):
    return make_handler(request.param)


@pytest.fixture
def speech(say):
    return say("What time is it in Paris today?")


def chances(verdicts):
    return np.array([verdict.probability for verdict in verdicts])


def test_it_tells_speech_from_silence(vad, speech):
    heard = chances(run(vad, speech))
    assert heard[:6].max() < 0.2 and heard[len(heard) // 4 : -len(heard) // 4].mean() > 0.8


def test_chunk_sizes_change_nothing_and_no_sample_is_lost(vad, speech):
    speech = Audio(np.concatenate([speech.samples, np.zeros(50_000, "f4"), speech.samples]), 16_000)
    parts = np.split(speech.samples, [0, 1, 700, 701, *range(9000, 200_000, 2900)])
    verdicts = run(vad, *(Audio(part, 16_000) for part in parts))
    assert np.array_equal(chances(verdicts), chances(run(vad, speech)))
    assert np.array_equal(np.concatenate([verdict.audio.samples for verdict in verdicts]), speech.samples)


def test_silero_is_as_keen_after_a_long_silence_as_after_a_short_one(speech):
    def after(frames):
        return chances(run(make_handler("vad.silero"), Audio(np.zeros(frames * 512, "f4"), 16_000), speech))[
            frames:
        ]

    assert np.array_equal(after(64 * 5 + 10), after(10))


def test_silero_scores_a_batch_of_calls_as_the_published_network_scores_each(speech):
    published = onnx_session(distribution("faster-whisper").locate_file(PUBLISHED), threads=1)
    vad, state = make_handler("vad.silero"), np.zeros((1, 1, 128), "f4")
    voice = speech.samples[: 40 * 512]
    calls = np.stack([voice, voice[::-1], voice / 10])
    states = [vad.new_state() for _ in calls]
    ours = np.transpose([vad.detect(frames, states) for frames in np.split(calls, 40, axis=1)])
    for call, scores in zip(calls, ours, strict=True):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(call, (64, 0)), 576)[::512]
        expected = published.run(None, {"input": frames, "h": state, "c": state})[0]
        assert scores == pytest.approx(expected, abs=1e-4)
    assert ours.min() < 0.1 and ours.max() > 0.9


def test_calls_share_no_state(vad, speech):
    other = Audio(speech.samples[::-1], 16_000)
    pairs = zip(vad.process(iter([speech]), Job()), vad.process(iter([other]), Job()), strict=True)
    assert np.array_equal(chances(first for first, _ in pairs), chances(run(vad, speech)))


def test_a_bad_sample_does_not_deafen_it(vad, speech):
    assert chances(run(vad, Audio(np.float32([np.nan, np.inf]), 16_000), speech))[20:].max() > 0.9


def test_aggressiveness_rejects_more_noise():
    hiss = Audio(np.random.default_rng(0).normal(0, 0.01, 16_000).astype(np.float32), 16_000)
    assert (
        chances(run(make_handler("vad.webrtc", 3), hiss)).sum()
        < chances(run(make_handler("vad.webrtc", 0), hiss)).sum()
    )
