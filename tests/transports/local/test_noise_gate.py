import numpy as np
import pytest

from s2s import Audio
from s2s.audio import resample
from s2s.call.apology import recording
from s2s.transports.local.noise_gate import NoiseGate

RATE, STEP = 48_000, 4800


def room(kind, seconds=20):
    white = np.random.default_rng(0).normal(size=seconds * RATE)
    hum = np.sin(2 * np.pi * 50 * np.arange(len(white)) / RATE)
    return {"hiss": white, "hum": 14 * hum + white / 10, "digital silence": 0 * white}[kind]


def passed(samples):
    gate, steps = NoiseGate(), samples.reshape(-1, STEP)
    return [block for index, step in enumerate(steps) for block in gate.filter([index], step)]


@pytest.mark.parametrize("kind", ["hiss", "hum", "digital silence"])
def test_steady_noise_is_held_back_and_a_faint_voice_in_it_comes_whole(kind):
    noise, voice = room(kind), resample(Audio(recording().samples, 16_000), RATE).samples
    assert passed(noise) == []
    noise[10 * RATE : 10 * RATE + len(voice)] += (
        voice / voice.std()
    )  # as loud as the hiss, 20 dB under the hum
    steps = passed(noise)
    assert steps == list(range(steps[0], steps[-1] + 1))
    assert steps[0] <= 95 and 125 <= steps[-1] < 150


def test_a_fan_that_is_switched_on_is_soon_ignored():
    noise = room("hiss")
    noise[5 * RATE :] *= 10
    assert 50 in passed(noise) and max(passed(noise)) < 125
