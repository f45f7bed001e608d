import random
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.core.metrics import thin_percentiles
from tuner.load.stream import Reply
from tuner.load.summary import closed_loop_seconds, queue_growth, summarize


@given(st.integers(1, 64), st.integers(1, 8), st.floats(0.01, 100), st.integers(1, 50))
def test_throughput_is_per_device_and_failed_requests_count_against_it(users, devices, lifetime, count):
    good = Reply(0, lifetime, first_at=lifetime / 2, last_at=lifetime, gaps=array("f", [1]), tokens=11)
    replies = [good, Reply(0, lifetime, tokens=5, error="cut")] * count
    metrics = summarize(replies, closed_loop_seconds(replies, users), devices)
    assert metrics["throughput"] == pytest.approx(11 * users / lifetime / devices / 2, rel=1e-4)
    assert metrics["error_rate"] == 0.5


@pytest.mark.parametrize(("offered", "grows"), [(0.5, False), (0.8, False), (1.3, True), (3, True)])
def test_a_queue_is_seen_to_grow_only_beyond_capacity(offered, grows):
    rng, sent, free, replies = random.Random(1), 0, 0, []
    for _ in range(300):
        sent += rng.expovariate(offered)
        free = max(free, sent) + 1
        replies.append(Reply(sent, free))
    assert (queue_growth(replies) > 0) == grows


def test_percentiles_need_requests_beyond_them():
    assert [thin_percentiles(n) for n in (19, 40, 200)] == [["p90", "p95", "p99"], ["p99"], []]


def test_goodput_counts_the_requests_that_meet_every_limit():
    def reply(ttft, e2e, error=None):
        return Reply(0, e2e, first_at=ttft, last_at=e2e, tokens=2, error=error)

    replies = [reply(0.1, 1), reply(0.3, 1), reply(0.1, 3), reply(0.1, 1, "cut"), reply(0.2, 2)]
    assert summarize(replies, 10, 4, {"ttft_p95_ms": 200, "e2e_p50_ms": 2000})["goodput"] == 0.2
