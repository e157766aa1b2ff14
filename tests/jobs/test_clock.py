import math
import threading
from queue import SimpleQueue

from s2s.jobs.clock import SystemClock
from tests.clock import ManualClock


def test_timers_run_in_order_and_never_early_whatever_the_others_do():
    clock, ran = SystemClock(), SimpleQueue()
    distant = clock.call_at(math.inf, lambda: ran.put("distant"))
    due = clock.now() + 0.02
    clock.call_at(due, lambda: ran.put(("late", clock.now() >= due)))
    clock.call_at(due, lambda: 1 / 0)
    clock.call_at(due, lambda: ran.put("last"))
    assert [ran.get(timeout=5), ran.get(timeout=5)] == [("late", True), "last"]
    distant.cancel()


def test_the_thread_ends_when_the_last_timer_is_cancelled():
    clock, before, ran = SystemClock(), set(threading.enumerate()), []
    timer = clock.call_at(clock.now() + 3600, lambda: ran.append(1))
    (thread,) = (t for t in set(threading.enumerate()) - before if t.name == "s2s-clock")
    timer.cancel()
    thread.join(5)
    assert not thread.is_alive()
    assert not ran


def test_a_timer_that_is_set_too_late_for_an_advance_still_runs():
    clock, ran = ManualClock(), SimpleQueue()
    due = clock.now() + 60
    clock.advance(60)
    clock.call_at(due + 1, lambda: ran.put("early"))
    clock.call_at(due, lambda: ran.put(clock.now()))
    assert ran.get(timeout=30) == due
    assert clock.pending == [1]
