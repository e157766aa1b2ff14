import pytest

from s2s_handlers._shared.capacity import calls_by_speed


@pytest.mark.parametrize(
    ("tries", "calls"),
    [
        ([0.5, 0.025, 0.04], 2),  # a cold start and a busy moment do not count
        ([0.007, 0.007, 0.007], 8),
        ([3, 2], 1),  # a slow model is tried only twice, and still takes a call
    ],
)
def test_the_quickest_try_sets_how_many_calls_fit(tries, calls):
    spent = []
    assert calls_by_speed(0.06, lambda: spent.append(tries[len(spent)]), lambda: sum(spent)) == calls
    assert spent == tries
