"""The benchmark of device time, on one simulated night."""

from benchmarks.device_time.night import simulate
from benchmarks.device_time.scenes import ALL_SCENES


def test_a_large_gain_takes_few_levels_and_one_round_to_confirm():
    night = simulate(ALL_SCENES["short-requests"], 0)
    assert night["verdict"] == "improved"
    assert night["answer"] > 4600
    assert night["relaunches"] == 2
    assert night["levels"] < 4 * night["trials"]
