import itertools
import threading
from queue import SimpleQueue

import pytest

from s2s import Job, S2SError, Worker
from s2s.jobs.chain import Chain, Link
from s2s.jobs.channel import Channel
from s2s.jobs.step import Run


def does(process):
    return Run(lambda items, job: process(items))


def start(job, links, items, sink):
    ended = SimpleQueue()
    Chain(job, links, items, sink, ended.put)
    return lambda: ended.get(timeout=30)


def endless(cleaned):
    def count(_):
        try:
            yield from itertools.count()
        finally:
            cleaned.set()

    return Link("source", does(count))


def test_what_a_handler_does_not_take_passes_it_in_order():
    shout = Link(
        "shout", does(lambda items: (item.upper() for item in items)), lambda item: isinstance(item, str)
    )
    out = []
    assert start(Job(), [shout, shout], ["a", 1, "b", 2], out.append)() is None
    assert out == ["A", 1, "B", 2]


def test_a_cancel_frees_a_producer_that_waits_on_a_full_queue():
    job, cleaned = Job(), threading.Event()
    out = Channel(1)
    job.on_cancel(out.close)
    end = start(job, [endless(cleaned), Link("copy", does(iter))], [], out.put)
    assert next(out) == 0
    job.cancel()
    assert end() is None
    assert cleaned.wait(30)


def test_a_failure_stops_what_is_before_it_and_lets_the_rest_finish():
    def two_then_fail(items):
        yield from itertools.islice(items, 2)
        raise S2SError("no more")

    cleaned, out = threading.Event(), []
    links = [endless(cleaned), Link("middle", does(two_then_fail)), Link("copy", does(iter))]
    assert str(start(Job(), links, [], out.append)()) == "middle failed: internal error"
    assert out == [0, 1]
    assert cleaned.wait(30)


def test_a_callback_registered_after_the_cancel_fires_at_once():
    job, fired = Job(), []
    job.cancel()
    job.on_cancel(lambda: fired.append(True))
    assert fired == [True]


def test_a_worker_runs_every_step_on_its_thread_and_a_paused_job_holds_up_nobody():
    worker, threads = Worker("test"), set()

    def steps():
        try:
            while True:
                threads.add(threading.current_thread().name)
                yield "step"
        finally:
            threads.add(f"closed on {threading.current_thread().name}")

    paused, busy = worker.iterate(steps()), worker.iterate(steps())
    next(paused)
    assert list(itertools.islice(busy, 5)) == ["step"] * 5
    paused.close()
    busy.close()
    assert threads == {"s2s-worker-test", "closed on s2s-worker-test"}
    with pytest.raises(ZeroDivisionError):
        worker.call(divmod, 1, 0)
    worker.close()
    with pytest.raises(S2SError, match="closed"):
        worker.call(int)
