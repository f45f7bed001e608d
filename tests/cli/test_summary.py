"""The summary that a run prints."""

import pytest

from tests.support.results import curve, result_of
from tests.support.studies import definition, fails
from tuner.core.launch import Stop
from tuner.report.terminal import print_results

WORKS = ({}, curve((1, 100, 100)))


def summary(capsys, result, **options):
    print_results([result], as_json=False, **options)
    return capsys.readouterr().out


def test_a_summary_names_the_trials_that_were_pruned(capsys):
    kinds = enumerate(["out_of_memory", "engine_crash", "out_of_memory"], 1)
    study = definition(search={"flags": {"x": [1, 2, 3]}})
    said = summary(capsys, result_of(study, [WORKS, *(({"x": x}, fails(kind)) for x, kind in kinds)]))
    assert "Pruned:   2 x out_of_memory (trials 1, 3), 1 x engine_crash (trial 2);" in said
    assert "Pruned" not in summary(capsys, result_of(study, [WORKS]))


@pytest.mark.parametrize("message", ["it was interrupted", "it was interrupted; the same command resumes it"])
def test_advice_on_resuming_is_given_once_and_only_where_it_applies(capsys, message):
    result = result_of(definition(), [WORKS], Stop(reason="interrupted", message=message))
    assert [summary(capsys, result, can_resume=can).count("resumes") for can in (True, False)] == [1, 0]


@pytest.mark.parametrize("stop_early", [True, False])
def test_a_search_that_converged_says_how_to_go_on(capsys, stop_early):
    study = definition(budget={"stop_early": stop_early})
    result = result_of(study, [WORKS], Stop(reason="converged", message="in any words"))
    assert ("stop_early=false" in summary(capsys, result)) == stop_early
