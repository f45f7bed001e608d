"""What a cancelled job says of its studies."""

import pytest

from tests.support.ended_jobs import SEARCH, exported
from tests.support.results import curve, result_of
from tests.support.studies import definition
from tuner import load_result
from tuner.core.launch import Stop
from tuner.jobs.cancellation import cancel_studies
from tuner.jobs.folders import JobFolder
from tuner.jobs.records import Job


def without_a_gain(reason):
    trials = [({}, curve((8, 900, 100))), ({"max-num-seqs": 8}, curve((8, 100, 900)))]
    return result_of(definition(search=SEARCH), trials, Stop(reason=reason, message="it stopped"))


def cancelled(folder, studies):
    about = {"id": "0", "kind": "tune", "name": "chat", "models": ["m"], "engine": "vllm", "submitted_at": 0}
    job = Job(**about, verdict="keep_baseline", studies=studies)
    return job.model_copy(update=cancel_studies(job, folder))


@pytest.mark.parametrize(("reason", "verdict"), [("time", "unfinished"), ("trials", "keep_baseline")])
def test_only_a_study_that_had_ended_keeps_the_baseline_in_the_job_and_its_files(tmp_path, reason, verdict):
    folder = JobFolder(tmp_path, "0")
    job = cancelled(folder, [exported(folder, without_a_gain(reason))])
    [study] = job.studies
    written = load_result(folder.path / study.folder)
    assert job.verdict == study.verdict == written.verdict == verdict
    assert study.exit_status == written.exit_status


def test_a_study_whose_result_is_lost_is_unfinished(tmp_path):
    folder = JobFolder(tmp_path, "0")
    study = exported(folder, without_a_gain("trials"))
    (folder.path / study.folder / "result.json").unlink()
    assert cancelled(folder, [study]).verdict == "unfinished"
