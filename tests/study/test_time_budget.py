"""How much of a time budget the search leaves for the confirmation."""

import pytest

from tests.support.studies import definition, point, works
from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.study.time_budget import reserved_seconds


def searched(gain, confirm=True):
    """A study whose launches take 100 s."""
    study = definition(confirm=confirm, soak="30s", workload={"concurrency": 8}, search={"flags": {"x": [1]}})
    times = {"started_at": 0, "ended_at": 100}
    return study, [
        Launch(number=0, purpose="baseline", config=Config(), outcome=works(100), **times),
        Launch(number=1, purpose="search", config=Config(flags={"x": 1}), outcome=works(100 * gain), **times),
    ]


@pytest.mark.parametrize("gain", [1, 1.1, 2])
def test_a_long_budget_keeps_three_rounds_and_a_whole_soak(gain):
    assert reserved_seconds([searched(gain)], 10_000) == 6 * 100 + 3 * 30


@pytest.mark.parametrize(("gain", "relaunches_s"), [(1, 150), (1.1, 400), (2, 250)])
def test_in_a_short_budget_a_small_lead_gets_the_most_and_no_lead_the_least(gain, relaunches_s):
    assert reserved_seconds([searched(gain)], 1000) == relaunches_s + 90


def test_each_study_that_confirms_is_reserved_for_within_its_share():
    studies = [searched(1.1), searched(2), searched(2, confirm=False)]
    assert reserved_seconds(studies, 2400) == (320 + 80) + (250 + 80)


def test_at_a_fixed_rate_a_lead_in_latency_gets_its_round():
    _, launches = searched(1)
    for launch, latency in zip(launches, (300, 100), strict=True):
        launch.outcome.points[:] = [Point(request_rate=2, metrics=point(100, latency).metrics, requests=100)]
    study = definition(confirm=True, workload={"request_rate": 2}, search={"flags": {"x": [1]}})
    assert reserved_seconds([(study, launches)], 800) == 250
