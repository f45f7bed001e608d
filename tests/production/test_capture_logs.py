"""`capture` on a request log."""

import json
import re

import pytest

import tuner
from tests.support.traffic import write_lines
from tuner.workload.files.trace_file import read_trace

RULES = "Zanzibar quokka handbook paragraph. " * 40


def log(count=60, model="acme/chat", **more):
    for number in range(count):
        question = f"Wombat{number} inquires about marmalade. " * 40
        messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
        yield {
            "timestamp": 1_790_000_000 + 2 * number,
            "end_time": 1_790_000_003 + 2 * number,
            "session_id": f"Ferdinand{number // 3}",
            "user": "Clementine",
            "request": {
                "model": model,
                "messages": messages,
                "temperature": 0.7,
                "stop": ["Xylophone"],
                **more,
            },
            "response": {"usage": {"prompt_tokens": 720, "completion_tokens": 10 + number}},
        }


def captured(tmp_path, records, name="traffic.jsonl", **options):
    return tuner.capture(write_lines(tmp_path / "log.jsonl", records), tmp_path / name, **options)


def test_no_word_of_the_log_is_in_its_trace(tmp_path):
    tool = {"type": "function", "function": {"name": "summon_heron", "description": "Fetches a heron."}}
    records = list(log(tools=[tool], cache_salt="Peppercorn"))
    captured(tmp_path, records)
    words = set(re.findall(r"[A-Za-z_]{2,}", (tmp_path / "traffic.jsonl").read_text()))
    own = {
        "timestamp_s",
        "input_length",
        "output_length",
        "temperature",
        "session_id",
        "block_size",
        "hash_ids",
    }
    assert words == own
    assert "1790000" not in (tmp_path / "traffic.jsonl").read_text()


@pytest.mark.parametrize("name", ["traffic.jsonl", "traffic.jsonl.gz"])
def test_the_trace_has_the_logs_lengths_times_sessions_and_prefixes(tmp_path, name):
    found = captured(tmp_path, log(), name)
    own = read_trace(tmp_path / name)
    assert (own.total, own.trace.seconds, own.trace.input_tokens, own.trace.output_tokens) == (
        60,
        118,
        720,
        40,
    )
    assert [len(session) for session in own.sessions] == [3] * 20
    assert own.trace.shared_prefix == found.prefix_hit_rate == pytest.approx(0.48, abs=0.05)
    assert (own.ignored, own.notes, found.model) == ({}, [], "acme/chat")
    assert found.latencies == pytest.approx({"e2e_p95_ms": 3000}, rel=0.06)
    assert {turn.settings["temperature"] for turn in own.requests} == {0.7}


def test_it_gives_the_same_file_again_and_another_log_other_hashes(tmp_path):
    def blocks(records):
        captured(tmp_path, records)
        return json.loads((tmp_path / "traffic.jsonl").read_text().splitlines()[0])["hash_ids"]

    assert blocks(log()) == blocks(log()) != blocks(log(61))


def test_a_window_takes_its_end_and_a_replica_whole_sessions(tmp_path):
    assert captured(tmp_path, log(), window="1m").requests == 31
    found = captured(tmp_path, log(600), replicas=4)
    own = read_trace(tmp_path / "traffic.jsonl", duration_s=10_000)
    assert found.rate == pytest.approx(0.125, rel=0.01)
    assert own.total == pytest.approx(150, rel=0.35) and {len(session) for session in own.sessions} == {3}


def test_a_gateways_model_must_be_chosen(tmp_path):
    records = [*log(4, "hosted_vllm/acme/chat"), *log(6, "gpt-5")]
    with pytest.raises(tuner.BadInput, match="Choose with --model: acme/chat, gpt-5"):
        captured(tmp_path, records)
    with pytest.raises(tuner.BadInput, match="no rows of that model"):
        captured(tmp_path, records, model="other")
    assert not (tmp_path / "traffic.jsonl").exists()
    found = captured(tmp_path, records, model="acme/chat")
    assert found.requests == 4 and "gpt-5 (6)" in " ".join(found.notes)


def test_it_replaces_only_a_trace_of_its_own(tmp_path):
    (tmp_path / "notes.jsonl").write_text("mine")
    for name, said in (
        ("log.jsonl", "is the log itself"),
        ("notes.jsonl", "no capture wrote"),
        (".", "not a file"),
    ):
        with pytest.raises(tuner.BadInput, match=said):
            captured(tmp_path, log(), name)
    assert (tmp_path / "notes.jsonl").read_text() == "mine"


def test_the_command_prints_a_spec_to_start_from(lab):
    said = lab.tuner("capture", write_lines(lab.folder / "log.jsonl", log()), "-o", "traffic.jsonl").stdout
    spec = lab.folder / "chat.yaml"
    spec.write_text(f"  model: acme/chat{said.partition('For your spec:')[2]}")
    loaded = tuner.load_spec(spec)
    assert (loaded.workload.speed, next(iter(loaded.slo))) == ("auto", "e2e_p95_ms")
