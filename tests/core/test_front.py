import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import DONE
from tests.support.studies import definition, fails, judged, point, works
from tuner.core.config import Config
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.launch import Launch, Outcome


def launches(*outcomes, flag="x"):
    return [
        Launch(
            number=n,
            purpose="search" if n else "baseline",
            config=Config(flags={flag: n} if n else {}),
            started_at=0,
            outcome=outcome,
        )
        for n, outcome in enumerate(outcomes)
    ]


def goal(prefer="throughput", **slo):
    return Goal(slo=slo, objectives=["throughput", "e2e_p95_ms"], prefer=prefer)


def pairs(found):
    return [(c.point.metrics["throughput"], c.point.metrics["e2e_p95_ms"]) for c in found]


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), max_size=25), st.integers(1, 13))
def test_the_front_is_exactly_what_meets_the_slo_and_nothing_beats(measured, limit):
    wanted = goal(e2e_p95_ms=limit)
    front = pareto_front(candidates(launches(*(works(*pair) for pair in measured)), wanted), wanted)
    feasible = {pair for pair in measured if pair[1] <= limit}
    unbeaten = {a for a in feasible if not any(b != a and b[0] >= a[0] and b[1] <= a[1] for b in feasible)}
    assert pairs(front) == sorted(unbeaten, reverse=True)


@pytest.mark.parametrize(
    ("prefer", "picked"), [("throughput", (100, 1000)), ("latency", (10, 100)), ("balanced", (80, 300))]
)
def test_prefer_picks_a_point(prefer, picked):
    pool = candidates(launches(works(100, 1000), works(10, 100), works(80, 300), works(50, 400)), goal())
    assert pairs([preferred(pool, goal(prefer))]) == [picked]


def result_of(*outcomes, **keys):
    return judged(definition(search={"flags": {"x": [1, 2, 3]}}, **keys), launches(*outcomes), DONE)


def test_a_gain_is_unconfirmed():
    result = result_of(works(100), works(250))
    assert (result.verdict, result.best.trial, result.gain.ratio, result.exit_status) == (
        "unconfirmed",
        1,
        2.5,
        0,
    )


def test_a_gain_inside_the_noise_keeps_the_baseline():
    result = result_of(works(100), works(104))
    assert (result.verdict, result.best) == ("keep_baseline", result.baseline)


def test_a_latency_gain_is_a_ratio_above_one():
    assert result_of(works(100, 400), works(50, 100), prefer="latency").gain.ratio == 4


@pytest.mark.parametrize("baseline", [fails("out_of_memory"), works(500, 900)])
def test_a_baseline_that_fails_or_misses_the_slo_is_rescued(baseline):
    result = result_of(baseline, works(50, 100), slo={"e2e_p95_ms": 200})
    assert (result.verdict, result.best.trial) == ("rescued", 1)


def test_when_nothing_meets_the_slo_the_nearest_miss_is_named():
    result = result_of(works(100, 900), works(50, 300), slo={"e2e_p95_ms": 200})
    assert (result.verdict, result.best, result.exit_status) == ("nothing_works", None, 3)
    assert (result.nearest_miss.trial, result.nearest_miss.broken_limits) == (1, ["e2e_p95_ms"])


def test_points_of_an_engine_that_died_or_dropped_requests_are_not_offered():
    died = fails("engine_crash").model_copy(update={"points": [point(900)]})
    dropped = Outcome(points=[point(800, error_rate=0.2)])
    assert [p.trial for p in result_of(works(100), died, dropped).front] == [0]


def test_a_config_that_the_space_no_longer_allows_is_not_offered():
    result = result_of(works(100), works(110), works(120), works(130), works(900))
    assert result.best.trial == 3
    assert "Trial 4" in result.warnings[-1]


def test_the_best_lossless_config_is_shown_beside_a_lossy_winner():
    space = definition(search={"flags": {"kv-cache-dtype": [1]}})
    result = judged(space, launches(works(100), works(200), flag="kv-cache-dtype"), None)
    assert (result.best.trial, result.best_lossless.trial) == (1, 0)
