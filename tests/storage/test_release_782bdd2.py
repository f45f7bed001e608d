"""What the release at 782bdd2 stored opens whole. Its files are never written again."""

import json
import shutil
from contextlib import closing

import pytest

import tuner
from tests.support.released import STORED, WRITTEN_TODAY, column, lost, restore
from tests.support.service import Service, closed_window
from tests.support.studies import drive, works
from tuner.storage.database import database_url
from tuner.storage.store import Store
from tuner.study.experiments.study import Study

RELEASE = STORED / "782bdd2"
# It said keep_baseline of a study that had measured nothing else.
VERDICTS = {"run": "improved", "retune": "keep_baseline", "baseline-only": "unfinished"}


def stored(name):
    return json.loads((RELEASE / name).read_text())


@pytest.mark.parametrize("name", VERDICTS)
def test_a_result_opens_whole_and_is_written_in_todays_format(name):
    result, old = tuner.load_result(RELEASE / name), stored(f"{name}/result.json")
    written = json.loads(tuner.export_point(result, "result"))
    assert not lost(written, old | {"format": 2, "verdict": VERDICTS[name]})


def test_a_retunes_summary_opens_whole():
    old = stored("retune/retune.json")
    assert not lost(json.loads(tuner.Retuning.model_validate(old).model_dump_json()), old)
    assert (old["format"], tuner.Retuning.model_fields["format"].default) == (1, 2)


@pytest.mark.parametrize("name", VERDICTS)
def test_a_database_gives_the_result_that_it_gave(tmp_path, name):
    restore(f"782bdd2/{name}", tmp_path)
    [result] = tuner.status(out=tmp_path)
    old = stored(f"{name}/result.json") | WRITTEN_TODAY | {"verdict": VERDICTS[name]}
    del old["bottlenecks"]  # which are worked out again, from the gauges that the trials hold
    assert not lost(json.loads(result.as_json()), old)


def test_a_study_resumes_in_todays_format(tmp_path):
    database = restore("782bdd2/baseline-only", tmp_path)
    with closing(Store(database_url(f"sqlite:///{database}"))) as store:
        store.set_up()
        [(old, _, launches, *_)] = store.studies("chat")
        assert old.fingerprint == stored("baseline-only/result.json")["fingerprint"]
        longer = old.model_copy(update={"budget": old.budget.model_copy(update={"trials": 2})})
        study = drive(Study(longer, store), lambda flags: works(), launches=1)
    assert (study.journal.launches[:-1], study.journal.launches[-1].purpose) == (launches, "search")
    assert column(database, "SELECT json_quote(max(version)) FROM tuner_format") == [2]


def test_a_queue_opens_whole(lab):
    (lab.folder / "served" / "service").mkdir(parents=True)
    queue = shutil.copy(RELEASE / "queue.db", lab.folder / "served" / "service")
    old = column(queue, "SELECT record FROM tuner_jobs")
    service = Service(lab, "--window", closed_window())
    assert [job["state"] for job in old] == ["done", "done", "queued"]
    for job in old:
        del job["message"]  # a waiting job's names the window
        assert not lost(service.job(job["id"]), job)
    service.stop()
