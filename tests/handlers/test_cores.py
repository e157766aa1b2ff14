import threading

import pytest

from s2s_handlers._shared.cpu import Cores, Urgency
from tests.waiting import wait_until


def test_the_most_urgent_step_goes_next():
    cores, order, threads = Cores(2), [], []

    def step(urgency):
        with cores.claim(2, urgency):
            order.append(urgency)

    with cores.claim(1, Urgency.THINKING):
        for urgency in sorted(Urgency, reverse=True):
            threads.append(threading.Thread(target=step, args=[urgency]))
            threads[-1].start()
        wait_until(lambda: len(cores._waiting) == len(threads))
        assert not order
    for thread in threads:
        thread.join()
    assert order == sorted(Urgency)


def test_steps_that_fit_run_together_and_a_failed_one_frees_its_cores():
    cores = Cores(4)
    with pytest.raises(KeyError), cores.claim(2, Urgency.HEARING), cores.claim(2, Urgency.PREPARING):
        raise KeyError
    with cores.claim(99, Urgency.PREPARING), cores.claim(0, Urgency.THINKING):
        assert cores._free == 0


def test_the_threads_option_overrides_the_budget():
    assert (Cores(2).budget(None), Cores(64).budget(None), Cores(64).budget(12)) == (2, 4, 12)
