"""Every reader takes the same encodings."""

import gzip
import json
from pathlib import Path

import pytest

import tuner
from tuner.api.diagnose import diagnose
from tuner.core import text
from tuner.deploy.importing.reading import launches_in_file
from tuner.workload.files.prompt_file import read_prompts

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
COLOURED = "\x1b[1;36m(APIServer pid=1)\x1b[0;0m \x1b[32mINFO\x1b[0m loading\n"
each_encoding = pytest.mark.parametrize("encoding", [*UNICODE, "gb18030"])


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("words", ["hi", "中文", "Привет мир", "café", "a—b “c”", "😀"])
@pytest.mark.parametrize("frame", ["prompt\n{}\n", COLOURED + "{}"])
def test_short_or_coloured_unicode_reads_as_it_was_written(encoding, words, frame):
    assert text.decoded(frame.format(words).encode(encoding), "f") == frame.format(words)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Größe ändern"),
        ("cp1252", "Où est la bibliothèque ?"),
        ("cp1252", "it’s “fine” for 5 €"),  # noqa: RUF001
        ("cp1250", "Zażółć gęślą jaźń"),
        ("cp1251", "Как развернуть эту модель?"),
        ("gb18030", "请问这个模型如何部署"),
        ("big5", "請問這個模型如何部署"),
        ("shift_jis", "このモデルの使い方を教えて"),
        ("euc_kr", "이 모델을 어떻게 배포하나요"),
    ],
)
def test_a_csv_in_a_windows_code_page_is_sent_as_it_was_written(saved, encoding, words):
    [request] = read_prompts(saved("p.csv", f"prompt\r\n{words}\r\n".encode(encoding))).requests
    assert request.content == words


def test_a_file_that_begins_as_ascii_goes_on_as_utf_8_or_is_refused_at_that_line(saved, monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", 64)
    content = "prompt\n" + "Say hello\n" * 20 + "Größe ändern\n"
    *_, last = read_prompts(saved("p.csv", content.encode())).requests
    assert last.content == "Größe ändern"
    with pytest.raises(tuner.BadInput, match=r"line 22: .*as UTF-8"):
        read_prompts(saved("p.csv", content.encode("cp1252")))


@each_encoding
def test_specs_commands_and_results_keep_their_values(saved, encoding):
    assert tuner.load_spec(saved("s.yaml", "model: 通义/千问".encode(encoding))).model == ["通义/千问"]
    [found] = launches_in_file(saved("run.sh", "vllm serve /模型/千问 --seed 1".encode(encoding)))
    assert found.model == "/模型/千问"
    stored = json.loads((Path(__file__).parents[1] / "stored/format-1/result.json").read_text())
    content = json.dumps(stored | {"warnings": ["显存不足"]}, ensure_ascii=False).encode(
        encoding.replace("gb18030", "utf-8")
    )
    assert tuner.load_result(saved("result.json", content)).warnings == ["显存不足"]


@pytest.mark.parametrize("encoding", UNICODE)
def test_the_digest_of_prompts_is_the_released_one_in_any_encoding(saved, encoding):
    content = "\n".join(["prompt", "Привет мир", "你好"]).encode(encoding)
    assert read_prompts(saved("p.csv", content)).digest == "cabc495f9a1e3ecf"


@each_encoding
@pytest.mark.parametrize("sample_bytes", range(64, 128, 4))
def test_a_sample_may_end_inside_a_character(saved, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", sample_bytes)
    sample = read_prompts(saved("p.jsonl", ('"say 你好😀世界"\n' * 20).encode(encoding)))
    assert [turn.content for turn in sample.requests] == ["say 你好😀世界"] * 20


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_coloured_log_keeps_its_cause(saved, encoding, pack):
    log = pack(f"{COLOURED * 50}ValueError: 模型不存在\n".encode(encoding))
    assert diagnose(saved("log", log))["cause"] == "ValueError: 模型不存在"


@pytest.mark.parametrize("stray", [b"\xff", b"\xff\xff", b"\xb5 s", b"\0" * 9])
@pytest.mark.parametrize("cause", ["ValueError: no model", "ValueError: no “modèle”"])
def test_a_log_with_stray_bytes_is_still_utf_8(saved, stray, cause):
    log = COLOURED.encode() + b"INFO " + stray + f"\n{cause}\n".encode()
    assert diagnose(saved("log", log))["cause"] == cause
