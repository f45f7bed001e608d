"""Input past a stated limit is refused by its name, and a long read says how far it is."""

import pytest

from tests.support.oversized import OVERSIZED
from tests.support.traffic import write_lines
from tuner import BadInput, import_spec
from tuner.workload.files import limits
from tuner.workload.files.prompt_file import read_prompts
from tuner.workload.files.records import RecordReader


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_file_is_refused(tmp_path, name):
    write, said = OVERSIZED[name]
    write(tmp_path / name)
    with pytest.raises(BadInput, match=said):
        read_prompts(tmp_path / name)


def test_a_command_of_endless_flags_is_refused():
    with pytest.raises(BadInput, match="over 500 flags"):
        import_spec("vllm serve m " + "".join(f"--flag-{number} 1 " for number in range(600)))


def test_only_a_long_read_shows_its_progress(tmp_path, monkeypatch):
    write_lines(path := tmp_path / "p.jsonl", [{"prompt": "a"}])
    said = []
    read_prompts(path, RecordReader(on_progress=said.append))
    assert not said
    monkeypatch.setattr(limits, "_REPORT_EVERY_S", 0)
    read_prompts(path, RecordReader(on_progress=said.append))
    assert said[-1] == "reading p.jsonl: 100%"
