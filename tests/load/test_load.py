import itertools
import json
import math
import random
from array import array
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.studies import point
from tuner.core.goal import Goal
from tuner.core.launch import Answer
from tuner.core.metrics import thin_percentiles
from tuner.load.curve import FINE, LoadSearch
from tuner.load.early_stop import is_out_of_reach
from tuner.load.length import Length
from tuner.load.sender import Report, Traffic
from tuner.load.source import Draw
from tuner.load.stream import Reply, StreamReader
from tuner.load.summary import closed_loop_seconds, queue_growth, summarize
from tuner.load.window import Window
from tuner.quality.output_check import garbage
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded
from tuner.workload.replay import interleaved


def event(**content):
    return f"data: {json.dumps(content, ensure_ascii=False)}\r\n\r\n"


def text(words="a", **more):
    return event(choices=[{"text": words}], **more)


def delta(**content):
    return event(choices=[{"delta": content}])


def ending(tokens):
    return event(choices=[], usage={"completion_tokens": tokens}) + "data: [DONE]\n\n"


def read(*chunks):
    """Chunk n arrives n seconds after the request."""
    reply = Reply(sent_at=0, ended_at=len(chunks))
    reader = StreamReader(reply)
    for second, chunk in enumerate(chunks, 1):
        reader.feed(chunk.encode(), second)
    reader.close(len(chunks))
    return reply


@pytest.mark.parametrize(
    ("chunks", "ttft", "tpot"),
    [
        ([text(), text(), text(), ending(3)], 1, 1),
        ([": keep-alive\n\n", text(""), text("a\u2028b"), text(), ending(2)], 3, 1),
        (
            [
                delta(role="assistant", content=""),
                delta(reasoning_content="hm"),
                delta(content="a"),
                ending(2),
            ],
            2,
            1,
        ),
        ([delta(role="assistant"), delta(reasoning="hm"), delta(tool_calls=[{}]), delta(), ending(2)], 2, 1),
        ([text(), text("bcde"), text("fghi"), ending(9)], 1, 0.25),
        ([text(usage={"completion_tokens": n}) for n in (4, 8, 12)] + [ending(12)], 1, 0.25),
        ([text("", usage={"completion_tokens": n}) for n in (0, 1, 2)] + [ending(2)], 2, 1),
        ([text(""), text(""), ending(2)], 1, 1),
        ([text(), ending(1)], 1, None),
        ([text("all at once"), ending(3)], 1, None),
    ],
)
def test_tokens_are_timed_however_they_are_wrapped(chunks, ttft, tpot):
    metrics = summarize([read(*chunks)], 1, 1)
    assert (metrics["error_rate"], metrics["ttft_p50_ms"]) == (0, ttft * 1000)
    assert metrics.get("tpot_p50_ms") == (tpot and tpot * 1000)


@pytest.mark.parametrize(
    "last",
    [
        "",
        "data: {cut",
        "data: [1]\n\n" + ending(1),
        event(error={"message": "died"}) + ending(1),
        event(object="error", message="died") + ending(1),
        event(choices=[{"text": "", "finish_reason": "abort"}]) + ending(1),
    ],
)
def test_a_broken_stream_is_an_error(last):
    assert read(text(), last).error


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5), st.integers(1, 40))
def test_a_stream_may_be_cut_into_pieces_anywhere(words, size):
    data, reply = ("".join(map(text, words)) + ending(77)).encode(), Reply(sent_at=0)
    reader = StreamReader(reply)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size], 1)
    reader.close(1)
    assert (reply.error, reply.tokens, len(reply.gaps)) == (None, 77, len(words) - 1)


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


@pytest.mark.parametrize("lifetimes", [(300.0, 300.0), (1.0, 40.0)])
def test_a_window_lasts_three_lifetimes_and_waits_for_its_slowest_request(monkeypatch, lifetimes):
    window, sent, started = Window(Traffic(None, PromptPlan(), 0, "", users=2), Length()), [1.0, 1.0], []
    for now in itertools.count(2):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        done = [user for user in (0, 1) if now >= sent[user] + lifetimes[user]]
        replies = [Reply(sent[user], now) for user in done]
        for user in done:
            sent[user] = now
            started.append(now)
        if window.take([Report(replies=replies, in_flight=list(sent), ramping=sent.count(1.0))]):
            break
    assert window.seconds >= 3 * fmean(reply.lifetime for reply in window.replies)
    assert len(window.replies) == sum(window.opened_at <= at < window.closed_at for at in started)
    assert max(reply.lifetime for reply in window.replies) == max(lifetimes)


def draw(plan, salt="a", count=200, sender=0):
    sessions = plan.sessions(Draw(0, salt, sender=sender))
    return list(itertools.islice(itertools.chain.from_iterable(sessions), count))


def test_levels_get_the_same_lengths_and_other_prompts():
    plan = PromptPlan((20, 60), (5, 9), vocabulary=1000)
    one, other = draw(plan), draw(plan, "b")
    lengths = [[(len(r.body["prompt"]), r.forced_tokens) for r in level] for level in (one, other)]
    assert lengths[0] == lengths[1]
    assert ({n for n, _ in lengths[0]}, {n for _, n in lengths[0]}) == (set(range(20, 61)), set(range(5, 10)))
    assert len({tuple(request.body["prompt"][:4]) for request in one + other}) == 400


def test_a_shared_prefix_is_shared_by_all_lanes_of_one_level_only():
    plan = PromptPlan((40, 40), (1, 1), prefix_tokens=30)
    level = [r.body["prompt"] for sender in (0, 1) for r in draw(plan, sender=sender)]
    assert (len({tuple(p[:30]) for p in level}), len({tuple(p[:34]) for p in level})) == (1, 400)
    assert draw(plan, "b")[0].body["prompt"][:30] != level[0][:30]


def test_a_replayed_prompt_never_starts_as_it_did_before():
    plan = PromptPlan(
        own=((Recorded("one", 3),), (Recorded([{"role": "user", "content": "two"}], 4, "chat"),))
    )
    sent = [request for salt in "ab" for request in draw(plan, salt, count=20)]
    assert len({request.body["prompt"] for request in sent}) == 40
    assert {(r.body["prompt"].split("\n")[1], r.forced_tokens) for r in sent} == {("one", 3), ("two", 4)}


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


def test_garbage_on_long_prompts_alone_is_caught_and_one_odd_answer_is_not():
    def answers(*odd):
        words = ["!" if n in odd else "a" for n in range(8)]
        return [
            Answer(probe=str(n), text=w, tokens=["x", w], likely=[["x"], [w]]) for n, w in enumerate(words)
        ]

    assert garbage(answers(4), answers()) is None
    assert "2 of 8" in garbage(answers(4, 6), answers())
    assert "an error" in garbage([], answers())


@given(st.integers(100, 2000), st.integers(0, 70))
def test_any_stretch_of_a_sorted_prompt_file_has_its_mix_of_lengths(count, start):
    lengths = [
        each.output_tokens - 1 for [each] in interleaved([(Recorded("a", n + 1),) for n in range(count)])
    ]
    assert sorted(lengths) == list(range(count))
    assert fmean(lengths[start : start + 30]) == pytest.approx(count / 2, rel=0.1)
