import threading

import pytest

from tests.call.rig import caller  # noqa: F401
from tests.clock import ManualClock


@pytest.fixture
def jam(caller):  # noqa: F811
    """Waiting on it is like being stuck in native code: no cancel ends it."""
    yield (released := threading.Event())
    released.set()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def hang(clock, jam):
    """A handler calls this to hang while `seconds` pass on the clock, which takes no real time."""
    one_at_a_time = threading.Lock()

    def hang(seconds=1.2):
        with one_at_a_time:
            clock.advance(seconds)
        jam.wait()

    return hang
