"""`request_rate: auto`, `size` and `compare`."""

import heapq
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tuner
from tests.support import confirmations
from tests.support.results import HOSTILE, result_of
from tests.support.studies import GPU, definition, drive, result_so_far
from tuner import BadInput
from tuner.core.errors import NoSuchPoint
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.load.arrival_search import RateSearch
from tuner.report.html.index import write_index
from tuner.sizing.queueing import erlang_c, safe_utilization

TOKENS, SLO = 100, {"e2e_p95_ms": 2000}
A100 = GPU.model_copy(update={"name": "NVIDIA A100"})


def level(served, latency=1000, devices=1, **load):
    metrics = {"throughput": served * TOKENS / devices, "requests_per_s": served, "error_rate": 0.0}
    metrics |= {"e2e_p95_ms": latency, "e2e_mean_ms": 0.8 * latency}
    return Point(**load, metrics=metrics, requests=1000, devices=devices)


def study(*trials, load, tokens=TOKENS, **keys):
    workload = {"input_tokens": 100, "output_tokens": tokens, **load}
    search = {"flags": {"tensor-parallel-size": [1, 2], "max-num-seqs": [8, 64]}}
    outcomes = [(flags, Outcome(points=list(points))) for flags, *points in trials]
    return result_of(definition(**{"workload": workload, "slo": SLO, "search": search} | keys), outcomes)


def at_rates(**keys):
    """One device holds 10 requests/s, by luck with 12 arriving, and two hold 25."""
    narrow = {}, level(12, request_rate=10), level(20, 9000, request_rate=25)
    wide = {"tensor-parallel-size": 2}, level(10, 500, 2, request_rate=10), level(25, 900, 2, request_rate=25)
    return study(narrow, wide, load={"request_rate": [10, 25]}, **keys)


def test_options_are_cheapest_first_and_cost_what_the_offered_rate_brings():
    options = tuner.size(at_rates(), rate=100, price=2)["options"]
    assert [(o["replicas"], o["devices"], o["cost_per_hour"]) for o in options] == [(4, 8, 16), (10, 10, 20)]
    assert options[1]["cost_per_million_tokens"] == pytest.approx(20 / (100 * TOKENS * 3600) * 1e6, rel=1e-5)
    assert not any(option["estimated"] for option in options)


def test_spare_replicas_favour_the_narrow_config():
    options = tuner.size(at_rates(), rate=100, price=2, spare=3)["options"]
    assert [(option["replicas"], option["devices"]) for option in options] == [(13, 13), (7, 14)]


def test_each_kind_of_device_has_its_own_price():
    options = tuner.size(at_rates(), at_rates(kind=A100), rate=100, price={"H100": 3, "A100": 1})["options"]
    assert [option["cost_per_hour"] for option in options] == [8, 10, 24, 30]


def test_users_who_wait_their_turn_give_an_estimate_below_their_throughput():
    found = tuner.size(study(({}, level(10, 1900, concurrency=16)), load={"concurrency": 16}), rate=100)
    assert found["options"][0]["estimated"] and found["options"][0]["replicas"] > 11
    assert any("err on the safe side" in note for note in found["notes"])


def test_prefix_reuse_is_said_to_need_a_router():
    reusing = level(10, request_rate=10).model_copy(update={"prefix_hit_rate": 0.6})
    for point, is_said in ((reusing, True), (level(10, request_rate=10), False)):
        notes = tuner.size(study(({}, point), load={"request_rate": 10}), rate=50)["notes"]
        assert any("keeps sessions together" in note for note in notes) == is_said


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rate": 0}, "--rate"),
        ({"rate": "nan"}, "--rate"),
        ({"rate": 5, "spare": -1}, "--spare"),
        ({"rate": 5, "price": -1}, "price"),
        ({"rate": 5, "price": {"B200": 1}}, "no study ran on"),
        ({"rate": 5, "duration": 30}, "Add --check"),
    ],
)
def test_bad_options_are_named(options, said):
    with pytest.raises(BadInput, match=said):
        tuner.size(at_rates(), **options)


def test_an_slo_that_nothing_meets_gives_no_option():
    with pytest.raises(NoSuchPoint, match="nearest"):
        tuner.size(at_rates(), rate=5, slo={"e2e_p95_ms": 10})


def test_a_rate_that_every_config_missed_is_said_with_the_replicas_that_it_takes():
    result = study(
        ({}, level(20, request_rate=20), level(26, 9000, request_rate=40)), load={"request_rate": [20, 40]}
    )
    assert "No config holds 40 requests/s" in result.shortfall and "2 replicas" in result.shortfall
    with pytest.raises(NoSuchPoint, match="2 replicas"):
        tuner.export_point(result, slo={"requests_per_s": 40})
    assert "Run 2 replicas" in tuner.export_point(result, slo={"requests_per_s": 40}, replicas=2)
    assert at_rates().shortfall is None


def test_compare_says_where_workloads_differ(tmp_path):
    same = tuner.compare(at_rates(), at_rates(kind=A100), price=2)
    assert not same["differences"] and same["studies"][1]["ratio_to_first"] == 1
    other = at_rates(tokens=50).model_copy(update={"model": HOSTILE})
    found = tuner.compare(at_rates(), other, page=tmp_path / "page.html")
    assert [each["what"] for each in found["differences"]] == ["workload.output_tokens"]
    assert found["studies"][1]["ratio_to_first"] is None
    assert "<img src=x" not in (tmp_path / "page.html").read_text()
    other.trials[0].flags["block-size"] = 32
    assert tuner.compare(at_rates(), other)["baselines"] == [{"what": "block-size", "values": [None, 32]}]


def waits(places, rate, seed):
    """Of Poisson arrivals at a server whose requests take a second each."""
    rng, free_at, now, found = random.Random(seed), [0.0] * places, 0.0, []
    for _ in range(4000):
        now += rng.expovariate(rate)
        found.append(max(0, free_at[0] - now))
        heapq.heapreplace(free_at, now + found[-1] + 1)
    return found


@settings(max_examples=30)
@given(st.integers(1, 64), st.integers(1050, 5000), st.integers(0, 99))
def test_the_estimate_from_users_holds_in_a_simulated_queue(places, limit_ms, seed):
    metrics = {"requests_per_s": places, "e2e_mean_ms": 1000, "e2e_p95_ms": 1000}
    rate = places * safe_utilization(Point(concurrency=places, metrics=metrics), {"e2e_p95_ms": limit_ms})
    late = np.mean([1000 * (1 + wait) > limit_ms for wait in waits(places, rate, seed)])
    assert late <= 0.06  # 5%, and the luck of 4,000 arrivals


def test_erlang_c_has_its_known_values():
    assert (erlang_c(1, 0.3), erlang_c(2, 0.5)) == pytest.approx((0.3, 1 / 3))


@given(st.floats(0.05, 3000), st.floats(0.3, 1.5), st.none() | st.floats(0.1, 1000))
def test_the_rate_search_ends_just_below_what_holds(capacity, edge_share, start):
    """A level is too short to show a queue that grows slowly, so the edge may seem to lie above capacity."""
    search, measured, edge = RateSearch(SLO, start), [], capacity * edge_share
    while load := search.next(measured):
        served = min(load.request_rate or capacity, capacity)
        measured.append(
            level(served, 1000 if load.amount <= edge else 3000 * load.amount / edge, **load.model_dump())
        )
        assert len(measured) < 30
    assert 0.8 * min(edge, capacity) <= search.answer(search.curve(measured)) <= min(edge, capacity)


@pytest.mark.slow
def test_a_rate_is_searched_sized_and_checked_on_the_stand_in(lab):
    workload = {"input_tokens": 8, "output_tokens": 4, "request_rate": "auto", "duration": 0.6}
    flags = {"max-num-seqs": 4, "ttft-ms": 100, "token-ms": 0}
    lab.tuner("run", lab.spec(flags=flags, workload=workload, slo={"e2e_p95_ms": 600}))
    assert 0 < lab.result()["best"]["request_rate"] <= 40
    check = ["size", "job", "--rate", 5, "--check", "--duration", "1s", "--json"]
    assert json.loads(lab.tuner(*check).stdout)["check"]["verdict"] == "holds"
    lab.env["STAND_IN_SLOWNESS"] = "10"
    assert json.loads(lab.tuner(*check, expect=3).stdout)["check"]["broken_limits"]


def test_the_index_and_compare_give_one_cost(tmp_path):
    results = [study(({}, level(10, concurrency=8)), load={"concurrency": 8}, kind=k) for k in (GPU, A100)]
    shown = tuner.compare(*results, price=2)["studies"][0]
    cost = shown["cost_per_million_tokens"]
    assert cost == pytest.approx(2 / (shown["capacity_per_replica"] * TOKENS * 3600) * 1e6, rel=1e-3)
    assert shown["capacity_per_replica"] < 10
    assert f'data-sort="{cost}"' in write_index(tmp_path, results, 2).read_text()


def test_a_config_that_lost_its_confirmation_does_not_lead(store):
    def outcomes(*rates):
        return [Outcome(points=[level(served, concurrency=8)]) for served in rates]

    workload = {"input_tokens": 100, "output_tokens": TOKENS, "concurrency": 8}
    running = confirmations.study(store, [1], workload=workload, slo=SLO)
    drive(running, confirmations.scripted(x0=outcomes(10), x1=outcomes(12, 10.1)))
    first, second = tuner.size(result_so_far(running), rate=1000)["options"]
    assert (first["trial"], first["is_best"], second["is_rejected"]) == (0, True, True)
    assert second["replicas"] == first["replicas"]
