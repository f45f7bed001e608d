"""`drift`: its rules on seeded traffic, and the command on a log."""

import json
import shlex

import numpy as np
import pytest

import tuner
from tests.support.production import observed_of, served
from tests.support.results import result_of
from tests.support.studies import definition
from tests.support.traffic import write_lines
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.production.drift import Tuned, checks_of
from tuner.spec.overrides import parse_assignments

TUNED = Tuned(
    input_tokens=900,
    output_tokens=200,
    requests=2000,
    hit_rate=0.4,
    shared_prefix=0.9,
    capacity=1.1,
    engine_version="0.36.0+cu129",
    slo={"ttft_p95_ms": 600, "tpot_p95_ms": 50, "error_rate": 0.01},
)


def states(rate=1, version=None, **traffic):
    today = observed_of([served(np.random.default_rng(0), 6 * 3600, rate, **traffic)], 6 * 3600)
    today.engine_version = version
    return {check.name: check.state for check in checks_of(TUNED, today)}


@pytest.mark.parametrize(
    ("changes", "moved"),
    [
        ({}, set()),
        ({"version": "0.36.0", "inputs": 1000, "hit_rate": 0.5}, set()),
        ({"inputs": 1350}, {"input_tokens"}),
        ({"outputs": 120}, {"output_tokens"}),
        ({"hit_rate": 0.1}, {"prefix_hit_rate"}),
        ({"rate": lambda at: np.where(abs(at - 9000) < 200, 1.7, 0.5)}, {"peak_rate"}),
        ({"version": "0.37.1"}, {"engine_version"}),
        ({"ttft_s": 0.6}, {"ttft_p95_ms"}),
    ],
)
def test_only_what_has_moved_calls_for_a_retune(changes, moved):
    assert {name for name, state in states(**changes).items() if state == "moved"} == moved


def test_what_the_source_does_not_show_is_unknown():
    found = states(ttft_s=0.3)  # whose p95 lies in one bucket with its limit
    assert [found[name] for name in ("engine_version", "ttft_p95_ms", "tpot_p95_ms")] == ["unknown"] * 3


@pytest.fixture
def result(lab):
    """It held 2 requests a second, of 1,000 tokens in and 100 out."""
    workload = {"input_tokens": 1000, "output_tokens": 100, "request_rate": 2}
    study = definition(workload=workload, slo={"e2e_p95_ms": 4000}, model="acme/chat|@all")
    metrics = {"throughput": 200, "requests_per_s": 2, "e2e_p95_ms": 3000, "error_rate": 0}
    found = result_of(study, [({}, Outcome(points=[Point(request_rate=2, metrics=metrics, requests=200)]))])
    (lab.folder / "result.json").write_text(found.as_json())
    return "result.json"


def log_with(lab, tokens, count=300):
    rows = (
        {"timestamp_s": n, "input_length": tokens, "output_length": 100, "latency_ms": 2000}
        for n in range(count)
    )
    return write_lines(lab.folder / "to day.jsonl", rows)


def test_it_exits_0_with_the_headroom(lab, result):
    found = json.loads(lab.tuner("drift", result, log_with(lab, 1000), "--json").stdout)
    assert (found["is_due"], found["commands"], found["headroom"]) == (False, [], pytest.approx(1, abs=0.02))


def test_it_exits_4_with_commands_that_work_and_a_summary(lab, result):
    lab.env["GITHUB_STEP_SUMMARY"] = str(lab.folder / "step.md")
    said = lab.tuner("drift", result, log_with(lab, 1500), "--summary", "drift.md", expect=4).stdout
    capture, retune = (shlex.split(line)[1:] for line in said.splitlines()[-2:])
    lab.tuner(*capture)
    assert retune[:3] == ["retune", "result.json", "--set"]
    written = tuner.load_result(lab.folder / result).spec.written
    workload = tuner.load_spec(written, parse_assignments(retune[3:])).workload
    assert (workload.trace.endswith("traffic.jsonl"), workload.speed, workload.request_rate) == (
        True,
        "auto",
        None,
    )
    summary = (lab.folder / "step.md").read_text()
    assert "| Prompts, mean tokens | 1,000 | 1,500 | moved |" in summary and "chat\\|@&zwj;all" in summary
    assert (lab.folder / "drift.md").read_text().startswith(summary.strip())


def test_too_few_requests_give_no_verdict_and_leave_no_old_summary(lab, result):
    lab.tuner("drift", result, log_with(lab, 1000), "--summary", "drift.md")
    assert (
        "too few"
        in lab.tuner("drift", result, log_with(lab, 9000, 10), "--summary", "drift.md", expect=5).stderr
    )
    assert not (lab.folder / "drift.md").read_text()


def test_several_results_each_get_their_own_models_traffic_in_one_table(lab, result):
    stored = (lab.folder / result).read_text()
    for name in ("same", "grown", "absent", "damaged"):
        (lab.folder / "deploy" / name).mkdir(parents=True)
        text = "{" if name == "damaged" else stored.replace("acme/chat|@all", f"acme/{name}")
        (lab.folder / "deploy" / name / result).write_text(text)
    rows = [
        {"timestamp_s": n, "model": f"acme/{name}", "input_length": tokens, "output_length": 100}
        for n in range(300)
        for name, tokens in (("same", 1000), ("grown", 1600))
    ]
    log = write_lines(lab.folder / "gateway.jsonl", rows)
    said = lab.tuner("drift", "deploy", log, "--summary", "drift.md", expect=4).stdout
    for text in (said, (lab.folder / "drift.md").read_text()):
        assert "4 results: 2 not checked, 1 due for a retune, 1 still suited" in text
        assert text.count("one replica") == 1
        assert "tuner retune deploy/grown/result.json" in text
        assert "-o deploy/grown/traffic.jsonl" in text
    assert "names no model" in lab.tuner("drift", "deploy", log_with(lab, 1000), expect=2).stdout
    assert "of several" in lab.tuner("drift", "deploy", log, "--model", "acme/same", expect=2).stderr
