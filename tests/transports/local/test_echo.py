import numpy as np
import pytest

from s2s.transports.local import echo
from s2s.transports.local.devices import RATES


def babble(seed, seconds, rate):
    """Syllables of a buzz whose pitch wanders, with some breath."""
    random = np.random.default_rng(seed)
    time = np.arange(seconds * rate) / rate

    def wander(low, high):
        return np.interp(time * 8, np.arange(seconds * 8 + 1), random.uniform(low, high, seconds * 8 + 1))

    phase = 2 * np.pi * np.cumsum(wander(110, 240)) / rate
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 15))
    return (0.2 * (buzz + random.normal(0, 0.02, len(time))) * wander(0.1, 1)).astype(np.float32)


def delayed(samples, seconds, rate):
    return np.pad(samples, (round(seconds * rate), 0))[: len(samples)]


def cancel(heard, played, rate):
    canceller = echo.EchoCanceller(rate)
    blocks = zip(heard.reshape(-1, rate // 100), played.reshape(-1, rate // 100), strict=True)
    return np.concatenate([canceller.process(*pair) for pair in blocks])


def decibels(part, whole):
    return 20 * np.log10(part.std() / whole.std() + 1e-9)


@pytest.mark.parametrize("rate", RATES)
def test_echo_goes_from_the_first_second_at_every_rate(rate):
    played = babble(0, 1, rate)
    heard = delayed(played, 0.1, rate) / 4
    assert decibels(cancel(heard, played, rate), heard) < -25


def test_the_gate_covers_a_jump_in_the_delay(monkeypatch, rate=16_000):
    played, jump = babble(0, 5, rate), 4 * rate
    heard = np.r_[delayed(played, 0.1, rate)[:jump], delayed(played, 0.06, rate)[jump:]] / 4
    after = slice(jump + rate // 10, None)
    assert decibels(cancel(heard, played, rate)[after], heard) < -30
    monkeypatch.setattr(echo, "_ECHO_CORRELATION", 2)
    assert decibels(cancel(heard, played, rate)[after], heard) > -20


@pytest.mark.parametrize("echo_gain", [0, 0.25])
def test_a_voice_over_the_speaker_gets_through(echo_gain, rate=16_000):
    played, voice = babble(0, 4, rate), babble(1, 1, rate)
    heard = delayed(played, 0.1, rate) * echo_gain + np.pad(voice, (3 * rate, 0))
    assert decibels(cancel(heard, played, rate)[3 * rate :], voice) > -6


def test_echo_whose_delay_drifts_as_the_stream_starts_stays_out(monkeypatch, rate=16_000):
    monkeypatch.setattr(echo, "_ECHO_CORRELATION", 2)  # as in the hissed sounds of real speech
    played, steps = babble(0, 3, rate), np.arange(3 * rate)
    heard = np.interp(steps * 0.995 - 0.09 * rate, steps, played, left=0).astype("f4") / 4
    assert decibels(cancel(heard, played, rate)[rate // 4 :], heard) < -50
    monkeypatch.setattr(echo, "_SETTLING", 0)
    assert decibels(cancel(heard, played, rate)[rate // 4 :], heard) > -40


def after_settling(heard, played, dropout_at=None):
    """What gets through after the first 4.5 s."""
    canceller, blocks = echo.EchoCanceller(16_000), []
    for number, pair in enumerate(zip(heard.reshape(-1, 160), played.reshape(-1, 160), strict=True)):
        if number == dropout_at:
            canceller.note_dropout()
        blocks.append(canceller.process(*pair))
    return np.concatenate(blocks[450:])


def blurred(heard, start, strength, rate=16_000):
    """For 0.2 s it is less like what was played, and hardly louder."""
    span, heard = slice(round(start * rate), round((start + 0.2) * rate)), heard.copy()
    hiss = np.random.default_rng(0).normal(size=rate // 5)
    heard[span] += strength * np.diff(heard[span]).std() * hiss
    return heard


def test_no_scrap_of_an_echo_gets_through_where_its_likeness_dips(monkeypatch, rate=16_000):
    played = babble(0, 6, rate)
    heard = blurred(delayed(played, 0.1, rate) / 4, 5, strength=0.6)
    assert not after_settling(heard, played).any()
    monkeypatch.setattr(echo, "_STILL_ECHO_CORRELATION", echo._ECHO_CORRELATION)
    assert after_settling(heard, played).any()


@pytest.mark.parametrize(("dropout_at", "passes"), [(None, True), (500, False), (300, True)])
def test_for_two_seconds_after_a_dropout_a_sound_must_be_louder_than_the_echo(
    dropout_at, passes, rate=16_000
):
    played = babble(0, 7, rate)
    heard = blurred(delayed(played, 0.1, rate) / 4, 6, strength=2)
    assert after_settling(heard, played, dropout_at).any() == passes


def test_a_voice_gets_through_a_second_after_a_dropout(rate=16_000):
    played, voice = babble(0, 7, rate), babble(1, 1, rate)
    heard = delayed(played, 0.1, rate) / 4 + np.pad(voice, (6 * rate, 0))
    assert decibels(after_settling(heard, played, dropout_at=500)[-rate:], voice) > -6


def test_taking_out_the_headphones_does_not_let_the_echo_in(rate=16_000):
    played = babble(0, 4, rate)
    heard = delayed(played, 0.1, rate) / 4
    heard[: 2 * rate] = 0
    assert decibels(cancel(heard, played, rate)[2 * rate + rate // 10 :], played / 4) < -25


@pytest.mark.parametrize("playing", [True, False])
def test_a_dropout_deafens_it_briefly_and_only_while_the_speaker_plays(playing, rate=16_000):
    canceller, voice = echo.EchoCanceller(rate), babble(1, 1, rate).reshape(100, -1)
    canceller.process(voice[0], babble(0, 1, rate)[:160] * playing)
    canceller.note_dropout()
    passed = [canceller.process(block, block * 0).any() for block in voice]
    assert passed[10] != playing
    assert passed[90]
