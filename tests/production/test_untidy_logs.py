"""Logs as gateways and tracers really leave them, against what is known to be true of each."""

import json
import random

import numpy as np
import pytest

import tuner
from tests.support.traffic import write_lines
from tuner.production.histogram import Histogram
from tuner.production.rates import Rates
from tuner.quality.answer_match import is_right
from tuner.quality.questions import read_questions
from tuner.workload.files.records import RecordReader
from tuner.workload.files.trace_file import read_trace
from tuner.workload.filler import WORDS

RNG = random.Random(0)
USAGE = {"prompt_tokens": 1000, "completion_tokens": 20}


def words(count):
    return " ".join(RNG.choices(WORDS, k=count))


def captured(tmp_path, rows, **options):
    return tuner.capture(write_lines(tmp_path / "log.jsonl", rows), tmp_path / "trace.jsonl", **options)


def span(number, name="chat", **more):
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 20}
    attributes = {"gen_ai.operation.name": "chat", **usage, **more.pop("attributes", {})}
    return {"name": name, "start_time": 1_800_000_000 + number, "attributes": attributes, **more}


def test_tools_and_parts_count_for_their_share_of_a_prompt(tmp_path):
    shared = words(500)
    tools = [{"type": "function", "function": {"name": "f", "description": shared}}]
    with_tools = [
        {
            "timestamp_s": n,
            "messages": [{"role": "user", "content": words(500)}],
            "tools": tools,
            "usage": USAGE,
        }
        for n in range(100)
    ]

    def in_parts():
        return [{"role": "user", "parts": [{"type": "text", "content": f"{shared} {words(500)}"}]}]

    spans = [span(n, attributes={"gen_ai.input.messages": json.dumps(in_parts())}) for n in range(100)]
    for rows in (with_tools, spans):
        assert captured(tmp_path, rows).prefix_hit_rate == pytest.approx(0.5, abs=0.04)


def test_cached_tokens_are_shared_where_there_is_no_text(tmp_path):
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 800}}
    found = captured(tmp_path, [{"created": 1_800_000_000 + n, "usage": usage} for n in range(500)])
    assert found.prefix_hit_rate == pytest.approx(0.8, abs=0.04)
    assert read_trace(tmp_path / "trace.jsonl", duration_s=1e6).trace.shared_prefix == pytest.approx(
        0.8, abs=0.04
    )


def observation(number, **more):
    details = {"usageDetails": {"input": 1000, "output": 20}}
    return {"type": "GENERATION", "traceId": "t", "startTime": 1_800_000_000 + number, **details, **more}


@pytest.mark.parametrize(
    "pair",
    [
        lambda n: [observation(n), observation(n, level="ERROR")],
        lambda n: [span(n), span(n, status={"code": 2})],
        lambda n: [{"timestamp_s": n, **USAGE, "status": status} for status in (200, 429)],
        lambda n: [span(n, span_id=f"a{n}"), span(n, "llm_request", span_id=f"b{n}", parent_id=f"a{n}")],
        lambda n: [span(n, "llm_request", span_id=f"b{n}", parent_id=f"a{n}"), span(n, span_id=f"a{n}")],
    ],
    ids=["Langfuse's error", "a span's error", "a status", "the client's span first", "the server's first"],
)
def test_a_request_that_failed_or_was_seen_twice_is_counted_apart(tmp_path, pair):
    found = captured(tmp_path, [row for n in range(60) for row in pair(n)])
    assert (found.requests, any("left out: 60" in note for note in found.notes)) == (60, True)


def test_a_model_is_found_however_late_it_comes_and_another_providers_rows_are_not_its_own(tmp_path):
    names = ["other"] * 10_050 + ["hosted_vllm/chat", "together_ai/acme/chat", "chat "] * 50
    rows = ({"timestamp_s": n, "model": name, **USAGE} for n, name in enumerate(names))
    assert captured(tmp_path, rows, model="chat").requests == 100


def test_one_huge_session_is_shared_among_replicas(tmp_path):
    captured(tmp_path, [{"timestamp_s": n, "session_id": "bot", **USAGE} for n in range(600)], replicas=4)
    assert len((tmp_path / "trace.jsonl").read_text().splitlines()) == 150


def test_a_users_own_file_is_not_taken_for_a_capture(tmp_path):
    (tmp_path / "trace.jsonl").write_text('{"timestamp_s":0,"prompt":"my only copy"}\n')
    with pytest.raises(tuner.BadInput, match="no capture wrote"):
        captured(tmp_path, [{"timestamp_s": n, **USAGE} for n in range(9)])


@pytest.mark.parametrize("is_dockers", [False, True])
def test_vllms_log_among_health_checks_and_over_the_end_of_february(tmp_path, is_dockers):
    lines = []
    for number, stamp in enumerate(["02-28 23:59:50", "03-01 00:00:10"]):
        lines += ['INFO:     10.0.0.1:5 - "GET /health HTTP/1.1" 200 OK\n'] * 9
        lines.append(f"INFO {stamp} [logger.py:43] Received request c-{number}: prompt: 'hello there'\n")
    pieces = [piece for line in lines for piece in (line[:60], line[60:]) if piece]
    text = "".join(json.dumps({"log": piece}) + "\n" for piece in pieces) if is_dockers else "".join(lines)
    (tmp_path / "vllm.txt").write_text(text)
    found = tuner.capture(tmp_path / "vllm.txt", tmp_path / "trace.jsonl")
    assert (found.requests, found.seconds) == (2, 20)
    assert any("no answer in the log" in note for note in found.notes)


@pytest.mark.parametrize(
    ("row", "api", "text"),
    [
        (observation(0, input="hello", output="hi", usageDetails={}), "completions", "hello"),
        (observation(0, input="hello", type="EMBEDDING"), "embeddings", "hello"),
        ({"call_type": "completion", "start_time": 1, "prompt": "hello", **USAGE}, "completions", "hello"),
    ],
)
def test_a_known_log_keeps_its_text_and_its_api(tmp_path, row, api, text):
    write_lines(path := tmp_path / "log.jsonl", [row])
    with (reader := RecordReader()).requests(path) as records:
        [[request]] = [reader.read(record, line).turns for line, record in records]
    assert (request.api, request.text) == (api, text)


@pytest.mark.parametrize("total", ['Total,"12,345",$4.20', "Total (3 rows),12,n/a", "GRAND TOTAL:,12,-"])
def test_a_row_of_totals_is_no_request(tmp_path, total):
    (path := tmp_path / "log.csv").write_text(f"prompt,prompt_tokens,cost\nhello,3,$1\n{total}\n")
    with RecordReader().requests(path) as records:
        assert [record["prompt"] for _, record in records] == ["hello"]


def test_latencies_that_are_all_alike_are_read_as_they_are():
    found = Histogram.of_values(np.full(1000, 3.1))
    assert (found.quantile(0.95), found.share_surely_over(3)) == (pytest.approx(3.1, rel=0.002), 1)


def test_a_slight_overload_shows_over_a_long_stretch_and_a_light_load_keeps_its_headroom():
    def day_at(rate):
        rng = np.random.default_rng(0)
        return Rates.of_arrivals(rng.uniform(0, 86_400, rng.poisson(rate * 86_400)), 1)

    assert day_at(0.33).peak_beyond_chance(0.01) > 0.3
    assert day_at(0.21).peak_beyond_chance(0.5) < 0.25 < day_at(0.21).peak


@pytest.mark.parametrize(
    ("reply", "answer"), [("It is 1.500", 1500), ("It is 2,500", "2.5"), ("3.142", "3142")]
)
def test_a_reply_has_a_decimal_comma_only_where_its_questions_do(reply, answer):
    assert [is_right(reply, answer, "auto", has_decimal_commas=has) for has in (False, True)] == [False, True]


@pytest.mark.parametrize("answers", [["1234,5", "2.000", "3.11"], ["2,3", "3.142"]])
def test_answers_that_can_be_read_two_ways_are_refused(tmp_path, answers):
    write_lines(path := tmp_path / "questions.jsonl", [{"prompt": "?", "answer": each} for each in answers])
    with pytest.raises(tuner.BadInput, match=r"line [12]"):
        read_questions(path, "auto")
