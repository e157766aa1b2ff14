"""How `scripts/test` runs several tests at once, without disturbing those that play audio.

The `time_critical` tests form one lane: a single worker runs them, one at a time. The other workers take the
rest a file at a time, at a low priority, so they get only the CPU time that the first lane leaves.
"""

import os

import pytest

LOW_PRIORITY = 10  # a niceness: about a tenth of a busy core, so that no test starves
LOW_PRIORITY_TIMEOUT = 900  # seconds: a slow test can take six times as long there as it does alone


def is_time_critical(item):
    return item.get_closest_marker("time_critical") is not None


def pytest_collection_modifyitems(items):
    # That lane goes first, because a worker that has lowered its priority cannot raise it again.
    items.sort(key=is_time_critical, reverse=True)
    for item in items:
        lane = "time_critical" if is_time_critical(item) else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(lane))
        marks = {mark.name for mark in item.iter_markers()}
        if "slow" in marks and not marks & {"time_critical", "timeout"}:
            item.add_marker(pytest.mark.timeout(LOW_PRIORITY_TIMEOUT))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if not is_time_critical(item):
        os.nice(max(0, LOW_PRIORITY - os.nice(0)))  # new threads and processes inherit it
