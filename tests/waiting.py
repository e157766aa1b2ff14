"""Waiting for something that another thread or process does."""

import time


def wait_until(condition, timeout=30, pause=0.001):
    """Returns the first true value of `condition()`. The timeout is long: only a failing test reaches it."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(pause)
    return result
