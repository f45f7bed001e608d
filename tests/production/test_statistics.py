"""Histograms, rates, and the trace that is made of them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.production import TOKENS, observed_of, served
from tuner.production.histogram import Histogram
from tuner.production.made_up_trace import made_up_rows
from tuner.production.rates import Rates


def bucketed(values, bounds=TOKENS):
    return Histogram.of_cumulative({bound: sum(v <= bound for v in values) for bound in bounds}, sum(values))


@given(st.lists(st.integers(1, 300_000), min_size=1, max_size=40))
def test_drawn_lengths_keep_the_mean_and_the_buckets(values):
    drawn = bucketed(values).lengths(50 * len(values))
    assert drawn.mean() == pytest.approx(np.mean(values), rel=0.01, abs=0.05)
    assert (bucketed(drawn.tolist()).counts == 50 * bucketed(values).counts).all()


@given(st.lists(st.floats(0.001, 1000), min_size=20, max_size=60), st.sampled_from([0.5, 0.95]))
def test_a_logs_quantile_is_within_a_bucket_of_the_truth(values, share):
    truth = np.quantile(values, share, method="inverted_cdf")
    found = Histogram.of_values(np.array(values))
    assert found.quantile(share) <= 1.03 * truth
    assert truth == min(values) or found.quantile(share) >= truth / 1.03


def test_only_buckets_wholly_past_a_limit_are_surely_over_it():
    found = bucketed([0.3, 0.7, 0.7, 3], [0.5, 1, math.inf])
    assert [found.share_surely_over(limit) for limit in (0.5, 0.6, 1, 2)] == [0.75, 0.25, 0.25, 0]


def counter(rate, times, restart=math.inf):
    return np.array([(at, rate * (at - restart if at >= restart else at)) for at in times], dtype=float)


def test_a_gap_makes_no_peak_and_a_reset_no_dip():
    with_a_gap = counter(2, [*range(0, 600, 15), *range(1500, 3601, 15)])
    rates = Rates.of_counters([[with_a_gap], [counter(2, range(0, 3601, 15), restart=1995)]])
    assert (rates.mean, rates.peak) == pytest.approx((2, 2), rel=0.01)


def test_a_replica_counts_only_while_it_is_up_and_its_engines_as_one():
    always = [counter(1, range(0, 3601, 15)), counter(1, range(0, 3601, 15))]
    was_down = [counter(2, [*range(0, 600, 15), *range(3000, 3601, 15)], restart=3000)]
    rates = Rates.of_counters([always, was_down, [counter(2, [0])]])
    assert (rates.mean, rates.replicas.min(), rates.replicas.max()) == pytest.approx((2, 1, 2))


@pytest.mark.parametrize(("hours", "hit_rate"), [(0.1, 0), (0.1, 0.8), (48, 0.4)])
def test_the_trace_is_one_replicas_with_its_mean_its_peak_and_its_hits(hours, hit_rate):
    rng, seconds = np.random.default_rng(0), int(hours * 3600)
    replicas = [
        served(rng, seconds, lambda at: 2 + np.sin(at / seconds * 2 * math.pi), hit_rate=hit_rate)
        for _ in range(3)
    ]
    observed = observed_of(replicas, seconds)
    rows = list(made_up_rows(observed))
    times, inputs = (np.array([row[name] for row in rows]) for name in ("timestamp_s", "input_length"))
    assert len(rows) <= 31_000
    assert len(rows) / times[-1] == pytest.approx(2, rel=0.06)
    assert (
        np.searchsorted(times, times + 120) - np.arange(len(rows))
    ).max() / 120 >= 0.95 * observed.rates.peak
    assert inputs.mean() == pytest.approx(observed.inputs.mean, rel=0.005)
    seen, reused = set(), 0
    for row in rows if hit_rate else ():
        reused += row["block_size"] * len(seen.intersection(row["hash_ids"]))
        seen.update(row["hash_ids"])
    assert reused / inputs.sum() == pytest.approx(observed.hit_rate, abs=0.02)
