"""A log's requests, sessions, images and goodput, as a server that records them sees them."""

import base64
import io
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tuner
from tests.support.studies import definition
from tests.support.traffic import chat_log, write_lines
from tuner.load.privacy import without_text
from tuner.load.stream import Reply
from tuner.load.summary import summarize
from tuner.workload.privacy import without_any_text
from tuner.workload.recorded import Recorded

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


def test_a_user_sends_turns_in_order_after_the_answer_and_the_think_time(replay):
    records = list(chat_log(6, 4))[::-1]
    [level], bodies = replay(
        records, "--knows-cache-salt", "1", "--ttft-ms", 35, concurrency=3, duration=1, think_time=0.1
    )
    sessions = {}
    for body in bodies:
        sessions.setdefault((body["cache_salt"], body["messages"][0]["content"]), []).append(body)
    logged = [record["messages"] for record in records]
    assert all(body["messages"] in logged for body in bodies)
    assert all(
        [len(body["messages"]) for body in each] == [1, 3, 5, 7][: len(each)] for each in sessions.values()
    )
    after_the_ramp = list(sessions.values())[3:]
    assert min(b["at"] - a["at"] for each in after_the_ramp for a, b in pairwise(each)) >= 0.145
    # Little's law, with three pauses in four turns.
    assert level["requests_per_s"] == pytest.approx(3 / (level["e2e_mean_ms"] / 1000 + 0.075), rel=0.15)


@pytest.mark.parametrize("flags", [[], ["--knows-cache-salt", "1"]])
def test_no_pass_over_a_log_inherits_a_cache(replay, flags):
    _, bodies = replay([{"messages": HI, "seed": 1}], *flags, concurrency=[1, 2], duration=0.2)
    texts, salts = ({json.dumps(body.get(name)) for body in bodies} for name in ("messages", "cache_salt"))
    assert bodies[0]["messages"] == HI
    assert (len(salts), len(texts)) == ((len(bodies), 1) if flags else (1, len(bodies)))


def test_one_unknown_model_is_the_base_model_and_that_is_said(replay):
    records = [{"messages": HI, "model": name} for name in ("prod", "sql")]
    [level], bodies = replay(records, "--lora-modules", "sql", batch=2)
    assert sorted(body["model"] for body in bodies) == ["m", "sql"]
    assert "no model 'prod'" in level["caveats"]["other_model"]


def test_an_adapter_that_the_server_lacks_is_refused(replay):
    records = [{"messages": HI, "model": name} for name in ("m", "sql")]
    with pytest.raises(tuner.BadInput, match=r"name sql, which the server lacks.*lora-modules"):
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
    assert [len(each) + 7 * (api == "chat") for each in prompts] == [40, 48, 56]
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
        return f"zebra quagga{session} " * (1 + 40 * (session == number == 1))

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


@given(
    st.lists(st.sampled_from(["secret", "秘密", "Geheimnis", "x9"]), min_size=1),
    st.sampled_from([" ", "\n", ", "]),
)
def test_an_error_keeps_its_cause_and_loses_the_prompt(words, separator):
    text = separator.join(words)
    for echo in (text, repr(text), json.dumps(text), json.dumps(repr(text))):
        said = without_text(
            f"HTTP 400: too long. Got: {echo}", {"messages": [{"role": "user", "content": text}]}
        )
        assert said.startswith("HTTP 400: too long. Got")
        assert not any(word in said for word in (*words, "79d8"))


def test_a_grammar_and_a_line_of_the_engines_log_lose_the_users_text_too():
    assert without_text("bad regex (Jane Doe", {"guided_regex": "(Jane Doe", "n": 2}) == "bad regex ([...]"
    sessions = [(Recorded("I am out of ideas about my divorce"),)]
    said = without_any_text("CUDA out of memory: prompt='I am out of ideas ab", sessions)
    assert said == "CUDA out of memory: prompt='[...]"


def test_goodput_counts_the_requests_that_meet_every_limit():
    def reply(ttft, e2e, error=None):
        return Reply(0, e2e, first_at=ttft, last_at=e2e, tokens=2, error=error)

    replies = [reply(0.1, 1), reply(0.3, 1), reply(0.1, 3), reply(0.1, 1, "cut"), reply(0.2, 2)]
    assert summarize(replies, 10, 4, {"ttft_p95_ms": 200, "e2e_p50_ms": 2000})["goodput"] == 0.2


def test_goodput_is_an_objective_and_is_never_kept_under_other_limits(lab):
    keys = {"flags": {"token-ms": 40}, "search": {"token-ms": [1]}, "slo": {"e2e_p50_ms": 5000}}
    lab.tuner("run", lab.spec(objectives=["goodput"], **keys))
    result = lab.result()
    assert (result["best"]["flags"], result["gain"]["metric"]) == ({"token-ms": 1}, "goodput")
    assert "goodput" in lab.tuner("export", lab.reports(), "--slo", "e2e_p50_ms=9000", expect=2).stderr
    studies = [definition(objectives=["goodput"], slo={"e2e_p50_ms": limit}) for limit in (1, 2)]
    assert studies[0].fingerprint != studies[1].fingerprint
    lab.tuner("run", spec := lab.spec("plain", **keys))
    assert "goodput" in lab.result("plain")["best"]["metrics"]
    lab.tuner("run", spec, "--set", "slo.e2e_p50_ms=9000")
    assert '"goodput"' not in json.dumps(lab.result("plain"))
