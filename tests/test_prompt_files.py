import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner import BadInput
from tuner.load import prompt_files
from tuner.load.prompt_files import read_prompts


def read(name, content, field=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(Path(folder, name), field)


def contents(sample):
    return [prompt.content for prompt in sample.prompts]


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


def test_sharegpt_gives_its_first_exchange_and_the_answers_length():
    turns = [("gpt", "left over"), ("human", "hi"), ("gpt", "x" * 400), ("human", "more")]
    talks = [{"conversations": []}, {"conversations": [{"from": who, "value": what} for who, what in turns]}]
    [prompt] = read("s.json", json.dumps(talks)).prompts
    assert (prompt.content, prompt.output_tokens) == ([{"role": "user", "content": "hi"}], 100)


def test_messages_keep_their_history_and_their_own_length():
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    [prompt] = read("m.jsonl", json.dumps({"body": {"messages": messages, "max_tokens": 7}})).prompts
    assert (prompt.content, prompt.output_tokens) == (messages, 7)


def test_another_field_can_be_named():
    assert contents(read("p.csv", "Title\n\n问题,b\nhi,x\n", "问题")) == ["hi"]


GOOD = '{"prompt": "a"}'


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("p.jsonl", f"{GOOD}\n\n{{broken\n", 3, "not valid JSON"),
        ("p.jsonl", f'{GOOD}\n{{"q": 1}}', 2, "only: q"),
        ("p.jsonl", f'{GOOD}\n{{"prompt": 5}}', 2, "neither text"),
        ("p.jsonl", f'{GOOD}\n{{"messages": [1]}}', 2, "each message"),
        ("p.jsonl", '{"messages": [{"role": "usr", "content": "a"}]}', 1, "not a role"),
        ("p.jsonl", '{"prompt": "a", "max_tokens": 0}', 1, "max_tokens"),
        ("p.jsonl", f'{GOOD}\n{{"prompt": "café"}}'.encode("latin-1"), 2, "UTF-8"),
        ("p.json", "[\n" + f"{GOOD},\n" * 100_000 + '{"prompt":\n oops}]', 100_003, "not valid JSON"),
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


def test_a_large_file_is_sampled_evenly_and_in_order(monkeypatch):
    monkeypatch.setattr(prompt_files, "MOST_PROMPTS", 200)
    sample = read("p.jsonl", "".join(f'"{n}"\n' for n in range(10_000)))
    kept = list(map(int, contents(sample)))
    assert (sample.total, len(kept), kept) == (10_000, 200, sorted(kept))
    assert 70 < sum(n < 5000 for n in kept) < 130


@pytest.mark.parametrize("content", ["", "[]", '{"messages": [{"role": "user", "content": " "}]}'])
def test_a_file_with_nothing_to_send_is_refused(content):
    with pytest.raises(BadInput, match="holds no prompts"):
        read("p.json", content)
