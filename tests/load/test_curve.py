import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.studies import point
from tuner.core.goal import Goal
from tuner.core.point import Point
from tuner.load.arrival_search import SpeedSearch
from tuner.load.curve import FINE, LoadSearch
from tuner.load.early_stop import is_out_of_reach


def searched(search, capacity):
    """Throughput levels off at `capacity` users, and latency is the number of users."""
    curve = []
    while load := search.next(curve):
        assert load.concurrency not in [each.concurrency for each in curve]
        curve.append(point(min(load.concurrency, capacity), load.concurrency, load.concurrency))
    return search.answer(curve), len(curve)


@given(st.integers(1, 3000), st.none() | st.integers(1, 4096), st.booleans())
def test_the_edge_of_the_slo_is_found_within_five_percent_from_any_start(edge, start, single):
    found, levels = searched(LoadSearch({"e2e_p95_ms": edge}, start, FINE, single), math.inf)
    assert edge / 1.05 <= found <= edge
    assert levels <= 18


@given(st.integers(1, 2000), st.none() | st.integers(1, 4096), st.booleans())
def test_the_knee_is_found_from_any_start(capacity, start, single):
    found, _ = searched(LoadSearch({}, start, FINE, single), capacity)
    assert 0.9 * capacity <= found <= 1.05 * capacity


def test_a_good_start_saves_levels_and_an_unreachable_slo_has_no_answer():
    slo = {"e2e_p95_ms": 200}
    assert (
        searched(LoadSearch(slo, 195, FINE), math.inf)[1]
        <= 5
        < searched(LoadSearch(slo, None, FINE), math.inf)[1]
    )
    assert searched(LoadSearch({"e2e_p95_ms": 0.5}, 30), math.inf)[0] is None


@pytest.mark.parametrize(
    ("second", "stops"), [(point(11, 400, 4), True), (point(39, 110, 4), False), (point(70, 60, 4), False)]
)
def test_a_slow_start_is_stopped_only_if_it_does_not_scale(second, stops):
    goal = Goal(slo={}, objectives=["throughput", "e2e_p95_ms"], prefer="throughput")
    assert (
        is_out_of_reach([point(10, 100, 1), second], 64, [point(20, 50, 1), point(60, 70, 4)], goal) == stops
    )


@given(st.floats(0.13, 500), st.none() | st.floats(0.2, 300).map(lambda start: round(start, 1)))
def test_the_fastest_speed_within_the_slo_is_found_from_any_start(edge, start):
    search, curve = SpeedSearch({"e2e_p95_ms": edge}, start), []
    while load := search.next(curve):
        assert load.speed not in [point.speed for point in curve]
        curve.append(Point(speed=load.speed, metrics={"e2e_p95_ms": load.speed, "error_rate": 0}))
    assert edge / 1.065 <= search.answer(curve) <= edge
    assert len(curve) <= 16
