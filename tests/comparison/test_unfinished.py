"""`keep_baseline` is said only of a search that has ended and has measured other configs."""

import pytest

import tuner
from tests.support.results import curve, result_of
from tests.support.studies import definition, fails, works
from tuner.core.launch import Stop
from tuner.report.html.page import report_html

BASELINE, SLOWER, FAILED = ({}, works(100)), ({"seed": 1}, works(90)), ({"seed": 1}, fails("out_of_memory"))


@pytest.mark.parametrize(
    ("trials", "reason", "verdict", "status"),
    [
        ([BASELINE], "time", "unfinished", 5),
        ([BASELINE], "trials", "unfinished", 5),
        ([BASELINE, FAILED], "trials", "unfinished", 5),
        ([BASELINE, SLOWER], "interrupted", "unfinished", 130),
        ([BASELINE, SLOWER], "faults", "unfinished", 5),
        ([BASELINE, SLOWER], None, "unfinished", 5),
        ([BASELINE, SLOWER], "time", "keep_baseline", 0),
        ([BASELINE, FAILED], "exhausted", "keep_baseline", 0),
        ([BASELINE, ({"seed": 1}, works(200))], "time", "unconfirmed", 0),
    ],
)
def test_the_verdict_and_the_exit_status(trials, reason, verdict, status):
    stop = reason and Stop(reason=reason, message="it ended")
    result = result_of(definition(search={"flags": {"seed": [1, 2]}}), trials, stop)
    assert (result.verdict, result.exit_status) == (verdict, status)
    assert f"Verdict: {verdict.replace('_', ' the ')}" in tuner.export_point(result)
    assert ("Keep the baseline" in report_html(result)) == (verdict == "keep_baseline")


def test_another_load_of_the_baseline_is_unfinished_too():
    result = result_of(definition(), [({}, curve((1, 10, 100), (8, 50, 200)))])
    assert "Verdict: unfinished" in tuner.export_point(result, load=1)


def test_an_unfinished_retune_leaves_the_committed_result(lab):
    lab.tuner("run", lab.spec(flags={"token-ms": 30}, search={"token-ms": [10, 20]}))
    before = (lab.reports() / "result.json").read_text()
    said = lab.tuner(
        "retune", lab.reports(), "--trials", "1", "--stored", "--threshold", "90%", expect=5
    ).stdout
    assert "It is unfinished, so the committed files stand." in said
    assert (lab.reports() / "result.json").read_text() == before


def test_a_space_of_the_baseline_alone_is_finished():
    assert result_of(definition(search={"flags": {}}), [BASELINE]).verdict == "keep_baseline"


def test_a_run_with_room_for_the_baseline_alone_is_unfinished_until_it_gets_more(lab):
    spec = lab.spec(flags={"token-ms": 30}, search={"token-ms": [2]}, budget={"trials": 1})
    said = lab.tuner("run", spec, expect=5).stdout
    assert "Verdict:  unfinished. Only the baseline was measured. Run it again with more trials." in said
    assert "unfinished" in lab.tuner("status").stdout
    assert "not finished" in (lab.reports() / "report.html").read_text()
    lab.tuner("run", spec, "--trials", "2")
    assert lab.result()["verdict"] == "unconfirmed"
