"""A log's requests, sessions, images and goodput, as a server that records them sees them."""

import base64
import io
import json
from itertools import pairwise

import pytest
from PIL import Image

import tuner
from tests.support.simulated_server import SimulatedServer
from tests.support.studies import definition
from tests.support.traffic import chat_log, write_lines

HI = [{"role": "user", "content": "hi there"}]
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
ADDED = ("pid", "at", "stream", "stream_options")


@pytest.fixture
def replay(lab, serve):
    """Gives the levels, and the bodies of the log's own requests."""

    def send(records, *flags, **workload):
        file = write_lines(lab.folder / "log.jsonl", records)
        levels = tuner.bench(serve("--record", "1", *flags), {"prompts": file, **workload})
        return levels, [note for note in lab.notes("requests") if not is_the_warm_up(note)]

    return send


def is_the_warm_up(body):
    return len(str(body["messages"][0]["content"]).split()) == 32


def own_part(body):
    return {name: value for name, value in body.items() if name not in ADDED}


CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "look_up"}}]}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_a_log_arrives_field_for_field(replay):
    sent_as_they_are = [
        {"messages": HI, "model": "sql", "max_tokens": 1024, "top_p": 0.9, "seed": 3, "stop": ["\n"]},
        {"messages": [*HI, CALL, {"role": "tool", "content": "4", "tool_call_id": "1"}], "tools": TOOLS},
        {"messages": [{"role": "user", "content": [PICTURE]}], "response_format": {"type": "json_object"}},
    ]
    usage = {"usage": {"completion_tokens": 10}}
    measured = {"messages": HI, "temperature": 0.7, "max_tokens": 1024}
    records = [sent_as_they_are[0], *(each | usage for each in (*sent_as_they_are[1:], measured))]
    [level], bodies = replay(records, "--lora-modules", "sql", batch=4)
    expected = [*sent_as_they_are, measured | {"max_tokens": 10, "ignore_eos": True}]
    assert sorted(json.dumps(own_part(body), sort_keys=True) for body in bodies) == sorted(
        json.dumps({"model": "m"} | each, sort_keys=True) for each in expected
    )
    assert level["caveats"].keys() <= {"few_requests", "client_bound"}


def test_a_user_sends_turns_in_order_after_the_answer_and_the_think_time(tmp_path):
    records = list(chat_log(6, 4))[::-1]
    log = write_lines(tmp_path / "log.jsonl", records)
    server = SimulatedServer(ttft_s=0.05, knows_cache_salt=True)
    [level] = server.bench({"prompts": log, "concurrency": 3, "duration": 5, "think_time": 0.1})
    bodies = server.requests[1:]  # after the warm-up
    sessions = {}
    for body in bodies:
        sessions.setdefault((body["cache_salt"], body["messages"][0]["content"]), []).append(body)
    logged = [record["messages"] for record in records]
    assert all(body["messages"] in logged for body in bodies)
    assert all(
        [len(body["messages"]) for body in each] == [1, 3, 5, 7][: len(each)] for each in sessions.values()
    )
    after_the_ramp = list(sessions.values())[3:]
    gaps = [later["at"] - earlier["at"] for each in after_the_ramp for earlier, later in pairwise(each)]
    assert gaps == pytest.approx([0.15] * len(gaps))
    # Little's law, with three pauses in four turns.
    assert level["requests_per_s"] == pytest.approx(3 / (0.05 + 0.075), rel=0.02)


@pytest.mark.parametrize("flags", [[], ["--knows-cache-salt", "1"]])
def test_no_pass_over_a_log_inherits_a_cache(replay, flags):
    _, bodies = replay([{"messages": HI, "seed": 1}], *flags, concurrency=[1, 2], duration=0.2)
    texts, salts = ({json.dumps(body.get(name)) for body in bodies} for name in ("messages", "cache_salt"))
    assert bodies[0]["messages"] == HI
    changing, constant = (salts, texts) if flags else (texts, salts)
    assert len(changing) == len(bodies)
    assert len(constant) == 1


def test_one_unknown_model_is_the_base_model_and_that_is_said(replay):
    records = [{"messages": HI, "model": name} for name in ("prod", "sql")]
    [level], bodies = replay(records, "--lora-modules", "sql", batch=2)
    assert sorted(body["model"] for body in bodies) == ["m", "sql"]
    assert "no model 'prod'" in level["caveats"]["other_model"]


def test_of_a_gateways_log_only_this_models_rows_are_sent(replay):
    records = [{"messages": HI, "model": name} for name in ("hosted_vllm/m", "gpt-5", "m")]
    [level], bodies = replay(records, batch=2)
    assert ([body["model"] for body in bodies], "other_model" in level["caveats"]) == (["m", "m"], False)


def test_several_models_that_the_server_all_lacks_are_refused(replay):
    records = [{"messages": HI, "model": name} for name in ("prod", "sql")]
    with pytest.raises(tuner.BadInput, match=r"name prod, sql, which the server lacks.*lora-modules"):
        replay(records, batch=2)
    assert {body["model"] for body in replay(records, batch=2, ignore_fields="model")[1]} == {"m"}


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_made_up_turns_build_on_each_other_and_take_sampling(lab, serve, api):
    lengths = {"input_tokens": 40, "output_tokens": 3, "turn_tokens": 5, "turns": 3, "think_time": 0}
    tuner.bench(serve("--record", "1"), {"preset": "agent", "api": api, "batch": 3, **lengths})
    bodies = lab.notes("requests")[-3:]
    prompts = [
        body.get("prompt") or " ".join(m["content"] for m in body["messages"]).split() for body in bodies
    ]
    of_the_template = 7 if api == "chat" else 0
    assert [len(each) + of_the_template for each in prompts] == [40, 48, 56]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    assert {body["temperature"] for body in bodies} == {0.7}


def test_made_up_images_have_their_size_and_never_repeat(lab, serve):
    workload = {"input_tokens": 20, "output_tokens": 2, "images": 2, "image_size": "64x48", "batch": 3}
    tuner.bench(serve("--record", "1"), workload)
    parts = [part for body in lab.notes("requests")[-3:] for part in body["messages"][0]["content"][1:]]
    files = {base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts}
    assert [Image.open(io.BytesIO(file)).size for file in files] == [(64, 48)] * 6


def test_plan_run_and_the_report_describe_a_log_and_hold_none_of_its_text(lab):
    def text(session, number):
        return f"zebra quagga{session} " * (41 if session == number == 1 else 1)

    log = write_lines(lab.folder / "log.jsonl", chat_log(4, 2, text, top_p=0.9, customer="okapi"))
    workload = {"prompts": log, "concurrency": 2, "duration": 0.3}
    spec = lab.spec(workload=workload, flags={"refuse-beyond": 50}, slo={"error_rate": 0.5})
    planned, ran = lab.tuner("plan", spec), lab.tuner("run", spec)
    files = {path.name: path.read_text() for path in lab.reports().iterdir()}
    for shown in (planned.stdout, ran.stderr, files["report.html"]):
        assert all(
            words in shown for words in ("all 8 chat requests", "2 turns", "top_p (8)", "customer (8)")
        )
    assert "The prompt is too long" in files["result.json"]
    stored = (lab.folder / "trials/job/study.db").read_bytes().decode(errors="replace")
    assert not [word for word in ("zebra", "quagga", "okapi") if word in "".join([*files.values(), stored])]


def test_plan_notices_a_missing_file(lab):
    assert (
        "lost.jsonl: there is no such file"
        in lab.tuner("plan", lab.spec(workload={"trace": "lost.jsonl"}), expect=2).stderr
    )


def test_goodput_is_an_objective_and_is_never_kept_under_other_limits(lab):
    keys = {"flags": {"token-ms": 40}, "search": {"token-ms": [1]}, "slo": {"e2e_p50_ms": 5000}}
    lab.tuner("run", lab.spec(objectives=["goodput"], **keys))
    result = lab.result()
    assert result["best"]["flags"] == {"token-ms": 1}
    assert result["gain"]["metric"] == "goodput"
    assert "goodput" in lab.tuner("export", lab.reports(), "--slo", "e2e_p50_ms=9000", expect=2).stderr
    studies = [definition(objectives=["goodput"], slo={"e2e_p50_ms": limit}) for limit in (1, 2)]
    assert studies[0].fingerprint != studies[1].fingerprint
    spec = lab.spec("plain", **keys)
    lab.tuner("run", spec)
    assert "goodput" in lab.result("plain")["best"]["metrics"]
    lab.tuner("run", spec, "--set", "slo.e2e_p50_ms=9000")
    assert '"goodput"' not in json.dumps(lab.result("plain"))
