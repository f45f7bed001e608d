"""A notice is a code with values, and its words are in one place."""

import json
from typing import get_args

import tuner
from tests.support.released import STORED
from tests.support.results import HOSTILE, searched
from tuner.report.notices import WORDS, sentence
from tuner.results.notice import NoticeCode, notice


def test_every_code_has_its_words():
    assert set(WORDS) == set(get_args(NoticeCode))


def test_a_value_is_never_read_as_a_template():
    cause = "{trial} {0} {x!r} " + HOSTILE
    assert sentence(notice("relaunch_failed", 3, launch=9, kind="timeout", cause=cause)).endswith(cause)
    assert sentence(notice("faster_with_errors", 3, ratio=1.5, errors=cause)).endswith(cause)


def test_a_results_warnings_are_its_notices_in_words(tmp_path):
    (tmp_path / "result.json").write_text(searched(4, prefer="latency").as_json())
    result = tuner.load_result(tmp_path)
    assert "too_few_requests" in [each.code for each in result.notices]
    assert result.warnings == [sentence(each) for each in result.notices]


def test_the_warnings_of_an_earlier_release_become_notices_about_their_trials(tmp_path):
    written = json.loads((STORED / "format-1" / "result.json").read_text())
    warnings = ["Trial 12 was dropped: launched again, it missed the SLO.", "The baseline has no margin."]
    (tmp_path / "result.json").write_text(json.dumps(written | {"warnings": warnings}))
    result = tuner.load_result(tmp_path)
    assert [each.trial for each in result.notices] == [12, None]
    assert [sentence(each) for each in result.notices] == result.warnings == warnings
