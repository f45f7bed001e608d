"""A limit is named only where the gauges prove it and no trial refutes it."""

import pytest

from tests.support.results import result_of
from tests.support.studies import definition, point
from tuner.core.launch import Outcome
from tuner.report.html.page import report_html

SPACE = {"max-num-seqs": [4, 32, 256], "max-num-batched-tokens": [512, 2048, 8192], "block-size": [32]}
CAPPED = {"most_running": 4, "most_waiting": 28, "cache_usage": 0.1}
FULL = {"most_running": 3, "most_waiting": 29, "cache_usage": 0.99, "preemptions": 7}
READING = {"most_running": 10, "most_waiting": 22, "cache_usage": 0.1}
SLOW_START = {"ttft_p50_ms": 900, "e2e_p50_ms": 1000}
STALLS = {"itl_p50_ms": 20, "itl_p99_ms": 400}
ALL_RUNNING = {"most_running": 32, "most_waiting": 3, "cache_usage": 0.1}


def outcome(gauges, metrics=None, throughput=100, cache=1000):
    measured = point(throughput, users=32, **metrics or {}).model_copy(update=gauges)
    return Outcome(points=[measured], kv_cache_tokens=cache, effective={})


def result_with(limit, own, *others):
    flags = {"max-num-batched-tokens": 2048} | ({"max-num-seqs": limit} if limit else {})
    return result_of(definition(engine={"flags": flags}, search={"flags": SPACE}), [({}, own), *others])


@pytest.mark.parametrize(
    ("limit", "gauges", "metrics", "kind", "words"),
    [
        (4, CAPPED, {}, "batch_limit", "28 requests waited behind max-num-seqs 4"),
        (256, FULL, {}, "kv_cache", "7 were preempted"),
        (256, ALL_RUNNING, STALLS, "prefill", "400 ms at p99"),
        (256, READING, SLOW_START, "prefill", "22 requests waited for their prompts"),
        (32, ALL_RUNNING, {}, "compute", "with 32 running"),
    ],
)
def test_what_the_gauges_prove_is_named(limit, gauges, metrics, kind, words):
    result = result_with(limit, outcome(gauges, metrics))
    found = result.bottlenecks["baseline"]
    assert (found.kind, words in found.evidence) == (kind, True)
    assert found.evidence in report_html(result).replace("&#39;", "'")


@pytest.mark.parametrize(
    ("limit", "gauges", "metrics"),
    [
        (256, {"most_running": 18, "most_waiting": 14, "cache_usage": 0.1}, {}),
        (None, CAPPED, {}),
        (256, READING, {"ttft_p50_ms": 100, "e2e_p50_ms": 1000}),
        (256, {"most_running": 32}, {"requests_per_s": 900}),
    ],
)
def test_nothing_is_named_on_a_guess(limit, gauges, metrics):
    assert result_with(limit, outcome(gauges, metrics)).bottlenecks == {}


@pytest.mark.parametrize(
    ("limit", "gauges", "metrics", "more"),
    [
        (4, CAPPED, {}, {"max-num-seqs": 32}),
        (256, FULL, {}, {"block-size": 32}),
        (256, READING, SLOW_START, {"max-num-batched-tokens": 8192}),
    ],
)
@pytest.mark.parametrize(("throughput", "is_named"), [(75, False), (101, False), (150, True)])
def test_a_trial_that_has_more_and_gains_nothing_refutes_it(
    limit, gauges, metrics, more, throughput, is_named
):
    other = outcome(gauges, metrics, throughput, cache=2000)
    assert ("baseline" in result_with(limit, outcome(gauges, metrics), (more, other)).bottlenecks) == is_named


def test_the_most_similar_trial_decides():
    larger = {"max-num-batched-tokens": 8192}
    others = [(larger, outcome(READING, SLOW_START, 75)), (larger | {"block-size": 32}, outcome({}, {}, 300))]
    assert "baseline" not in result_with(256, outcome(READING, SLOW_START), *others).bottlenecks


@pytest.mark.parametrize(("slowest", "is_named"), [(400, False), (60, True)])
def test_stalls_are_blamed_on_the_batch_only_if_a_smaller_one_shortens_them(slowest, is_named):
    other = ({"max-num-batched-tokens": 512}, outcome(ALL_RUNNING, STALLS | {"itl_p99_ms": slowest}))
    assert ("baseline" in result_with(256, outcome(ALL_RUNNING, STALLS), other).bottlenecks) == is_named
