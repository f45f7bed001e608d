"""One comparison, under each use's policy."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.comparison import policies
from tuner.comparison.comparison import Comparison

POLICIES = {
    "confirmation": policies.CONFIRMATION,
    "first round": policies.FIRST_ROUND,
    "between finalists": policies.BETWEEN_FINALISTS,
    "single launches": policies.SINGLE_LAUNCHES,
    "explanation": policies.EXPLANATION,
    "simplification": policies.simplification(math.log(1.02)),
    "retune": policies.retune(0.05, is_last_round=False),
}
SCORES = st.lists(st.floats(-1, 1), min_size=2, max_size=6)


@pytest.mark.parametrize(
    ("use", "ratio", "error", "finding"),
    [
        ("confirmation", 1.2, 0.01, "better"),
        ("confirmation", 1.2, 0.1, "unknown"),
        ("confirmation", 1.02, 0.02, "same"),
        ("single launches", 1.06, 0, "better"),
        ("single launches", 1.04, 0, "same"),
        ("explanation", 1.04, 0.001, "same"),
        ("explanation", 1.0, 0.2, "unknown"),
        ("explanation", 2.0, 0.15, "better"),
        ("explanation", 0.8, 0.01, "worse"),
        ("simplification", 1.5, 0, "same"),
        ("simplification", 0.97, 0, "worse"),
        ("retune", 0.9, 0.01, "worse"),
        ("retune", 0.9, 0.1, "unknown"),
        ("retune", 0.97, 0.01, "same"),
        ("retune", 1.0, 0.2, "unknown"),
    ],
)
def test_each_use_has_its_own_bar(use, ratio, error, finding):
    assert Comparison(math.log(ratio), error, freedom=4).finding(POLICIES[use]) == finding


@given(SCORES, SCORES, st.sampled_from(list(POLICIES)))
def test_two_configs_are_never_each_better_than_the_other(new, old, use):
    findings = [
        Comparison.of(new, old).finding(POLICIES[use]),
        Comparison.of(old, new).finding(POLICIES[use]),
    ]
    assert findings not in (["better", "better"], ["worse", "worse"])


@given(SCORES, st.sampled_from(list(POLICIES)))
def test_a_config_is_neither_better_nor_worse_than_itself(scores, use):
    assert Comparison.of(scores, scores).finding(POLICIES[use]) in ("same", "unknown")


@given(SCORES, SCORES, st.floats(0, 1), st.sampled_from(list(POLICIES)))
def test_a_gain_stays_one_when_it_grows(new, old, more, use):
    if Comparison.of(new, old).finding(POLICIES[use]) == "better":
        assert Comparison.of([score + more + 1e-6 for score in new], old).finding(POLICIES[use]) == "better"
