"""What counts towards a step's timeout. The clock moves only when the test moves it."""

from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from s2s import Job
from s2s.jobs.chain import Chain, Link
from s2s.jobs.step import Run
from s2s.jobs.timeouts import LOADING_TIMEOUT, Watchdog, WithTimeout


@pytest.fixture
def run(clock):
    """Runs `process` with a timeout of 1 s. Returns its outputs, and its error or None."""

    def run(process, items=(), on_output=lambda: None, ready=True):
        outputs, ended = [], SimpleQueue()

        def sink(output):
            on_output()
            outputs.append(output)

        step = WithTimeout(Run(process), Watchdog(clock), SimpleNamespace(ready=ready), 1, max_seconds=10)
        Chain(Job(), [Link("llm", step)], items, sink, ended.put)
        error = ended.get(timeout=30)
        return outputs, error and str(error)

    return run


TIMED_OUT = [], "llm failed: it timed out"


@pytest.mark.parametrize(
    ("ready", "seconds", "result"),
    [
        (True, 0.9, (["done"], None)),
        (True, 1.2, TIMED_OUT),
        (False, LOADING_TIMEOUT, (["done"], None)),
        (False, LOADING_TIMEOUT + 1.2, TIMED_OUT),
    ],
)
def test_a_handler_that_is_loading_gets_longer_but_not_for_ever(run, clock, ready, seconds, result):
    def work(items, job):
        clock.advance(seconds)
        yield "done"

    assert run(work, ready=ready) == result


@pytest.mark.parametrize(("rounds", "result"), [(11, (["done"], None)), (12, TIMED_OUT)])
def test_keep_alive_restarts_the_timeout_up_to_a_limit(run, clock, rounds, result):
    def ponder(items, job):
        for _ in range(rounds):
            clock.advance(0.9)
            job.keep_alive()
        yield "done"

    assert run(ponder) == result


def test_waiting_for_a_neighbour_does_not_count(run, clock):
    def slow_input():
        for item in "ab":
            clock.advance(20)
            yield item

    def copy(items, job):
        for item in items:
            clock.advance(0.5)
            yield item

    assert run(copy, slow_input(), on_output=lambda: clock.advance(20)) == (["a", "b"], None)


def test_a_handler_can_ask_how_long_it_has(run, clock):
    def report(items, job):
        clock.advance(0.25)
        yield job.time_left()

    assert run(report) == ([0.75], None)


def test_no_timer_is_left_when_the_work_is_over(run, clock):
    run(lambda items, job: items)
    clock.advance(1)
    assert not clock.pending
