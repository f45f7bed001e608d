import csv
import gzip
import io
import json
import tempfile
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import BadInput
from tuner.workload.files import prompt_file
from tuner.workload.files.prompt_file import read_prompts
from tuner.workload.files.records import RecordReader


def read(name, content, field=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(Path(folder, name), RecordReader(field))


def contents(sample):
    return [turn.content for turn in sample.requests]


@settings(max_examples=40)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], include_characters="\n")).map(
            lambda t: f"p{t}q"
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(",;\t"),
)
def test_any_prompts_read_back_the_same_from_each_format(prompts, encoding, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", " Prompt"), *enumerate(prompts)])
    records = [{"prompt": prompt} for prompt in prompts]
    files = {
        "p.csv": table.getvalue(),
        "p.json": json.dumps(records, indent=1, ensure_ascii=False),
        "p.jsonl": "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records),
    }
    samples = [read(name, content.encode(encoding)) for name, content in files.items()]
    assert [contents(sample) for sample in samples] == [prompts] * 3
    assert len({sample.digest for sample in samples}) == 1


def test_sharegpt_gives_a_session_with_its_recorded_answers():
    turns = [("gpt", "left over"), ("human", "hi"), ("gpt", "x" * 400), ("human", "more")]
    talks = [{"conversations": []}, {"conversations": [{"from": who, "value": what} for who, what in turns]}]
    [(first, second)] = read("s.json", json.dumps(talks)).sessions
    assert first.content == [{"role": "user", "content": "hi"}]
    assert first.output_tokens == 100
    assert [each["content"] for each in second.content] == ["hi", "x" * 400, "more"]
    assert second.output_tokens is None


def test_messages_keep_their_history_and_max_tokens_is_only_a_cap():
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    [prompt] = read("m.jsonl", json.dumps({"body": {"messages": messages, "max_tokens": 7}})).requests
    assert prompt.content == messages
    assert prompt.output_tokens is None
    assert prompt.settings == {"max_tokens": 7}


def test_another_field_can_be_named():
    assert contents(read("p.csv", "Title\n\n问题,b\nhi,x\n", "问题")) == ["hi"]


GOOD = '{"prompt": "a"}'
LONG = json.dumps({"prompt": "a" * 10_000})  # so that a few hundred take several reads


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("p.jsonl", f"{GOOD}\n\n{{broken\n", 3, "not valid JSON"),
        ("p.jsonl", f'{GOOD}\n{{"q": 1}}', 2, "only: q"),
        ("p.jsonl", f'{GOOD}\n{{"prompt": 5}}', 2, "neither text"),
        ("p.jsonl", f'{GOOD}\n{{"messages": [1]}}', 2, "each message"),
        ("p.jsonl", '{"messages": [{"role": "usr", "content": "a"}]}', 1, "not a role"),
        ("p.jsonl", '{"prompt": "a", "max_tokens": 0}', 1, "max_tokens"),
        ("p.jsonl", f'{GOOD}\n{{"prompt": "half \\ud83d"}}', 2, "UTF-8"),
        ("p.json", "[\n" + f"{LONG},\n" * 200 + '{"prompt":\n oops}]', 203, "not valid JSON"),
        ("p.json", '[{\n"prompt": "a}"\n}, {\n"prompt": 5\n}]', 3, "neither text"),
        ("p.json", f"[{GOOD}]\n[{GOOD}]", 2, "must be one array"),
        ("p.json", "[" * 5000 + "]" * 5000, 1, "nested over 250 levels"),
        ("p.json", f"[\n{GOOD},\n", 3, "ends before"),
        ("p.csv", 'prompt\n"a\nb"\nc, d\n', 4, "Quote a prompt"),
        ("p.csv", 'prompt\na\n"b\nc\n', 3, "not closed"),
        ("p.csv", "a,b\n1,2\n", 1, "no column"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_malformed_record_is_reported_with_its_line(name, content, line, words):
    with pytest.raises(BadInput, match=f"{name}, line {line}: .*{words}"):
        read(name, content)


def test_a_record_that_shares_its_line_is_named_by_its_place():
    with pytest.raises(BadInput, match=r"p\.json, record 3: .*neither text"):
        read("p.json", json.dumps([{"prompt": "a"}, {"prompt": "b"}, {"prompt": 5}]))


def test_a_json_array_may_hold_what_python_writes():
    record = {"prompt": 'x": NaN, }', "temperature": 0.7, "top_p": float("nan"), "id": 2**64 - 1}
    [request] = read("p.json", json.dumps([record])).requests
    assert request.content == record["prompt"]
    assert request.settings == {"temperature": 0.7}


def test_a_large_file_is_sampled_evenly_and_in_order(monkeypatch):
    monkeypatch.setattr(prompt_file, "MOST_PROMPTS", 200)
    sample = read("p.jsonl", "".join(f'"{n}"\n' for n in range(10_000)))
    kept = list(map(int, contents(sample)))
    assert sample.total == 10_000
    assert len(kept) == 200
    assert kept == sorted(kept)
    assert 70 < sum(n < 5000 for n in kept) < 130


@pytest.mark.parametrize("content", ["", "[]", '{"messages": [{"role": "user", "content": " "}]}'])
def test_a_file_with_nothing_to_send_is_refused(content):
    with pytest.raises(BadInput, match="holds no prompts"):
        read("p.json", content)


HI = [{"role": "user", "content": "hi"}]
RULED = [{"role": "system", "content": "Be brief."}, *HI]


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("record", "content"),
    [
        ({"instruction": "Why?", "context": "Rain."}, "Rain.\n\nWhy?"),
        ({"input": "Why?", "context": ["Rain.", "Wind."]}, "Rain.\n\nWind.\n\nWhy?"),
        ({"instruction": "Add.", "input": "1 2", "context": ""}, "Add.\n\n1 2"),
        ({"system": "Be brief.", "messages": HI}, RULED),
        ({"system": "Be brief.", "prompt": "hi"}, RULED),
        ({"instructions": "Be brief.", "input": HI}, RULED),
        ({"messages": None, "prompt": "hi"}, "hi"),
        ({"request": {"messages": HI}}, HI),
        ({"request": {"method": "POST", "body": json.dumps({"messages": HI})}}, HI),
        ({"request.messages": HI}, HI),
        ({"prompt": [5, 6, 7]}, [5, 6, 7]),
    ],
)
def test_the_whole_prompt_is_found_wherever_a_record_keeps_it(record, content):
    sample = read("p.jsonl", json.dumps(record))
    assert contents(sample) == [content]
    assert sample.ignored.keys() <= {"method"}


@pytest.mark.parametrize(
    ("fields", "length", "cap"),
    [
        ({"max_tokens": 1024, "usage": {"completion_tokens": 10}}, 10, 1024),
        ({"response": {"body": {"usage": {"completion_tokens": 10}}}}, 10, None),
        ({"response": {"choices": [{"message": {"content": "x" * 48}}]}}, 12, None),
        ({"response": "x" * 48, "max_tokens": 1024}, 12, 1024),
        ({"response": '{"a": "xxxxxxx"}'}, 4, None),
        ({"usage": {"completion_tokens": 30}, "n": 3}, 10, None),
        ({"output_length": 7}, 7, None),
        ({"response": 'data: {"choices": [], "usage": {"completion_tokens": 6}}\n\ndata: [DONE]'}, 6, None),
        ({"response": "<html>502 Bad Gateway</html>", "status": 502}, None, None),
        ({"max_tokens": -1}, None, None),
        ({"max_new_tokens": 9}, None, 9),
        ({"max_output_tokens": 9}, None, 9),
        ({"max_tokens": 9, "max_completion_tokens": None}, None, 9),
    ],
)
def test_an_answer_has_its_recorded_length_and_a_maximum_is_only_a_cap(fields, length, cap):
    [request] = read("p.jsonl", json.dumps({"messages": HI, **fields})).requests
    assert request.output_tokens == length
    assert request.settings.get("max_tokens") == cap


def test_a_log_is_the_same_in_each_format(tmp_path):
    records = [
        {"messages": RULED, "temperature": 0.5, "stop": ["x"], "response_format": {"type": "json_object"}},
        {"messages": HI, "temperature": 1.5, "stop": None, "response_format": None},
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "p.parquet")
    files = {"p.jsonl.gz": gzip.compress(lines.encode()), "p.parquet": (tmp_path / "p.parquet").read_bytes()}
    for name, written in (("json.csv", json.dumps), ("pandas.csv", repr)):
        files[name] = table(records[0], *([v and written(v) for v in each.values()] for each in records))
    expected = read("p.jsonl", lines)
    assert next(expected.requests).settings == {k: v for k, v in records[0].items() if k != "messages"}
    assert [read(name, content).sessions for name, content in files.items()] == [expected.sessions] * 4


def test_a_text_file_has_a_prompt_on_each_line():
    prompts = ["Answer this, question, by question", '"Hello," she said; why?', "[INST] one, two", "a\tb"]
    assert contents(read("p.txt", "\r\n\r\n".join(prompts))) == prompts


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.xlsx", b"PK\x03\x04", "Excel workbook, a format that is not supported"),
        ("p.jsonl.zst", b"\x28\xb5\x2f\xfd", "Zstandard, a format that is not supported"),
        ("p.parquet", b"PAR1 and no more", "can't be read as Parquet"),
        ("p.jsonl.gz", gzip.compress(b'"a"\n' * 99)[:-9], "can't be read"),
        ("t.jsonl", '{"timestamp": 0, "input_length": 5}', "Give it as `trace`"),
        ("t.csv", "TIMESTAMP,ContextTokens\n0,5", "Give it as `trace`"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_no_file_of_prompts_is_named(name, content, words):
    with pytest.raises(BadInput, match=words):
        read(name, content)


def turn(session, number):
    said = [(role, f"{session} {n}") for n in range(number + 1) for role in ("user", "assistant")]
    return [{"role": role, "content": text} for role, text in said[:-1]]


@given(st.randoms(use_true_random=False), st.sampled_from(["id", "id and time", "neither"]))
def test_turns_come_in_order_however_a_log_is_shuffled(rng, marks):
    records = []
    for session in "abc":
        for number in range(4):
            named = {"session_id": session} if marks != "neither" else {}
            timed = {"messages": turn(session, number)[-1:], "timestamp": f"2026-01-01T00:0{number}:00Z"}
            records.append({"messages": turn(session, number)} | named | (timed if "time" in marks else {}))
    rng.shuffle(records)
    sessions = read("p.jsonl", "\n".join(map(json.dumps, records))).sessions
    asked = sorted([each.content[-1]["content"] for each in session] for session in sessions)
    assert asked == [[f"{session} {number}" for number in range(4)] for session in "abc"]


def test_transcripts_under_one_id_keep_all_their_turns():
    talks = ([*turn(name, 1), {"role": "assistant", "content": "ok"}] for name in "ab")
    [session] = read(
        "p.jsonl", "\n".join(json.dumps({"session_id": 1, "messages": each}) for each in talks)
    ).sessions
    assert [each.content[-1]["content"] for each in session] == ["a 0", "a 1", "b 0", "b 1"]


def test_a_data_sets_columns_are_not_taken_for_settings():
    records = [
        {
            "prompt": "hi",
            "seed": "abc",
            "tools": "calculator",
            "user": "ada",
            "delay": "none",
            "response": {"a": 1},
        },
        {"conversation": HI, "model": "vicuna"},
    ]
    sample = read("p.jsonl", "\n".join(map(json.dumps, records)))
    assert not sample.is_log
    assert len(sample.ignored) == 6


@pytest.mark.parametrize("name", ["usage", "response", "completion_tokens", "output_tokens"])
def test_a_nested_field_can_be_ignored(tmp_path, name):
    (file := tmp_path / "p.jsonl").write_text(
        '{"prompt": "a", "response": {"usage": {"completion_tokens": 9}}}'
    )
    sample = read_prompts(file, RecordReader(ignore=[name]))
    assert next(sample.requests).output_tokens is None
    assert len(sample.ignored) == 1
    assert sample.notes == []


def test_a_log_of_the_responses_api_is_sent_as_chat():
    call = {"call_id": "1", "name": "f", "arguments": "{}"}
    items = [
        *HI,
        call | {"type": "function_call"},
        {"type": "function_call_output", "call_id": "1", "output": "4"},
    ]
    record = {
        "input": items,
        "tools": [{"type": "function", "name": "f"}],
        "text": {"format": {"type": "json_object"}},
    }
    [request] = read("p.jsonl", json.dumps(record)).requests
    assert [message["role"] for message in request.messages] == ["user", "assistant", "tool"]
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert request.settings == {"tools": tools, "response_format": {"type": "json_object"}}


def test_a_spreadsheets_decimal_comma_is_read():
    assert next(read("p.csv", "prompt;temperature\nhi;0,7\n").requests).settings == {"temperature": 0.7}


def test_columns_with_no_name_and_a_nan_are_no_values():
    assert contents(read("p.csv", "prompt,,\nhi,,\n")) == ["hi"]
    assert next(read("p.jsonl", '{"prompt": "hi", "top_p": NaN}').requests).settings == {}


def test_a_usage_with_no_answer_shows_an_embedding():
    assert next(read("p.jsonl", '{"input": "a", "usage": {"prompt_tokens": 3}}').requests).api == "embeddings"


def test_a_sample_keeps_sessions_whole(monkeypatch):
    monkeypatch.setattr(prompt_file, "MOST_PROMPTS", 50)
    records = ({"session_id": s, "messages": turn(s, number)} for number in range(3) for s in range(200))
    sample = read("p.jsonl", "\n".join(map(json.dumps, records)))
    lengths = sorted(map(len, sample.sessions))
    assert sample.total == 600
    assert sum(lengths) == 50
    assert set(lengths[1:]) == {3}


def test_the_digest_that_studies_store_changes_only_with_what_is_sent():
    def digest(**fields):
        return read("p.jsonl", json.dumps({"prompt": "hi", "output_tokens": 7, **fields})).digest

    assert digest() == digest(id=4) == "f3d6398bbb254a89"
    others = [
        digest(top_p=0.9),
        digest(top_p=0.8),
        digest(max_tokens=7),
        digest(context="a"),
        digest(model="a"),
    ]
    assert len({digest(), *others}) == 6
