"""The verdict of a retune, without processes."""

from collections import Counter

import pytest

from tests.support.checks import EDGE, LOADS, TUNED, checked, committed, curve, simulate
from tests.support.results import result_of
from tests.support.studies import definition, fails, point
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.launch import Outcome, Soak, fault
from tuner.core.point import Load, Point
from tuner.core.quality_sample import QualitySample
from tuner.execution.assignment import Assignment
from tuner.quality.gate import Gate
from tuner.report.notices import paragraph, sentence
from tuner.study.retune.capacity import CapacityScorer
from tuner.study.retune.check import Check, Setup

RESULT = committed()
OOM, CRASH = fails("out_of_memory", "no room"), fails("engine_crash", "it died")


def at(speed):
    return lambda side, loads: curve(TUNED * (1 if side == "old" else speed), loads)


def scripted(**outcomes):
    """Each side gives its outcomes in turn, and then runs as it used to."""
    return lambda side, loads: outcomes[side].pop(0) if outcomes.get(side) else curve(TUNED, loads)


def reason_of(check):
    return paragraph(check.verdict().reasons)


def notes_of(check):
    return [sentence(notice) for notice in check.notices()]


def sides_of(check):
    return [launch.side for launch in check.launches]


@pytest.mark.parametrize("sides", [("old", "new"), ("new",)])
@pytest.mark.parametrize(
    ("speed", "verdict"), [(1, "unchanged"), (0.96, "unchanged"), (0.9, "regressed"), (1.2, "faster")]
)
def test_a_steady_machine_gives_the_true_ratio(sides, speed, verdict):
    check = checked(RESULT, at(speed), sides)
    assert (check.verdict().verdict, check.gain.ratio) == (verdict, pytest.approx(speed, abs=1e-3))
    assert sides_of(check)[:4:2] == ["new", "new"] if "old" in sides else set(sides_of(check)) == {"new"}
    assert ("the stored figures" in reason_of(check)) == ("old" not in sides)


def test_the_threshold_can_be_moved():
    assert checked(RESULT, at(0.9), threshold=0.15).verdict().verdict == "unchanged"
    assert checked(RESULT, at(0.96), threshold=0.02).verdict().verdict == "regressed"


@pytest.mark.parametrize(
    ("excess", "verdict"), [(1.02, "unchanged"), (1.08, "unchanged"), (1.6, "regressed")]
)
def test_a_latency_over_the_slo_costs_only_the_load_that_must_go(excess, verdict):
    def engine(side, loads):
        points = curve(TUNED, loads).points
        factor = excess if side == "new" else 1
        slower = [
            point(p.metrics["throughput"], p.metrics["e2e_p95_ms"] * factor, p.concurrency) for p in points
        ]
        return Outcome(points=slower)

    check = checked(RESULT, engine)
    assert RESULT.best.metrics["e2e_p95_ms"] == pytest.approx(EDGE)
    assert check.verdict().verdict == verdict
    assert "outside the SLO" in notes_of(check)[-1]


def test_failed_requests_are_a_regression():
    def engine(side, loads):
        rate = 0.2 * (side == "new")
        return Outcome(
            points=[
                point(p.metrics["throughput"], 1, p.concurrency, error_rate=rate)
                for p in curve(TUNED, loads).points
            ]
        )

    assert checked(RESULT, engine).verdict().verdict == "regressed"


@pytest.mark.parametrize(
    ("new", "verdict", "launches"),
    [
        ([OOM], "broken", 1),
        ([CRASH, CRASH], "broken", 2),
        ([CRASH], "unchanged", 3),
        ([fails("bad_output", "8 of 8 differ")], "regressed", 1),
        ([fault("unknown", "lost")] * 2, "unchanged", 4),
        ([fault("unknown", "lost")] * 3, "inconclusive", 3),
    ],
)
def test_failures_on_the_new_engine(new, verdict, launches):
    check = checked(RESULT, scripted(new=list(new)))
    assert (check.verdict().verdict, sides_of(check).count("new")) == (verdict, launches)


def test_an_old_engine_that_fails_gives_way_to_the_stored_figures():
    check = checked(RESULT, scripted(old=[OOM]))
    assert (check.verdict().verdict, check.basis, sides_of(check)) == (
        "unchanged",
        "stored",
        ["new", "old", "new"],
    )
    assert "no longer runs here: no room (out_of_memory)" in notes_of(check)[0]


def test_a_slower_machine_is_not_blamed_on_the_engine():
    check = checked(RESULT, lambda side, loads: curve(TUNED * 0.7, loads))
    assert check.verdict().verdict == "unchanged"
    assert "itself measures 0.70x" in notes_of(check)[0]


@pytest.mark.parametrize(
    ("verbatim", "verdict"), [([fails("invalid_flags", "unrecognized: --x")], "broken"), ([], "unchanged")]
)
def test_a_config_that_needs_translating_is_tried_as_it_was_committed(verbatim, verdict):
    check = checked(RESULT, scripted(verbatim=verbatim), ("verbatim", "new"))
    assert (check.verdict().verdict, sides_of(check)) == (verdict, ["verbatim", "new", "new"])
    assert ("translated, it is unchanged" in reason_of(check)) == (verdict == "broken")


def under_a_new_spec(*speeds, **asked):
    """The new engine is faster under the old one."""
    left = list(speeds)

    def engine(side, loads):
        return curve(TUNED * left.pop(0), [1, 32]) if side == "new_spec" else curve(TUNED * 1.3, loads)

    return checked(RESULT, engine, ("new", "new_spec"), **asked)


@pytest.mark.parametrize(
    ("speeds", "verdict", "lead"),
    [
        ([1.05], "unchanged", "980 tok/s"),
        ([0.97] * 3, "unchanged", "905 tok/s"),
        ([0.9, 1.2], "unchanged", "980 tok/s"),
        ([0.5] * 3, "regressed", "467 tok/s"),
        ([0.1] * 3, "broken", "93.3 tok/s"),
    ],
)
def test_a_new_spec_leads_with_its_own_figures_and_is_judged_at_the_exported_load(speeds, verdict, lead):
    check = under_a_new_spec(*speeds)
    assert (check.verdict().verdict, sides_of(check).count("new_spec")) == (verdict, len(speeds))
    assert reason_of(check).startswith(f"Under the new spec it gives {lead}")
    assert (check.new_spec.load, "Under the old spec it is faster" in reason_of(check)) == (
        "32 users",
        True,
    )


def test_a_new_spec_without_the_exported_load_is_judged_at_its_highest_that_holds():
    check = under_a_new_spec(0.5, levels=[Load(concurrency=1)])
    assert (check.verdict().verdict, check.new_spec.load) == ("unchanged", "1 user")


@pytest.mark.parametrize("sides", [("old", "new"), ("new",)])
def test_small_losses_of_speed_add_up_to_a_regression(sides):
    first = checked(RESULT, at(0.96), sides)
    second = checked(RESULT, at(0.96), sides, accepted=first.accepted)
    assert (first.verdict().verdict, second.verdict().verdict) == ("unchanged", "regressed")
    assert (second.gain.ratio, second.capacity_ratio) == pytest.approx((0.96, 0.96**2), abs=1e-3)
    assert "0.92x the accepted figures" in reason_of(second)


@pytest.mark.parametrize("gain", [1.04, 1.3])
def test_an_earlier_gain_excuses_no_loss(gain):
    first = checked(RESULT, at(gain))
    assert checked(RESULT, at(0.93), accepted=first.accepted).verdict().verdict == "regressed"


GATE = Gate(basis="b", has_command=True, max_drop=0.01, min_agreement=0)


def scoring(**numbers):
    def engine(side, loads):
        sample = QualitySample(basis="b", number=numbers[side]) if side in numbers else None
        return curve(TUNED, loads).model_copy(update={"quality_sample": sample})

    return engine


@pytest.mark.parametrize(
    ("accepted", "numbers", "verdict"),
    [
        (0.8, {"new": 0.791}, "unchanged"),
        (0.8, {"new": 0.782, "old": 0.791}, "regressed"),
        (0.8, {"new": 0.8, "new_spec": 0.7}, "regressed"),
        (None, {"new": 0.791, "old": 0.8}, "unchanged"),
        (None, {"new": 0.8}, "inconclusive"),
        (0.0, {"new": 0.0}, "inconclusive"),
    ],
)
def test_quality_is_held_to_the_accepted_score_and_no_comparison_is_no_pass(accepted, numbers, verdict):
    earlier = Accepted(quality=None if accepted is None else QualitySample(basis="b", number=accepted))
    check = checked(RESULT, scoring(**numbers), tuple(numbers), gate=GATE, accepted=earlier)
    assert check.verdict().verdict == verdict
    assert (check.accepted.quality and check.accepted.quality.number) == (
        accepted or numbers.get("old", accepted)
    )


@pytest.mark.parametrize(
    ("slowdowns", "verdict"), [([None], "unchanged"), ([2, None], "unchanged"), ([2, 3], "regressed")]
)
def test_an_engine_that_slows_down_in_two_soaks_has_regressed(slowdowns, verdict):
    scorer, left = CapacityScorer(RESULT, RESULT.best), list(slowdowns)
    check = Check(scorer, {"new": Setup(Config(), Assignment(scorer.goal, soak_s=60))}, 0.05)
    while launch := check.ask():
        soak = Soak(seconds=60, slowdown=left.pop(0)) if check.assignment(launch).soak_s else None
        check.tell(launch, curve(TUNED, LOADS).model_copy(update={"soak": soak}))
    assert (check.verdict().verdict, left) == (verdict, [])


def test_at_a_fixed_rate_latency_is_what_counts():
    def outcome(latency):
        return Outcome(points=[Point(request_rate=2, metrics=point(100, latency).metrics)])

    result = result_of(definition(workload={"request_rate": 2}), [({}, outcome(100))])
    check = checked(result, lambda side, loads: outcome(100 if side == "old" else 125))
    assert (check.verdict().verdict, check.gain.metric, check.gain.ratio) == (
        "regressed",
        "e2e_p95_ms",
        0.8,
    )


@pytest.mark.xdist_group("simulated checks")  # they share their studies
@pytest.mark.parametrize("sides", [("old", "new"), ("new",)])
def test_noise_is_seldom_a_regression_and_a_slowdown_seldom_missed(sides):
    same, slower, wild = (
        [simulate(seed, slowdown, noise, sides=sides) for seed in range(60)]
        for slowdown, noise in ((0, 0.05), (0.2, 0.05), (0, 0.25))
    )
    verdicts = [Counter(check.verdict().verdict for check in checks) for checks in (same, slower, wild)]
    assert (
        verdicts[0]["regressed"] <= 3,
        verdicts[1]["regressed"] >= 52,
        verdicts[2]["inconclusive"] >= 10,
    ) == (True,) * 3
    assert max(max(Counter(sides_of(check)).values()) for check in (*same, *slower, *wild)) == 10
