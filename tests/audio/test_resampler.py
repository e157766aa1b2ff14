import tracemalloc

import numpy as np
import pytest

from s2s import Audio
from s2s.audio import Resampler

RATES = [
    (8_000, 16_000),
    (24_000, 16_000),
    (48_000, 16_000),
    (24_000, 8_000),
    (44_100, 16_000),
    (22_050, 24_000),
    (44_101, 16_000),
    (8_001, 48_000),
]


def tone(hertz, rate, seconds=0.3):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate).astype(np.float32)


def converted(chunks, source_rate, rate):
    resampler = Resampler(rate)
    return np.concatenate([*(resampler.convert(Audio(it, source_rate)) for it in chunks), resampler.flush()])


@pytest.mark.parametrize(("source_rate", "rate"), RATES)
def test_a_tone_keeps_its_length_and_shape_however_it_is_cut(source_rate, rate):
    samples = tone(1000, source_rate)
    cuts = np.sort([0, 1, 2, *np.random.default_rng(0).integers(len(samples), size=30)])
    output = converted(np.split(samples, cuts), source_rate, rate)
    assert len(output) == round(len(samples) * rate / source_rate)
    assert output == pytest.approx(converted([samples], source_rate, rate), abs=1e-6)
    middle = slice(rate // 100, rate // 4)
    assert np.abs(output[middle] - tone(1000, rate)[middle]).max() < 0.001


@pytest.mark.parametrize(("source_rate", "rate"), RATES)
def test_it_holds_back_two_milliseconds_at_most(source_rate, rate):
    resampler, chunk = Resampler(rate), Audio(tone(1000, source_rate, 0.02), source_rate)
    seconds = np.cumsum([len(resampler.convert(chunk)) / rate for _ in range(20)])
    assert seconds == pytest.approx(np.arange(1, 21) * chunk.seconds, abs=0.0021)


@pytest.mark.parametrize("source_rate", [8_000, 24_000, 44_100, 48_000])
def test_with_a_delay_each_packet_comes_out_whole_and_the_sound_is_the_same(source_rate):
    resampler, samples = Resampler(16_000, delay=True), tone(1000, source_rate)
    packets = [resampler.convert(Audio(it, source_rate)) for it in np.split(samples, 15)]
    assert {len(it) for it in packets} == {320}
    output = np.concatenate([*packets, resampler.flush()])
    delay = len(output) - 15 * 320
    assert 0 < delay <= 32
    # At 44.1 kHz the delay is not a whole number of samples.
    assert output[delay:][160:-160] == pytest.approx(tone(1000, 16_000)[160:-160], abs=0.15)


@pytest.mark.parametrize("source_rate", [48_000, 44_100, 44_101])
def test_what_the_new_rate_cannot_hold_is_filtered_out(source_rate):
    assert np.abs(converted([tone(10_000, source_rate)], source_rate, 16_000)[100:-100]).max() < 0.001


def test_a_change_of_rate_loses_nothing():
    resampler = Resampler(16_000)
    rates = [24_000, 16_000, 44_100, 8_000]
    parts = [resampler.convert(Audio(tone(440, rate, 0.1), rate)) for rate in rates]
    assert sum(map(len, [*parts, resampler.flush()])) == 4 * 1600


def test_an_odd_rate_needs_little_more_memory_than_its_audio():
    samples = tone(440, 191_999, 2)
    tracemalloc.start()
    try:
        converted([samples], 191_999, 16_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < samples.nbytes + 4_000_000
