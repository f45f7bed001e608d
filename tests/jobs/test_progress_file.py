from tuner import Result
from tuner.jobs.folders import JobFolder
from tuner.jobs.progress_file import ProgressFile


def test_a_study_that_never_found_its_engine_is_shown(tmp_path):
    folder = JobFolder(tmp_path, "0")
    folder.path.mkdir(parents=True)
    ProgressFile(folder).show(Result(verdict="nothing_works", name="chat", model="acme/chat"))
    [study] = folder.progress().studies
    assert study.model == "acme/chat"
    assert study.device == {}
