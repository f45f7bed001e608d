"""`tuner bench`, against the stand-in server."""

import json
import time
from itertools import pairwise
from statistics import fmean, stdev

import pytest

import tuner
from tuner.api.bench import base_url
from tuner.load.stream import StreamReader

SMALL = {"input_tokens": 20, "output_tokens": 4, "concurrency": 2, "duration": 0.3}


def test_the_command_prints_each_metric_and_ignores_proxies(lab, serve):
    lab.env |= dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), "http://127.0.0.1:1")
    url = serve("--api-key", "sk-12345")
    options = [
        "--model",
        "m",
        "--input-tokens",
        8,
        "--output-tokens",
        1,
        "--concurrency",
        "1,2",
        "--duration",
        "0.3s",
    ]
    assert "--api-key" in lab.tuner("bench", url, *options, expect=2).stderr
    lab.env["VLLM_API_KEY"] = "sk-12345"
    levels = json.loads(lab.tuner("bench", f"{url}/v1/", *options, "--json").stdout)["levels"]
    assert [(level["concurrency"], level["error_rate"], level["tpot_p50_ms"]) for level in levels] == [
        (1, 0, None),
        (2, 0, None),
    ]
    missed = lab.tuner("bench", url, *options, "--slo", "ttft_p95_ms=0.01", expect=3)
    assert "2 users" in missed.stdout
    assert "misses the limit on ttft_p95_ms" in missed.stderr


def test_mistakes_are_named(serve):
    with pytest.raises(tuner.BadInput, match="nothing answers"):
        tuner.bench("127.0.0.1:1", SMALL)
    with pytest.raises(tuner.BadInput, match="refuses these requests"):
        tuner.bench(serve(), SMALL, model="other")
    with pytest.raises(tuner.MachineFault, match="the server failed"):
        tuner.bench(serve("--behave", "crash-under-load"), SMALL)


@pytest.mark.parametrize("typed", ["h:1/a", "http://h:1/a/v1/", "http://h:1/a/v1/chat/completions"])
def test_a_url_is_read_as_meant(typed):
    assert base_url(typed) == "http://h:1/a"


@pytest.mark.parametrize(("flags", "api", "words"), [([], "chat", 13), (["--behave", "text-only"], None, 20)])
def test_text_prompts_come_to_the_length_asked(lab, serve, flags, api, words):
    [level] = tuner.bench(serve("--record", "1", *flags), SMALL | {"api": api})
    last = lab.notes("requests")[-1]
    assert len((last["messages"][0]["content"] if api else last["prompt"]).split()) == words
    assert level["error_rate"] == 0
    assert "input_length" not in level["caveats"]


def test_arrivals_are_poisson_and_do_not_wait_for_answers(lab, serve):
    workload = SMALL | {"concurrency": None, "request_rate": 50, "duration": 3}
    [level] = tuner.bench(serve("--record", "1", "--ttft-ms", 300), workload)
    gaps = [b["at"] - a["at"] for a, b in pairwise(lab.notes("requests")[1:])]
    assert (fmean(gaps), stdev(gaps)) == pytest.approx((0.02, 0.02), rel=0.4)
    assert (level["request_rate"], level["broken_limits"], "concurrency" in level) == (50, [], False)


def test_a_rate_beyond_capacity_is_a_broken_limit_and_ends_the_levels(serve):
    workload = SMALL | {"concurrency": None, "request_rate": [40, 80], "duration": 1}
    [level] = tuner.bench(serve("--max-num-seqs", 1, "--ttft-ms", 50, "--token-ms", 0), workload)
    assert level["broken_limits"] == ["queue_growth"]
    assert level["requests_per_s"] == pytest.approx(20, rel=0.4)


def test_a_late_client_counts_its_lateness_and_is_flagged(serve, monkeypatch):
    feed = StreamReader.feed
    monkeypatch.setattr(StreamReader, "feed", lambda *arguments: time.sleep(0.02) or feed(*arguments))
    [level] = tuner.bench(
        serve(), SMALL | {"concurrency": None, "request_rate": 30, "duration": 1}, processes=1
    )
    assert "client_bound" in level["caveats"]
    assert level["ttft_mean_ms"] > 20


def test_a_batch_is_timed_from_its_start_across_processes(lab, serve):
    url = serve("--max-num-seqs", 4, "--ttft-ms", 100, "--token-ms", 0)
    [level] = tuner.bench(url, {"input_tokens": 8, "output_tokens": 5, "batch": 41}, processes=2)
    assert (level["requests"], level["client_processes"], level["is_batch"]) == (41, 2, True)
    assert level["throughput"] == pytest.approx(200, rel=0.35)


def test_one_huge_slow_request_at_a_time_is_measured_and_flagged(lab, serve):
    workload = {"input_tokens": 130_000, "output_tokens": 2, "concurrency": 1, "duration": 0.5}
    [level] = tuner.bench(serve("--ttft-ms", 2200, "--record", "1"), workload)
    assert len(lab.notes("requests")[-1]["prompt"]) == 130_000
    assert level["requests_per_s"] == pytest.approx(0.425, rel=0.2)
    assert {"too_short", "few_requests"} <= level["caveats"].keys()
