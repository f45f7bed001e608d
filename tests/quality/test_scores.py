"""The statistics of a drop in quality."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.answers import share_passed
from tuner.core.quality_sample import QualitySample
from tuner.quality.gate import Gate
from tuner.quality.scores import drop_interval, questions_needed, scores


def compared(theirs, ours, max_drop=0.01, *, is_lossy=True):
    gate = Gate(basis="", questions=len(ours), max_drop=max_drop, min_agreement=0)
    [score] = scores(
        gate, *(QualitySample(basis="", right=each) for each in (ours, theirs)), is_lossy=is_lossy
    )
    return score


@pytest.mark.parametrize("baseline", [{"right": "1" + "0" * 299}, {"number": 0}])
def test_a_baseline_that_scores_next_to_nothing_passes_no_config(baseline):
    gate, same = Gate(basis="", max_drop=0.01, min_agreement=0), QualitySample(basis="", **baseline)
    assert [scores(gate, same, same, is_lossy=each)[0].passed for each in (True, False)] == [False, False]


@pytest.mark.parametrize("is_lossy", [True, False])
@pytest.mark.parametrize(
    ("count", "lost", "max_drop", "passed"),
    [
        (25, 1, 0.01, False),
        (50, 2, 0.01, False),
        (25, 1, 0.04, True),
        (1000, 30, 0.03, True),
        (1000, 31, 0.03, False),
    ],
)
def test_a_drop_over_the_limit_refuses_whatever_the_size_of_the_file(count, lost, max_drop, passed, is_lossy):
    score = compared("1" * count, "0" * lost + "1" * (count - lost), max_drop, is_lossy=is_lossy)
    assert (score.lost, score.passed) == (lost, passed)


def test_questions_that_the_baseline_left_unanswered_hide_no_loss():
    score = compared("--11111111", "11-0111111")
    assert (score.count, score.lost, score.gained, score.value, score.passed) == (8, 2, 0, 0.75, False)


def test_a_true_drop_of_three_points_passes_at_most_one_time_in_five():
    assert 0.1 < share_passed(questions=300, flips=0.04, drop=0.03, runs=2000) <= 0.2
    assert share_passed(questions=300, flips=0.04, drop=0, runs=2000) >= 0.74


@pytest.mark.parametrize(("count", "down", "up"), [(30, 0.1, 0.02), (300, 0.04, 0.03), (100, 0.0, 0.0)])
def test_the_interval_covers_the_true_drop(count, down, up):
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        draws = rng.choices("lg=", [down, up, 1 - down - up], k=count)
        low, high = drop_interval(draws.count("l"), draws.count("g"), count)
        covered += low <= down - up <= high
    assert covered >= 930


@given(st.floats(0.005, 0.2))
def test_the_questions_needed_are_enough_where_none_change(max_drop):
    needed = questions_needed(max_drop)
    assert drop_interval(0, 0, needed)[1] <= max_drop + 1e-4 < drop_interval(0, 0, needed // 2)[1]


def test_a_retune_holds_agreement_to_what_the_config_had_on_those_prompts():
    gate, earlier = (
        Gate(basis="", max_drop=0, min_agreement=0.9),
        QualitySample(basis="", agreed=[(425, 500)]),
    )
    now = [QualitySample(basis="", agreed=[(agreed, 500)]) for agreed in (422, 380)]
    assert [scores(gate, each, earlier, is_lossy=False)[0].passed for each in now] == [True, False]
