"""A JSON array gives the records that the same data gives as JSONL."""

import json

import pytest

from tuner import BadInput
from tuner.workload.files import json_array, limits
from tuner.workload.files.formats import Reading, reading
from tuner.workload.files.prompt_file import read_prompts


def records(path, text):
    path.write_bytes(text.encode())
    with reading(path, Reading(())) as found:
        return list(found)


@pytest.mark.parametrize("chunk", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"cut \ud83d here"', "cut \ud83d here"),
        (r'"cut \ud83d\u4f60"', "cut \ud83d\u4f60"),
        (r'"\ude00 \ud83d\ude00"', "\ude00 \U0001f600"),
        (r'"x\": NaN, }]"', 'x": NaN, }]'),
        ("[1.0, NaN, -Infinity]", [1.0, None, None]),
        ('{"latency (s)": NaN}', {"latency (s)": None}),
        ("1e99999999999999999999", float("inf")),
        ("20261231204622000001", 20261231204622000001),
        ("-9223372036854775809", -9223372036854775809),
    ],
    ids=ascii,
)
def test_a_value_reads_as_in_jsonl_wherever_a_read_ends(tmp_path, monkeypatch, written, value, chunk):
    monkeypatch.setattr(json_array, "_CHUNK_CHARACTERS", chunk)
    record, expected = f'{{"x": {written}}}', [(1, {"x": value}), (2, {"x": value})]
    assert records(tmp_path / "p.jsonl", f"{record}\n{record}\n") == expected
    assert records(tmp_path / "p.json", f"[{record},\r\n{record},\r\n]\r\n\x1a") == expected


@pytest.mark.parametrize("prompt", ["cut \ud83d here", "cut \ud83d\u4f60"], ids=ascii)
def test_half_a_character_is_refused_only_where_it_would_be_sent(tmp_path, prompt):
    path = tmp_path / "p.json"
    path.write_text(json.dumps([{"prompt": "whole", "note": prompt}]))
    assert [each.content for each in read_prompts(path).requests] == ["whole"]
    path.write_text(json.dumps([{"prompt": prompt}]))
    with pytest.raises(BadInput, match=r"line 1: .*UTF-8"):
        read_prompts(path)


def test_no_value_gives_the_digest_that_it_gives_in_jsonl(tmp_path):
    record = '{"prompt": "hi", "temperature": NaN}'
    (tmp_path / "p.json").write_text(f"[{record}]")
    (tmp_path / "p.jsonl").write_text(record)
    assert read_prompts(tmp_path / "p.json").digest == read_prompts(tmp_path / "p.jsonl").digest


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n"a",\n"' + "b" * 500 + '"]', "line 3: is over 100 characters"),
        ('[\n{"a": oops},\n' + '"b",' * 500 + "]", r"line 2: not valid JSON \(Expecting value"),
        ('[\n"a",\n"b', "line 3: .*ends before the array does"),
        ('["a"]' + "\n" * 500 + '["b"]', "line 501: more follows"),
    ],
    ids=["long", "broken", "cut", "two arrays"],
)
def test_a_fault_is_named_however_far_it_lies(tmp_path, monkeypatch, text, words):
    monkeypatch.setattr(json_array, "_CHUNK_CHARACTERS", 16)
    monkeypatch.setattr(limits, "LONGEST_RECORD", 100)
    monkeypatch.setattr(limits, "MOST_VALUES", 50)
    with pytest.raises(BadInput, match=words):
        records(tmp_path / "p.json", text)
