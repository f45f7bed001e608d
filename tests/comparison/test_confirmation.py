import math
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.confirmations import scripted, simulate, study
from tests.support.studies import NoStore, definition, drive, fails, point, result_so_far, works
from tuner.comparison.comparison import Comparison
from tuner.comparison.noise import interval
from tuner.core.launch import Answer, Outcome, fault
from tuner.core.point import Point
from tuner.study.experiment import RemainingBudget
from tuner.study.experiments.study import Study


def test_equal_configs_are_rarely_called_improved_and_a_real_gain_nearly_always():
    equal = [simulate(seed, [100] * 10) for seed in range(200)]
    better = [simulate(seed, [100] * 9 + [120]) for seed in range(100)]
    assert sum(result.verdict == "improved" for result in equal) <= 6
    assert sum(result.verdict == "improved" for result in better) >= 85
    assert all(2 <= result.best.launches <= 10 for result in (*equal, *better))


def test_intervals_hold_the_truth_as_often_as_they_say():
    rng = random.Random(0)
    groups = [[[100 * math.exp(rng.gauss(0, 0.05)) for _ in range(3)] for _ in range(2)] for _ in range(1000)]
    spans = [interval(own, [peer]) for own, peer in groups]
    assert fmean(low < 100 < high for low, high in spans) == pytest.approx(0.95, abs=0.02)


@given(st.integers(), st.integers(2, 5))
def test_the_difference_is_students_t(seed, launches):
    from scipy import stats  # slow to import

    rng = random.Random(seed)
    new, old = ([index + rng.random() / 2 for index in range(launches)] for _ in range(2))
    estimate, expected = Comparison.of(new, old), stats.ttest_ind(new, old).confidence_interval()
    assert estimate.mean + estimate.margin() == pytest.approx(expected.high)


def test_a_clear_gain_takes_one_relaunch_a_side(store):
    result = result_so_far(drive(study(store), scripted(x0=[100, 104], x1=[300, 290], x2=[280])))
    assert [each.confirms for each in result.confirmations] == [0, result.best.trial]
    assert (result.verdict, result.best.metrics["throughput"], result.best.launches) == ("improved", 295, 2)
    assert 1 < result.gain.interval[0] < 295 / 102 < result.gain.interval[1]


def test_a_trial_that_its_relaunch_does_not_bear_out_is_left_out_of_the_figures(store):
    done = drive(study(store), scripted(x0=[90, 100, 102], x1=[400, 300, 310], x2=[50]))
    result = result_so_far(done)
    assert [launch.config.flags.get("x") for launch in done.journal.launches[3:]] == [None, 1, None, 1]
    assert (result.verdict, result.best.metrics["throughput"], result.baseline.metrics["throughput"]) == (
        "improved",
        305,
        101,
    )
    assert result.best.intervals["throughput"][0] < 305 < result.best.intervals["throughput"][1]
    assert [(each.metrics["throughput"], each.confirmed) for each in result.front] == [(305, True)]


def test_a_lucky_trial_does_not_survive(store):
    result = result_so_far(drive(study(store), scripted(x0=[100], x1=[130, 99], x2=[50])))
    assert (result.verdict, result.best.trial, len(result.confirmations)) == ("keep_baseline", 0, 4)


def test_the_best_of_several_close_trials_is_found_though_another_was_luckier(store):
    result = result_so_far(drive(study(store), scripted(x0=[100], x1=[114, 100], x2=[110, 111])))
    assert (result.verdict, result.best.flags, result.gain.ratio) == ("improved", {"x": 2}, 1.11)


def test_a_gain_inside_the_noise_stops_at_ten_launches_a_side(store):
    noisy = scripted(x0=[100, *[80, 120] * 5], x1=[130, *[90, 135] * 5], x2=[50])
    result = result_so_far(drive(study(store), noisy))
    assert (result.verdict, len(result.confirmations)) == ("keep_baseline", 20)
    assert any("no gain beyond the noise" in warning for warning in result.warnings)


def test_a_lead_whose_interval_is_above_one_is_not_called_noise(store):
    noisy = scripted(x0=[100, *[94, 106] * 5], x1=[120, *[114, 102] * 5], x2=[50])
    result = result_so_far(drive(study(store), noisy))
    assert result.verdict == "keep_baseline"
    assert any("a gain is likely, but too small" in warning for warning in result.warnings)


def test_of_configs_that_tie_the_one_nearest_the_baseline_wins(store):
    search = {"flags": {"x": [1], "y": [None, 1]}}
    done = drive(
        study(store, search=search), lambda flags: works(100 + 200 * ("x" in flags) + 2 * ("y" in flags))
    )
    assert result_so_far(done).best.flags == {"x": 1}


def test_a_winner_that_dies_is_dropped_and_the_next_takes_over(store):
    result = result_so_far(drive(study(store), scripted(x0=[100], x1=[400, "out_of_memory"], x2=[200])))
    assert (result.verdict, result.best.flags) == ("improved", {"x": 2})
    assert {"x": 1} not in [each.flags for each in result.front]


def test_a_winner_that_misses_the_slo_again_is_dropped(store):
    engine = scripted(x0=[100], x1=[400, works(400, 150)], x2=[50])
    assert result_so_far(drive(study(store, slo={"e2e_p95_ms": 120}), engine)).verdict == "keep_baseline"


@pytest.mark.parametrize(
    ("baseline", "verdict", "relaunches"),
    [
        (["device_busy", 500], "keep_baseline", 2),
        (["engine_crash"], "rescued", 1),
        (["out_of_memory"], "rescued", 1),
        (["invalid_flags"], "rescued", 0),
    ],
)
def test_a_baseline_that_may_have_been_unlucky_gets_another_launch(store, baseline, verdict, relaunches):
    result = result_so_far(drive(study(store), scripted(x0=baseline, x1=[200], x2=[50])))
    assert (result.verdict, result.best.confirmed) == (verdict, True)
    assert sum(launch.confirms == 0 for launch in result.confirmations) == relaunches


def test_a_tie_on_throughput_is_decided_by_a_clear_gain_in_latency(store):
    result = result_so_far(drive(study(store), scripted(x0=[works(100, 900)], x1=[works(101, 100)], x2=[50])))
    assert (result.verdict, result.gain.metric, result.gain.ratio) == ("improved", "e2e_p95_ms", 9)


@pytest.mark.parametrize(
    ("baseline", "verdict"),
    [
        ({8: 260, 16: 262}, "keep_baseline"),
        ({4: 150, 16: 262}, "keep_baseline"),  # which says nothing of 8 users
        ({8: 150, 16: 262}, "improved"),
        ({12: 200, 16: 262}, "improved"),
    ],
)
def test_a_lower_latency_that_comes_only_of_a_lighter_load_is_no_gain(store, baseline, verdict):
    def curve(rates):
        return Outcome(points=[point(rate, 1000 * users / rate, users) for users, rate in rates.items()])

    engine = scripted(x0=[curve(baseline)], x1=[curve({8: 263, 16: 261})], x2=[50])
    done = study(store, workload={"concurrency": [4, 8, 12, 16]})
    assert result_so_far(drive(done, engine)).verdict == verdict


def test_a_latency_below_the_baselines_at_any_load_is_a_gain(store):
    baseline = Outcome(points=[point(150, 900, 4), point(262, 2000, 16)])
    engine = scripted(x0=[baseline], x1=[Outcome(points=[point(263, 200, 8)])], x2=[50])
    done = study(store, workload={"concurrency": [4, 8, 16]})
    assert result_so_far(drive(done, engine)).verdict == "improved"


def test_a_rival_with_less_throughput_does_not_displace_a_leader_in_latency():
    curves = {None: works(100, 900), 1: works(101, 300), 2: works(82, 200)}
    keys = {"search": {"flags": {"x": [None, 1, 2]}}, "workload": {"concurrency": 1}}
    done = drive(Study(definition(confirm=True, **keys), NoStore()), lambda flags: curves[flags.get("x")])
    assert (done.verdict().verdict, done.verdict().best.flags) == ("improved", {"x": 1})


def test_at_a_fixed_rate_fewer_devices_rank_first_and_then_latency(store):
    def served(throughput, latency, devices, growth=0):
        metrics = point(throughput, latency, queue_growth=growth).metrics
        return Outcome(points=[Point(request_rate=2, metrics=metrics, devices=devices)])

    engine = scripted(
        x0=[served(60, 10, 2)],
        x1=[served(120, 300, 1)],
        x2=[served(90, 100, 1)],
        x3=[served(95, 50, 1, growth=0.5)],
    )
    best = result_so_far(drive(study(store, (1, 2, 3), workload={"request_rate": 2}), engine)).best
    assert best.flags == {"x": 2}
    assert "concurrency" not in best.model_dump()


def test_confirmation_survives_a_crash_and_a_fault_and_is_not_done_twice(store):
    engine = scripted(x0=[100, fault("unknown", "lost"), 100], x1=[300], x2=[50])
    assert drive(study(store), engine, launches=4).ask().purpose == "confirmation"
    resumed = drive(study(store), engine)
    assert result_so_far(resumed).verdict == "improved"
    assert len(drive(study(store), engine).journal.launches) == len(resumed.journal.launches) == 7


def test_the_search_leaves_the_time_that_confirmation_needs(store):
    timed, left = study(store, range(1, 99), budget={"time": 1000}), 1000.0
    while launch := timed.ask(RemainingBudget(left, 600)):
        finished = timed.tell(launch, works(300 if launch.config.flags else 100))
        timed.journal.note(finished, ended_at=finished.started_at + 100)
        left -= 100
    result = result_so_far(timed)
    assert (result.verdict, len(result.trials), timed.journal.stop.reason) == ("improved", 3, "time")


def test_an_slos_edge_is_searched_in_every_confirmation_and_compared_by_capacity(store):
    done, asked = study(store, (1,), workload={}, slo={"e2e_p95_ms": 200}), []
    while launch := done.ask():
        asked.append(done.assignment(launch))
        users = 24 if launch.config.flags else 20
        curve = [point(users * 10, 199, users), point(users * 11, 230, users + 1)]
        fallback = [point(users * 9, 180, users - 1), point(users * 10, 205, users)]
        done.tell(
            launch, Outcome(points=curve) if launch.is_trial else Outcome(probes=curve, points=fallback)
        )
    assert [(each.search.start, each.search.precision) for each in asked[:4]] == [
        (None, 1.05),
        (20, 1.3),
        (20, 1.05),
        (24, 1.05),
    ]
    assert [each.stress_s > 0 for each in asked[2:4]] == [False, True]
    result = result_so_far(done)
    # At 24 users it missed the limit on average, so that is not what is exported.
    assert (result.gain.ratio, result.best.concurrency, result.best.broken_limits) == (1.2, 23, [])


def test_without_a_baseline_the_most_precise_config_exposes_earlier_garbage(store):
    def engine(flags):
        word = "!" if "kv-cache-dtype" in flags else "a"
        answers = [Answer(probe=str(n), text=word, tokens=[word], likely=[[word]]) for n in range(8)]
        return works().model_copy(update={"answers": answers}) if flags else fails("out_of_memory")

    first = {"flags": {"kv-cache-dtype": ["fp8"]}}
    drive(Study(definition(search=first), store), engine)
    done = drive(
        Study(definition(search={"flags": {"kv-cache-dtype": ["fp8", None], "x": [1]}}), store), engine
    )
    assert done.journal.launches[1].failure.kind == "bad_output"


def test_a_config_that_died_stays_off_the_front_when_the_search_goes_on(store):
    engine = scripted(x0=[100], x1=[works(400, 10), "engine_crash"], x2=[900])
    drive(study(store, (1,)), engine)
    assert [each.flags for each in result_so_far(drive(study(store), engine)).front] == [{"x": 2}]
