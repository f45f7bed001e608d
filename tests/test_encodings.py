"""Every reader takes the same encodings, and misreads none."""

import gzip
import json
from pathlib import Path

import pytest

import tuner
from tuner.commands.diagnose import diagnose
from tuner.commands.importing.reading import launches_in_file
from tuner.core import text
from tuner.load.files.prompt_file import read_prompts

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030"]
COLOURED = "\x1b[1;36m(APIServer pid=1)\x1b[0;0m \x1b[32mINFO\x1b[0m loading\n"
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@each_encoding
@pytest.mark.parametrize(
    "words", ["hi", "中文", "Привет мир", "café", "a—b “c”", "😀", "請問這個模型如何部署"]
)
@pytest.mark.parametrize("frame", ["prompt\n{}\n", COLOURED + "{}"])
def test_short_or_coloured_text_reads_as_it_was_written(encoding, words, frame):
    assert text.decoded(frame.format(words).encode(encoding), "f") == frame.format(words)


@each_encoding
def test_specs_commands_and_results_keep_their_values(saved, encoding):
    assert tuner.load_spec(saved("s.yaml", "model: 通义/千问".encode(encoding))).model == ["通义/千问"]
    [found] = launches_in_file(saved("run.sh", "vllm serve /模型/千问 --seed 1".encode(encoding)))
    assert found.model == "/模型/千问"
    stored = json.loads((Path(__file__).parent / "stored/format-1/result.json").read_text())
    content = json.dumps(stored | {"warnings": ["显存不足"]}, ensure_ascii=False).encode(
        encoding.replace("gb18030", "utf-8")
    )
    assert tuner.load_result(saved("result.json", content)).warnings == ["显存不足"]


@each_encoding
def test_the_digest_of_prompts_is_the_released_one_in_any_encoding(saved, encoding):
    content = "\n".join(["prompt", "Привет мир", "你好"]).encode(encoding)
    assert read_prompts(saved("p.csv", content)).digest == "cabc495f9a1e3ecf"


@each_encoding
@pytest.mark.parametrize("sample_bytes", range(64, 128, 4))
def test_a_sample_may_end_inside_a_character(saved, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", sample_bytes)
    sample = read_prompts(saved("p.jsonl", ('"say 你好😀世界"\n' * 20).encode(encoding)))
    assert [turn.content for turn in sample.requests] == ["say 你好😀世界"] * 20


@each_encoding
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_coloured_log_keeps_its_cause(saved, encoding, pack):
    log = pack(f"{COLOURED * 50}ValueError: 模型不存在\n".encode(encoding))
    assert diagnose(saved("log", log))["cause"] == "ValueError: 模型不存在"


@pytest.mark.parametrize("stray", [b"\xff", b"\xff\xff", b"\xb5 s", b"\0" * 9])
@pytest.mark.parametrize("cause", ["ValueError: no model", "ValueError: no “modèle”"])
def test_a_log_with_stray_bytes_is_still_utf_8(saved, stray, cause):
    log = COLOURED.encode() + b"INFO " + stray + f"\n{cause}\n".encode()
    assert diagnose(saved("log", log))["cause"] == cause


@pytest.mark.parametrize("word", ["déjà vu", "Größe 1 m²", "café"])
@pytest.mark.parametrize("read", [tuner.load_spec, launches_in_file, tuner.load_result, read_prompts])
def test_latin_1_is_refused_and_not_taken_for_chinese(saved, read, word):
    with pytest.raises(tuner.BadInput, match=r"line 2: .*as UTF-8"):
        read(saved("file", f"prompt\n{word}\n".encode("latin-1")))
