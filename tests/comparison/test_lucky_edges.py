"""Noise moves the most load that a config holds, and that is no gain."""

import pytest

from tests.support.confirmations import simulate_an_edge


def test_a_slow_trial_does_not_cost_the_baseline_its_edge():
    assert simulate_an_edge(0, 2, noise=0, first_slowness=1.1).verdict == "keep_baseline"


@pytest.mark.parametrize("seed", [22, 66, 79, 80, 86, 145, 166, 192, 198, 245])
def test_a_lucky_edge_is_no_gain(seed):
    """On these seeds, one of eight equal configs holds far more users than the baseline in its trial."""
    assert simulate_an_edge(seed, 8).verdict == "keep_baseline"
