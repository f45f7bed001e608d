"""`tuner bench`, against the stand-in server and, where times matter, a simulated one."""

import json
import subprocess
import sys
from itertools import pairwise
from statistics import fmean, stdev

import pytest

import tuner
from tests.support.simulated_server import SimulatedServer
from tests.support.traffic import trace_row, write_lines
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
    assert "--api-key, or set VLLM_API_KEY" in lab.tuner("bench", url, *options, expect=2).stderr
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


def test_arrivals_are_poisson_and_do_not_wait_for_answers():
    server = SimulatedServer(ttft_s=0.3)
    [level] = server.bench(SMALL | {"concurrency": None, "request_rate": 50, "duration": 8})
    gaps = [later["at"] - earlier["at"] for earlier, later in pairwise(server.requests[1:])]
    assert fmean(gaps) == pytest.approx(0.02, rel=0.15)
    assert stdev(gaps) == pytest.approx(0.02, rel=0.15)
    assert level["request_rate"] == 50
    assert level["broken_limits"] == []
    assert "concurrency" not in level


def test_a_rate_beyond_capacity_is_a_broken_limit_and_ends_the_levels():
    workload = SMALL | {"concurrency": None, "request_rate": [40, 80], "duration": 2}
    [level] = SimulatedServer(ttft_s=0.05, slots=1).bench(workload)
    assert level["broken_limits"] == ["queue_growth"]
    assert level["requests_per_s"] == pytest.approx(20, rel=0.1)


def test_a_late_client_counts_its_lateness_and_is_flagged(monkeypatch):
    server = SimulatedServer(ttft_s=0.005)
    feed = StreamReader.feed

    def slow_feed(*arguments):
        server.clock.now += 0.005
        feed(*arguments)

    monkeypatch.setattr(StreamReader, "feed", slow_feed)
    [level] = server.bench(SMALL | {"concurrency": None, "request_rate": 30, "duration": 2})
    assert "client_bound" in level["caveats"]
    assert level["ttft_mean_ms"] > 10


BATCH = {"input_tokens": 8, "output_tokens": 5, "batch": 41}  # eleven rounds, for a server that takes four


def test_a_batch_is_timed_from_its_start():
    [level] = SimulatedServer(ttft_s=0.1, slots=4).bench(BATCH)
    assert level["throughput"] == pytest.approx(41 * 5 / 1.1, rel=1e-4)


def test_a_batch_is_timed_as_one_across_processes(serve):
    url = serve("--max-num-seqs", 4, "--ttft-ms", 50, "--token-ms", 0)
    [level] = tuner.bench(url, BATCH, processes=2)
    assert level["requests"] == 41
    assert level["client_processes"] == 2
    assert level["is_batch"]
    assert level["seconds"] >= 0.54
    assert level["throughput"] == pytest.approx(41 * 5 / level["seconds"], rel=0.02)


def test_one_huge_slow_request_at_a_time_is_measured_and_flagged():
    server = SimulatedServer(ttft_s=2.2)
    [level] = server.bench({"input_tokens": 130_000, "output_tokens": 2, "concurrency": 1, "duration": 0.5})
    assert len(server.requests[-1]["prompt"]) == 130_000
    assert level["requests_per_s"] == pytest.approx(1 / 2.2, rel=1e-4)
    assert {"too_short", "few_requests"} <= level["caveats"].keys()


def test_neither_the_help_nor_the_load_client_imports_pandas(lab, serve):
    """A sender's process imports only its own module, and what the plan that it is sent needs."""
    trace = write_lines(lab.folder / "t.jsonl", [trace_row(0), trace_row(0.01)])
    script = f"""
import contextlib, sys
import tuner, tuner.__main__, tuner.load.sender_process
sys.argv = ["tuner", "--help"]
with contextlib.suppress(SystemExit):
    tuner.__main__.main()
tuner.bench({serve()!r}, {{"trace": {trace!r}}})
print({{"pandas", "scipy.stats"}} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "bench" in printed
    assert printed.splitlines()[-1] == "set()"
