"""A result's engine, device, workload and spec are typed, and by key give what result.json holds."""

import json

import pytest

import tuner
from tests.support.released import RELEASED

SECTIONS = ["engine", "device", "workload", "spec"]


@pytest.mark.parametrize("name", SECTIONS)
def test_each_key_of_the_file_is_read_by_that_key(name):
    section = getattr(tuner.load_result(RELEASED / "run"), name)
    for key, value in json.loads((RELEASED / "run" / "result.json").read_text())[name].items():
        assert key in section
        assert section[key] == section.get(key) == dict(section)[key] == value
    assert section.get("no such key", 7) == 7


def test_attributes_are_typed_and_have_their_defaults():
    result = tuner.load_result(RELEASED / "run")
    assert result.engine.version == "1.0.0"
    assert not result.device.is_cpu
    assert result.workload.levels[0].concurrency
    assert result.spec.confirm is True


@pytest.mark.parametrize("name", SECTIONS)
def test_a_study_that_never_started_has_empty_sections(name):
    result = tuner.Result(verdict="nothing_works", name="chat", model="acme/chat")
    assert not getattr(result, name)
    assert json.loads(result.as_json())[name] == {}
    assert tuner.Result.model_validate_json(result.as_json()) == result
