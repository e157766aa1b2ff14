"""Two simulated devices, each with its own clock, bursts, late callbacks and dropouts."""

from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
import pytest

from s2s.transports.local.echo import _LONGEST_DELAY, _MUTE_AFTER_DROPOUT
from s2s.transports.local.pairing import PATIENCE, WINDOW, Pairing

BLOCKS = 1500  # all times are in blocks


class Callback(NamedTuple):
    at: float
    kind: str
    sounds_at: float  # when the block begins, in the room
    dropped: bool


def microphone(random, burst, pace, stalls=(), loses=True):
    """After a stall, a sound server delivers what it has kept, and a bare card reports an overrun."""
    start, at, dropped = random.uniform(0, 10), 0, False
    for index in range(BLOCKS):
        due = start + (index // burst + 1) * burst * pace
        resumed = next((end for begin, end in stalls if begin <= due < end), None)
        if resumed and loses:
            dropped = True
            continue
        at = max(at, (resumed or due) + random.uniform(0, 0.5))
        yield Callback(at, "heard", start + index * pace, dropped)
        dropped = False


def speaker(random, burst, buffer, stalls=()):
    """It fills its buffer at once, at the start and after each underrun."""
    for (_, start), (stop, _) in pairwise([(0, random.uniform(0, 10)), *stalls, (BLOCKS, None)]):
        at = 0
        for index in count():
            due = start + max(0, index // burst * burst - buffer)
            if due >= stop:
                break
            at = max(at, due + random.uniform(0, 0.5))
            yield Callback(at, "played", start + index, index == 0 and start > 10)


class Pair(NamedTuple):
    heard_at: float
    delay: float | None  # of the echo behind its reference; None where that is added silence
    wait: float
    shifted: bool


def pair(buffer, heard, played, reports=True):
    heard, pairing, pairs = list(heard), Pairing(buffer), []
    for callback in sorted([*heard, *played], key=lambda callback: callback.at):
        if callback.at > BLOCKS * 0.95:  # one stream ends before the other
            break
        if callback.dropped and reports:
            pairing.note_dropout()
        add = pairing.add_heard if callback.kind == "heard" else pairing.add_played
        for block in add(np.array([callback.sounds_at, callback.at])):
            (heard_at, arrived), played_at = block.heard, block.played[0]
            delay = played_at - heard_at if played_at else None
            pairs.append(Pair(heard_at, delay, callback.at - arrived, block.shifted))
    assert [it.heard_at for it in pairs] == [it.sounds_at for it in heard[: len(pairs)]]
    assert pairs[-1].heard_at > BLOCKS * 0.9
    return pairs


def devices(seed):
    """A buffer's size, and how many blocks each callback thread handles at a time."""
    random = np.random.default_rng(seed)
    buffer = int(random.choice([2, 4, 8, 16]))
    return random, buffer, *map(int, random.integers(1, buffer // 2 + 1, 2))


def unmuted(pairs):
    """Runs of the pairs that the canceller listens to."""
    runs, muted_until = [[]], WINDOW + PATIENCE
    for index, each in enumerate(pairs):
        if each.shifted:
            runs.append([])
            muted_until = max(muted_until, index + _MUTE_AFTER_DROPOUT)
        if index >= muted_until:
            runs[-1].append(each)
    return [run for run in runs if run]


def check(run, buffer, drift=0.0):
    delays = [each.delay for each in run]
    assert min(delays) > -1 and max(delays) < _LONGEST_DELAY / 2
    assert np.abs(np.diff(delays)).max(initial=0) <= abs(drift) + 1e-6
    assert np.median([each.wait for each in run]) < 1
    assert max(each.wait for each in run) <= buffer + 1


@pytest.mark.parametrize("seed", range(20))
def test_on_one_clock_the_delay_never_changes_however_the_callbacks_come(seed):
    random, buffer, burst_in, burst_out = devices(seed)
    pairs = pair(buffer, microphone(random, burst_in, 1), speaker(random, burst_out, buffer))
    assert not any(each.shifted for each in pairs)
    (run,) = unmuted(pairs)
    check(run, buffer)


@pytest.mark.parametrize("seed", range(20))
def test_clocks_that_drift_apart_cost_a_rare_shift(seed):
    random, buffer, burst_in, burst_out = devices(seed)
    drift = random.choice([-0.005, 0.005])  # fifty times that of a poor crystal
    pairs = pair(buffer, microphone(random, burst_in, 1 + drift), speaker(random, burst_out, buffer))
    shifts = sum(second.shifted and not first.shifted for first, second in pairwise(pairs))
    assert shifts <= 1 + BLOCKS * abs(drift) / (buffer // 2 + 1)
    for run in unmuted(pairs):
        check(run, buffer, drift)


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_after_a_dropout_on_either_side_it_is_in_step_again(seed, reports):
    random, buffer, burst_in, burst_out = devices(seed)
    stalls = [(begin, begin + 2 * buffer + random.uniform(0, 100)) for begin in (300, 600, 900)]
    stalls_in, stalls_out = [(stalls, []), ([], stalls), (stalls, stalls)][seed % 3]
    heard = microphone(random, burst_in, 1, stalls_in, loses=not stalls_out or random.random() < 0.5)
    pairs = pair(buffer, heard, speaker(random, burst_out, buffer, stalls_out), reports)

    def in_stall(each):
        """A dropout that nobody reports takes up to two windows to notice."""
        noticed = 0 if reports else 2 * WINDOW + buffer
        return any(begin - buffer - 1 <= each.heard_at <= end + noticed for begin, end in stalls)

    runs = [[]]
    for run in unmuted(pairs):
        for each in run:
            runs.append([]) if in_stall(each) else runs[-1].append(each)
        runs.append([])
    assert sum(map(len, runs)) > BLOCKS / 3
    for run in filter(None, runs):
        check(run, buffer)


def test_a_stream_that_stops_holds_up_neither_the_microphone_nor_memory():
    block, pairing = np.ones(2), Pairing(2)
    assert sum(len(pairing.add_heard(block)) for _ in range(1000)) >= 1000 - 4 - PATIENCE
    pairing = Pairing(2)
    for number in range(1000):
        pairing.add_played(block * number)
    (first,) = pairing.add_heard(block)
    assert first.shifted and first.played[0] >= 1000 - 5 - PATIENCE
