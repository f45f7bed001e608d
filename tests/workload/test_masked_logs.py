"""A log's prompts reach the server at the lengths that the report gives, with or without their text."""

import hashlib

import pytest

import tuner
from tests.support.traffic import write_lines
from tuner.workload.files.prompt_file import read_prompts

MASK = "redacted-by-litellm"
SENTENCE = "Please summarize what the board decided about the new warehouse last week. "
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Finds a thing. " * 20}}]


def logged(content, tokens, **fields):
    usage = {"prompt_tokens": tokens, "completion_tokens": 4}
    return {"messages": [{"role": "user", "content": content}], "usage": usage} | fields


@pytest.fixture
def bench(lab, serve):
    """Sends each record once. Gives the level, and what the report says is sent."""

    def send(records, *flags, key="prompts", **workload):
        load = {"batch": len(records)} if key == "prompts" else {"speed": 10}
        workload |= {key: write_lines(lab.folder / "log.jsonl", records), **load}
        said = {}
        [level] = tuner.bench(serve("--record", "1", *flags), workload, on_traffic=said.update)
        return level, said

    return send


@pytest.mark.parametrize("key", ["prompts", "trace"])
@pytest.mark.parametrize(
    "content",
    [MASK, "[REDACTED]", "<text>", "", hashlib.sha256(b"a").hexdigest(), SENTENCE * 2 + "... (truncated)"],
    ids=["litellm", "bracketed", "any placeholder", "emptied", "hashed", "truncated"],
)
def test_masked_text_is_made_up_at_the_recorded_lengths(lab, bench, key, content):
    lengths = [243, 300, 1200]
    records = [logged(content, n, timestamp=at, temperature=0.7) for at, n in enumerate(lengths)]
    level, said = bench(records, key=key)
    sent = [body for body in lab.notes("requests") if body["max_tokens"] == 4][-3:]
    assert sorted(7 + len(body["messages"][0]["content"].split()) for body in sent) == lengths
    assert {body["temperature"] for body in sent} == {0.7}
    assert level["prompt_tokens"] == said["input_tokens"]["mean"] == 581
    assert not said["has_text"]
    assert said["shared_prefix"] == 0
    assert "input_length" not in level["caveats"]


def test_a_run_on_a_masked_log_says_so_and_measures_what_it_reports(lab):
    log = write_lines(lab.folder / "log.jsonl", [logged(MASK, 243)] * 8)
    done = lab.tuner("run", lab.spec(workload={"prompts": log, "concurrency": 2, "duration": 0.2}))
    [point] = lab.result()["trials"][0]["points"]
    assert point["prompt_tokens"] == lab.result()["traffic"]["input_tokens"]["mean"] == 243
    assert "In 8 of 8 records the text is masked" in done.stdout + done.stderr


def test_a_placeholder_is_known_in_truncated_too_and_real_text_beside_it_is_kept(lab):
    records = [logged("<text>", 900), logged("<text>", 40), logged(SENTENCE, 40), logged(MASK, 0)]
    own = read_prompts(lab.folder / write_lines(lab.folder / "log.jsonl", records))
    assert [(bool(each.content), each.prompt_tokens) for each in own.requests] == [
        (False, 900),
        (False, 40),
        (True, 40),
    ]
    assert "give no length are left out: 1." in own.notes[-1]


def test_a_masked_log_with_no_lengths_is_refused(bench):
    with pytest.raises(tuner.BadInput, match="text is masked and that give no length"):
        bench([{"messages": [{"role": "user", "content": MASK}]}])


def test_masked_logs_of_other_lengths_are_other_workloads(tmp_path):
    digests = set()
    for tokens in (300, 400):
        (tmp_path / "log.csv").write_text(f"prompt,prompt_tokens\n{MASK},{tokens}\n")
        digests.add(read_prompts(tmp_path / "log.csv").digest)
    assert len(digests) == 2


def test_tools_count_towards_a_made_up_prompts_length(lab, bench):
    bench([logged(MASK, 500, tools=TOOLS)])
    body = lab.notes("requests")[-1]
    assert body["tools"] == TOOLS
    assert 380 < len(body["messages"][0]["content"].split()) < 410


def test_masked_texts_to_embed_keep_their_number(bench):
    level, _ = bench([{"input": [MASK] * 4, "usage": {"prompt_tokens": 800}}] * 2)
    assert level["prompt_tokens"] == 200
    assert level["inputs_per_s"] / level["requests_per_s"] == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize(("ignored", "counted"), [("messages", 300), ("prompt_tokens", 7 + 12)])
def test_ignore_fields_chooses_between_the_text_and_its_count(bench, ignored, counted):
    level, _ = bench([logged(SENTENCE, 300)], ignore_fields=ignored)
    assert level["prompt_tokens"] == counted


@pytest.mark.parametrize(
    ("record", "is_far_off"),
    [
        (logged("Hi", 90), True),
        (logged(SENTENCE * 40, 560), False),
        (logged("123 " * 600, 2400), True),
        (logged("यह एक लंबा वाक्य है " * 100, 2000), True),
        (logged([{"type": "text", "text": "What is this?"}, PICTURE], 1500), True),
        (logged("Hi", 250, tools=TOOLS), True),
    ],
    ids=["a long template", "prose", "digits", "another tokenizer", "an image", "tools"],
)
def test_real_text_is_sent_whatever_counted_it(lab, bench, record, is_far_off):
    level, said = bench([record])
    assert lab.notes("requests")[-1]["messages"] == record["messages"]
    assert said["has_text"]
    assert (
        f"came to {level['prompt_tokens']} tokens" in level["caveats"].get("input_length", "")
    ) == is_far_off


@pytest.mark.parametrize("content", [MASK, SENTENCE * 100])
def test_a_server_that_reads_far_less_than_the_log_has_is_not_measured(bench, content):
    with pytest.raises(tuner.BadInput, match="counted 200 tokens a prompt, where the workload has 1,400"):
        bench([logged(content, 1400)], "--cuts-prompts-at", 200)


@pytest.mark.parametrize("cut", ["cuts-prompts-at=100", "cuts-answers-at=2"])
def test_a_config_that_cuts_requests_short_is_pruned_however_fast_it_is(lab, cut):
    workload = {"input_tokens": 200, "output_tokens": 4, "concurrency": 2, "duration": 0.15}
    spec = lab.spec(flags={"token-ms": 20}, workload=workload)
    lab.tuner("run", spec, "--try", f"{cut} token-ms=1")
    result = lab.result()
    assert result["best"]["trial"] == 0
    assert result["trials"][1]["failure"]["kind"] == "truncated"


def test_a_model_that_ends_its_answers_early_in_every_config_can_still_be_tuned(lab):
    lab.tuner("run", lab.spec(flags={"cuts-answers-at": 2, "token-ms": 20}, search={"token-ms": [1]}))
    assert lab.states() == ["complete", "complete"]
