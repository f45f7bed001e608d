"""Reading a trace, choosing its stretches, replaying them and searching for its speed."""

import json
import math
import random
from datetime import datetime, timedelta, timezone
from itertools import combinations, takewhile
from operator import eq

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support.simulated_server import SimulatedServer
from tests.support.studies import definition, judged
from tests.support.traffic import chat_log, trace_row, write_lines
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.study.experiments.study import Study
from tuner.workload.files.records import RecordReader
from tuner.workload.files.trace_file import read_trace

TIMES = [0, 1.5, 4]
START = datetime(2026, 3, 1, 23, 59, 58, tzinfo=timezone.utc)


def shared(one, other):
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def arrivals(own):
    return [request.at_s for request in own.requests]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("timestamp", lambda s: s),
        ("timestamp_ms", lambda s: s * 1000),
        ("created", lambda s: START.timestamp() + s),
        ("time", lambda s: round((START.timestamp() + s) * 1000)),
        ("ts", lambda s: str(round((START.timestamp() + s) * 1e6))),
        ("timestamp", lambda s: (START + timedelta(seconds=s)).isoformat().replace("+00:00", "Z")),
        (
            "timestamp",
            lambda s: (
                (START + timedelta(seconds=s)).astimezone(timezone(timedelta(hours=int(s)))).isoformat()
            ),
        ),
    ],
)
def test_a_logs_times_are_read_in_any_usual_form_and_order(tmp_path, name, written):
    file = tmp_path / "t.jsonl"
    write_lines(file, ({name: written(s), "prompt": f"at {s}"} for s in TIMES[::-1]))
    assert arrivals(read_trace(file)) == TIMES


def test_mooncakes_jsonl_and_azures_csv_give_the_same_requests(tmp_path):
    write_lines(tmp_path / "m.jsonl", (trace_row(s, 700, 9) for s in TIMES))
    rows = (f"{START + timedelta(seconds=s):%Y-%m-%d %H:%M:%S.%f}0,700,9\r\n" for s in TIMES)
    (tmp_path / "a.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\r\n" + "".join(rows))
    for name in ("m.jsonl", "a.csv"):
        found = [(r.at_s, r.input_tokens, r.output_tokens) for r in read_trace(tmp_path / name).requests]
        assert found == [(s, 700, 9) for s in TIMES]
    assert arrivals(read_trace(tmp_path / "m.jsonl", time_unit="s", duration_s=math.inf)) == [0, 1500, 4000]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"input_length": 5}, "line 2: has no 'timestamp'"),
        ({"timestamp": "noon", "input_length": 5}, "line 2: timestamp: expected a number, or a date"),
        ({"timestamp": math.nan, "input_length": 5}, "line 2: has no 'timestamp'"),
        ({"timestamp": 1, "input_length": -5}, "line 2: input_tokens: expected a whole number"),
        ({"timestamp": 1, "input_length": "4.808"}, "line 2: input_tokens: expected a whole number"),
        ({"timestamp": 1, "input_length": 5, "hash_ids": 3}, "line 2: hash_ids"),
        ({"timestamp": 2e13, "input_length": 5}, "line 1: the unit of timestamps|decades"),
        ({"timestamp": 1}, "line 2: has no 'prompt' or 'messages' or 'input_length'"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, second, words):
    write_lines(tmp_path / "t.jsonl", [trace_row(0), second])
    with pytest.raises(tuner.BadInput, match=words):
        read_trace(tmp_path / "t.jsonl")


@pytest.mark.parametrize("seed", range(4))
def test_a_day_gives_a_typical_stretch_and_another_with_its_peak(tmp_path, seed):
    rng, rows, at = random.Random(seed), [], 0.0
    peak = rng.uniform(500, 5000)
    while at < 6000:
        is_early = at < 400  # quiet, and unlike the rest
        at += rng.expovariate(8 if peak <= at < peak + 40 else 0.3 if is_early else 1)
        blocks = (
            [0, len(rows) + 1] if rng.random() < 0.6 and not is_early else [-len(rows) - 1, len(rows) + 1]
        )
        rows.append(
            trace_row(at, rng.randint(513, 1024), rng.randint(1, 20 if is_early else 200), hash_ids=blocks)
        )
    write_lines(tmp_path / "day.jsonl", rows)
    own = read_trace(tmp_path / "day.jsonl", duration_s=120)
    whole, (typical, busiest) = own.trace, (replay.stretch for replay in own.replays)
    for name in ("rate", "input_tokens", "output_tokens", "shared_prefix"):
        assert getattr(typical, name) == pytest.approx(getattr(whole, name), rel=0.12)
    assert busiest.start_s < peak - rows[0]["timestamp"] / 1000 < busiest.start_s + 80
    assert abs(typical.start_s - busiest.start_s) > 110
    # Only the shared block was seen before the stretch.
    assert [(each.blocks, each.input_tokens) for each in own.replays[0].lead_in] == [((0,), 512)]


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=30), st.floats(0.5, 2000))
def test_any_trace_gives_stretches_that_hold_what_they_say(tmp_path_factory, times, seconds):
    file = tmp_path_factory.getbasetemp() / "any.jsonl"
    write_lines(file, map(trace_row, times))
    for replay in read_trace(file, duration_s=seconds).replays:
        assert len(replay.sessions) == replay.stretch.requests > 0
        assert all(0 <= session[0].at_s <= replay.stretch.seconds + 0.001 for session in replay.sessions)


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_a_trace_arrives_with_its_lengths_and_prefixes(lab, serve, api):
    shapes = [(1100, [1, 2, 3]), (1030, [1, 2, 4]), (600, [1, 5]), (40, [6]), (1100, [1, 2, 3])]
    rows = [trace_row(n * 0.02, length, n + 5, hash_ids=ids) for n, (length, ids) in enumerate(shapes)]
    options = ["--trace", write_lines(lab.folder / "t.jsonl", rows), "--speed", 2, "--api", api, "--json"]
    printed = json.loads(lab.tuner("bench", serve("--record", "1"), *options).stdout)
    bodies = sorted(lab.notes("requests")[-5:], key=lambda body: body["max_tokens"])
    prompts = [body.get("prompt") or body["messages"][0]["content"].split() for body in bodies]
    of_the_template = 7 if api == "chat" else 0
    sent = [
        (len(prompt) + of_the_template, body["max_tokens"])
        for prompt, body in zip(prompts, bodies, strict=True)
    ]
    assert sent == [(row["input_length"], row["output_length"]) for row in rows]
    for (one, ours), (other, theirs) in combinations(zip(prompts, shapes, strict=True), 2):
        expected = min(len(one), len(other), 512 * shared(ours[1], theirs[1]))
        assert expected <= shared(one, other) <= expected + 3
    [level] = printed["levels"]
    assert level["speed"] == 2
    assert level["requests"] == printed["traffic"]["sent"] == 5


def since_the_first(requests):
    return [request["at"] - requests[0]["at"] for request in requests]


def test_a_trace_keeps_its_pace_however_slow_the_answers_are(tmp_path):
    trace = write_lines(tmp_path / "t.jsonl", (trace_row(n * 0.8) for n in range(5)))
    server = SimulatedServer(ttft_s=0.6)
    [level] = server.bench({"trace": trace, "speed": 2})
    assert since_the_first(server.requests[-5:]) == pytest.approx([0, 0.4, 0.8, 1.2, 1.6])
    assert level["broken_limits"] == []


def test_a_turn_that_is_due_still_waits_for_the_last_answer(tmp_path):
    records = [record | {"timestamp": 0.01 * number} for number, record in enumerate(chat_log(1, 3))]
    server = SimulatedServer(ttft_s=0.3)
    [level] = server.bench({"trace": write_lines(tmp_path / "t.jsonl", records)})
    bodies = server.requests[-3:]
    assert [body["messages"] for body in bodies] == [record["messages"] for record in records]
    assert since_the_first(bodies) == pytest.approx([0, 0.3, 0.6])
    assert level["e2e_p99_ms"] == pytest.approx(300)


def test_sessions_that_fall_behind_their_times_are_an_overload(tmp_path):
    records = [
        each | {"timestamp": n % 10 * 0.03 + n // 10 * 0.001} for n, each in enumerate(chat_log(2, 10))
    ]
    [level] = SimulatedServer(ttft_s=0.1).bench({"trace": write_lines(tmp_path / "t.jsonl", records)})
    assert level["broken_limits"] == ["queue_growth"]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_gives_each_request_however_many_share_a_line(tmp_path, indent):
    rows = [trace_row(n, 600 + n) for n in range(3)]
    (tmp_path / "t.json").write_text(json.dumps(rows, indent=indent))
    requests = list(read_trace(tmp_path / "t.json").requests)
    assert [request.input_tokens for request in requests] == [600, 601, 602]
    assert len({request.blocks[0] for request in requests}) == 3


def test_empty_rows_and_unknown_fields_are_counted_over_the_whole_trace(tmp_path):
    rows = [{"timestamp": n, "time": 0.5, "prompt": "hi" if n < 500 else None} for n in range(1000)]
    write_lines(tmp_path / "t.jsonl", [rows[0] | {"region": "eu"}, *rows[1:]])
    own = read_trace(tmp_path / "t.jsonl", RecordReader(ignore=["temprature"], is_trace=True), duration_s=10)
    assert own.total == 500
    assert own.trace.seconds == 499
    assert own.ignored == {"time": 1000, "region": 1}
    assert [note.split()[-1] for note in own.notes] == ["500.", "has.", "time_unit."]


@pytest.mark.parametrize("block", [16, 64, 128, 512])
def test_the_size_of_a_block_is_read_from_the_lengths(tmp_path, block):
    write_lines(tmp_path / "t.jsonl", (trace_row(n, block + n, hash_ids=[0, n]) for n in range(1, 8)))
    assert read_trace(tmp_path / "t.jsonl").block_tokens == block


def test_a_trace_can_be_set_in_place_of_prompts():
    spec = {"model": "m", "workload": {"prompts": "a.jsonl", "concurrency": 4}}
    workload = tuner.load_spec(spec, {"workload.trace": "b.jsonl", "workload.speed": "2x"}).workload
    assert workload.file == "b.jsonl"
    assert [load.speed for load in workload.levels] == [2]


def test_a_stray_timestamp_is_named(tmp_path):
    write_lines(tmp_path / "t.jsonl", ({"timestamp": at, "prompt": "hi"} for at in (1.8e9, 0, 1.8e9 + 1)))
    with pytest.raises(tuner.BadInput, match="line 2: its timestamp is decades away"):
        read_trace(tmp_path / "t.jsonl")


@pytest.mark.parametrize("prefer", ["throughput", "balanced"])
def test_figures_of_the_peak_are_never_set_against_typical_ones(tmp_path, store, prefer):
    """Both configs hold any speed on the typical stretch, and only the lowest at the peak."""
    file = write_lines(tmp_path / "t.jsonl", map(trace_row, range(600)))
    keys = {"workload": {"trace": file, "speed": [1, 2, 4]}, "slo": {"e2e_p95_ms": 500}, "prefer": prefer}
    study, gains = Study(definition(confirm=True, search={"flags": {"x": [2]}}, **keys), store), []
    while launch := study.ask():
        assignment, faster = study.assignment(launch), 1.1 if launch.config.flags else 1
        stretch, scale = ("peak", 400) if assignment.is_repeat else ("typical", 100 / faster)
        metrics = (
            {"throughput": n.speed, "e2e_p95_ms": scale * n.speed, "error_rate": 0} for n in assignment.levels
        )
        points = [Point(speed=each["throughput"], metrics=each, stretch=stretch) for each in metrics]
        study.tell(launch, Outcome(points=points))
        found = judged(study.definition, study.journal.launches, None)
        gains += [found.gain.ratio] if found.gain else []
    assert max(gains, default=1) <= 1.1
    found = study.verdict()
    assert found.verdict == "keep_baseline"
    assert {point.speed for point in found.front} == {1}


def test_requests_beyond_the_context_are_left_out_with_a_warning(tmp_path):
    file = write_lines(tmp_path / "t.jsonl", [trace_row(0, 90, 10), trace_row(1, 5000)])
    study = definition(workload={"trace": file}, engine={"flags": {"max-model-len": 100}})
    assert study.traffic.sent == 1
    assert study.traffic.stretches[0].requests == 1
    assert study.longest_request == 100
    assert "1 of the 2 requests to replay are left out" in study.notes[0]


def test_speed_auto_finds_what_a_server_keeps_up_with(tmp_path):
    """It serves 20 requests a second, and the trace has 5.5."""
    file = write_lines(tmp_path / "t.jsonl", (trace_row(n / 5, output_length=1) for n in range(11)))
    server = SimulatedServer(ttft_s=0.05, slots=1)
    levels = server.bench({"trace": file, "speed": "auto"}, slo={"e2e_p95_ms": 300})
    assert next(level["speed"] for level in levels if level["chosen"]) == pytest.approx(3.9, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("fast_ms", "verdict"), [(5, "rescued"), (80, "nothing_works")])
def test_a_trace_is_tuned_on_its_typical_stretch_and_confirmed_at_its_peak(lab, fast_ms, verdict):
    """The baseline holds the usual traffic, but not the burst."""
    times = [*(n / 2 for n in range(200)), *[70.2] * 16]
    file = write_lines(lab.folder / "day.jsonl", (trace_row(at, output_length=1) for at in times))
    keys = {"flags": {"max-num-seqs": 1, "ttft-ms": 130}, "search": {"ttft-ms": [fast_ms]}, "confirm": True}
    spec = lab.spec(workload={"trace": file, "duration": 2}, slo={"e2e_p95_ms": 700}, **keys)
    ran = lab.tuner("run", spec, expect=0 if verdict == "rescued" else 3)
    result = lab.result()
    stretches = [
        {p["stretch"] for each in result[part] for p in each["points"]}
        for part in ("trials", "confirmations")
    ]
    assert result["verdict"] == verdict
    assert stretches == [{"typical"}, {"peak"}]
    assert "Peak:     1m" in ran.stderr
    assert not [warning for warning in result["warnings"] if "machine's speed" in warning]
    if verdict == "rescued":
        retuned = json.loads(
            lab.tuner("retune", lab.reports(), "--check", "--threshold", "90%", "--json").stdout
        )
        assert retuned["loads"] == ["1x speed"]
        assert retuned["changes"] == []


def test_a_spreadsheets_days_are_not_taken_for_seconds(tmp_path):
    (path := tmp_path / "t.csv").write_text("timestamp,input_length\n46053.25,5\n46053.75,5\n")
    with pytest.raises(tuner.BadInput, match="the unit of timestamps such as 46054 can't be told"):
        read_trace(path)
    assert [each.at_s for each in read_trace(path, time_unit="s").requests] == [0, 0.5]
