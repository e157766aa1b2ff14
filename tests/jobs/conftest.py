import threading

import pytest

from tests.call.rig import caller  # noqa: F401


@pytest.fixture
def jam(caller):  # noqa: F811
    """Waiting on it is like being stuck in native code: no cancel ends it."""
    yield (released := threading.Event())
    released.set()
