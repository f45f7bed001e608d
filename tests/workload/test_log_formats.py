"""The logs of gateways, tracers and vLLM itself, and data sets that look like logs."""

import csv
import json

import pyarrow.parquet
import pytest

from tests.support.traffic import write_lines
from tuner import BadInput
from tuner.engines.served_names import names_served
from tuner.workload.files import prompt_file
from tuner.workload.files.prompt_file import read_prompts
from tuner.workload.files.records import RecordReader
from tuner.workload.files.trace_file import read_trace

ASKED = [{"role": "user", "content": "Where does the night ferry to the island leave from?"}]


def when(number):
    return f"2026-03-01T10:00:{10 * number:02}Z"


def langfuse(number):
    common = {"traceId": "t", "startTime": when(number), "level": "DEFAULT", "projectId": "p"}
    usage = {"input": 8, "input_cached_tokens": 12, "output": 30, "output_reasoning_tokens": 70, "total": 120}
    own = {"input": {"messages": ASKED}, "usageDetails": usage, "modelParameters": {"temperature": 0.5}}
    return [common | {"type": "SPAN", "input": "a search"}, common | {"type": "GENERATION", **own}]


def litellm(number):
    row = {
        "call_type": "acompletion",
        "startTime": when(number),
        "spend": 0,
        "api_key": "k",
        "messages": "{}",
    }
    row |= {"prompt_tokens": 20, "completion_tokens": 100, "model": "hosted_vllm/acme/chat"}
    row |= {"proxy_server_request": {"temperature": 0.5, "metadata": {"team": "a"}}}
    return [row | {"cache_hit": "True"}, row | {"cache_hit": "False"}]


def spans(number):
    messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": ASKED[0]["content"]}]}])
    attributes = {"gen_ai.usage.input_tokens": 20, "gen_ai.usage.output_tokens": 100}
    attributes |= {"gen_ai.input.messages": messages, "gen_ai.request.temperature": 0.5}
    span = {"name": "chat", "start_time": when(number)}
    return [span | {"attributes": {"http.route": "/"}}, span | {"attributes": attributes}]


def as_otlp(path, rows):
    def typed(row, number):
        attributes = [{"key": key, "value": {"stringValue": str(v)}} for key, v in row["attributes"].items()]
        nanoseconds = str((1_790_000_000 + number // 2 * 10) * 10**9)
        return {"name": "chat", "startTimeUnixNano": nanoseconds, "attributes": attributes}

    every = [typed(row, number) for number, row in enumerate(rows)]
    write_lines(
        path, ({"resourceSpans": [{"scopeSpans": [{"spans": part}]}]} for part in (every[:4], every[4:]))
    )


def as_csv(path, rows):
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[1]))
        table.writeheader()
        table.writerows(
            {k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()} for row in rows
        )


def as_parquet(path, rows):
    cells = [
        {k: json.dumps(v) if k in ("input", "attributes") else v for k, v in row.items()} for row in rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(cells[::-1]), path)


def as_a_page(path, rows):
    path.write_text(json.dumps({"data": rows, "meta": {"page": 1}}, indent=2))


def as_printed(path, rows):
    path.write_text("".join(json.dumps(row, indent=4) + "\n" for row in rows))


SAVED = [
    (rows, save)
    for rows in (langfuse, litellm, spans)
    for save in (write_lines, as_csv, as_parquet, as_a_page, as_printed)
]


@pytest.mark.parametrize(("rows", "save"), [*SAVED, (spans, as_otlp)])
def test_each_format_gives_its_requests_however_it_is_saved(tmp_path, rows, save):
    save(path := tmp_path / "log", [row for number in range(3) for row in rows(number)])
    own = read_trace(path)
    assert (own.total, own.trace.seconds, own.trace.input_tokens, own.trace.output_tokens) == (3, 20, 20, 100)
    assert [(turn.api, turn.settings["temperature"]) for turn in own.requests] == [("chat", 0.5)] * 3
    assert not own.ignored and "Its other rows are left out: 3." in own.notes[0]
    assert read_prompts(path).total == 3


SERVER_LOG = """\
(APIServer pid=7) INFO 12-31 23:59:50 [api_server.py:9] vLLM API server version 0.36.0
(APIServer pid=7) DEBUG 12-31 23:59:58 [request_logger.py:5] Request chatcmpl-1 details: prompt: \
"<|user|>\\nIt's params: SamplingParams(n=9, x)", prompt_token_ids: [1, 2, 3], prompt_embeds shape: None.
(APIServer pid=7) INFO 12-31 23:59:58 [request_logger.py:6] Received request chatcmpl-1: params: \
SamplingParams(n=1, temperature=0.6, seed=None, max_tokens=900, min_tokens=0), lora_request: None.
(APIServer pid=7) INFO:     127.0.0.1:5 - "POST /v1/chat/completions HTTP/1.1" 200 OK
INFO 01-01 00:00:03 logger.py:36] Received request cmpl-2-0: prompt: 'Hi', params: \
SamplingParams(n=1, max_tokens=16), prompt_token_ids: None, lora_request: None.
(APIServer pid=7) INFO 01-01 00:00:04 [request_logger.py:9] Generated response chatcmpl-1 \
(streaming complete): output: 'Yes.', output_token_ids: [4, 5], finish_reason: stop
"""


@pytest.mark.parametrize("name", ["vllm.log", "vllm.txt"])
def test_vllms_own_log(tmp_path, name):
    (tmp_path / name).write_text(SERVER_LOG)
    first, second = read_trace(tmp_path / name).requests
    assert (first.content, first.input_tokens, first.output_tokens) == (
        "<|user|>\nIt's params: SamplingParams(n=9, x)",
        3,
        2,
    )
    assert (first.settings, second.at_s) == ({"max_tokens": 900, "n": 1, "temperature": 0.6}, 5)
    (tmp_path / name).write_text("".join(SERVER_LOG.splitlines(keepends=True)[0:4:2]))
    with pytest.raises(BadInput, match="VLLM_LOGGING_LEVEL=DEBUG"):
        read_prompts(tmp_path / name)


def test_a_list_of_turns_is_a_session_with_made_up_answers(tmp_path):
    write_lines(
        path := tmp_path / "q.jsonl", [{"question_id": n, "turns": ["One?", "Two?"]} for n in range(2)]
    )
    own = read_prompts(path)
    assert (own.total, own.ignored) == (4, {})
    assert [each["role"] for each in own.sessions[0][1].messages] == ["user", "assistant", "user"]


@pytest.mark.parametrize("key", ["conversations", "messages"])
def test_conversations_that_begin_alike_stay_apart(tmp_path, key):
    talk = [{"role": role, "content": "Hello."} for role in ("user", "assistant") * 2]
    write_lines(path := tmp_path / "talks.jsonl", [{key: talk[:2]}, {key: talk}])
    assert [len(session) for session in read_prompts(path).sessions] == [1, 2]


def test_a_spreadsheets_total_is_no_request(tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "prompt;output_tokens\nSum up the plot.;10\nTotal;\nGrand Total;1.010\n"
    )
    own = read_prompts(path)
    assert [turn.content for turn in own.requests] == ["Sum up the plot.", "Total"]
    assert own.notes == ["Its rows of totals are left out, as on line 4."]


@pytest.mark.parametrize("is_trace", [False, True])
def test_a_gateways_other_models_are_left_out_and_counted(tmp_path, is_trace):
    names = ["gpt-5", "hosted_vllm/acme/Chat", "openai/office", "sql", "gpt-5"]
    write_lines(
        path := tmp_path / "log.jsonl",
        ({"ts": n, "model": m, "messages": ASKED} for n, m in enumerate(names)),
    )
    served = names_served("vllm", "acme/chat", {"served-model-name": "office", "lora-modules": ["sql=/a"]})
    own = (read_trace if is_trace else read_prompts)(path, RecordReader(is_trace=is_trace, served=served))
    assert [turn.settings["model"] for turn in own.requests] == ["office", "office", "sql"]
    assert own.notes[0].startswith("3 rows are this model's. The rest are left out: gpt-5 (2).")


def test_skimming_a_large_log_draws_the_same_sample(tmp_path, monkeypatch):
    kinds = [{"messages": ASKED}, {"prompt": "Why?"}, {"prompt": " "}, {"messages": ASKED, "session_id": 0}]
    write_lines(path := tmp_path / "log.jsonl", (kinds[n % 4] | {"max_tokens": n + 1} for n in range(400)))
    monkeypatch.setattr(prompt_file, "MOST_PROMPTS", 20)
    whole = read_prompts(path)
    monkeypatch.setattr(prompt_file, "_CHECKED", 30)
    assert (read_prompts(path).digest, read_prompts(path).total) == (whole.digest, 300)
