"""The summary that a run prints."""

import pytest

import tuner
from tests.support.results import curve, result_of
from tests.support.studies import definition, fails
from tuner.core.launch import Stop
from tuner.jobs.runner import ending_of
from tuner.report.closing import closing_lines
from tuner.report.explanation import evidence
from tuner.report.phrases import status_line
from tuner.report.terminal import print_results
from tuner.results.notice import notice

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


def improved(name="chat"):
    study = definition(name=name, confirm=True, search={"flags": {"x": [1, 2]}})
    trials = [WORKS, ({"x": 1}, curve((1, 200, 50))), ({"x": 2}, fails("out_of_memory"))]
    again = [
        (trial, curve((1, 100 * (trial + 1) + n, 100 / (trial + 1)))) for n in range(4) for trial in (0, 1)
    ]
    result = result_of(study, trials, confirmations=again)
    notices = [notice("not_soaked"), notice("not_soaked"), notice("configs_too_large")]
    return result.model_copy(update={"notices": notices, "folder": f"reports/{name}/a"})


def test_a_run_ends_in_about_ten_lines_with_each_warning_that_calls_for_action_once():
    lines = closing_lines([improved()])
    labels = [line.partition(":")[0] for line in lines]
    assert labels[1:4] == ["Verdict", "Gain", "Changes"]
    assert (labels[-1], labels.count("Warning"), len(lines) <= 10) == ("Next", 1, True)


def test_several_studies_end_in_one_table_and_share_their_warnings():
    lines = closing_lines([improved(f"chat-{number}") for number in range(12)])
    assert sum(line.startswith("chat-") for line in lines) == 12
    assert (sum("soaked" in line for line in lines), len(lines) <= 20) == (1, True)


def test_best_yaml_has_a_few_lines_of_comment():
    comments = [line for line in tuner.export_point(improved()).splitlines() if line.startswith("#")]
    assert len(comments) <= 7


def test_no_limit_on_trials_is_named_that_nobody_gave():
    result = improved().model_copy(update={"trial_limit": 1440, "running": True})
    assert status_line(result) == "Running: 3 trials done."


def test_a_jobs_message_starts_with_words():
    result = result_of(definition(), [({}, fails("out_of_memory"))])
    assert ending_of([result], is_cut=False).message.startswith("No config works. ")


def test_the_figures_behind_a_changes_ratio_give_that_ratio():
    study = definition(search={"flags": {"x": [1], "y": [1]}}, workload={"concurrency": [4, 8]})
    both, only_x = curve((4, 200, 100), (8, 306, 200)), curve((4, 180, 100), (8, 241, 200))
    result = result_of(study, [({}, curve((8, 100, 200))), ({"x": 1, "y": 1}, both), ({"x": 1}, only_x)])
    change = next(each for each in result.changes if each.name == "y")
    assert change.measured == pytest.approx(306 / 241, abs=0.01)
    assert (
        evidence(change)
        == "at 8 users: 306 tok/s (trial 1, its first launch) against 241 tok/s (trial 2, its first launch)"
    )
