"""The service's record of best configs, and the removal of old jobs."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sql

from tests.support.ended_jobs import add_job, add_regressed_check, tuned
from tests.support.lab import wait_until
from tests.support.service import Service
from tests.support.traffic import write_lines
from tuner.api.results import load_result
from tuner.jobs.needs import best_digest
from tuner.jobs.queue import Queue
from tuner.jobs.records import Refused
from tuner.jobs.service import JobService

STORED = Path(__file__).parents[1] / "stored"
OF_FORMAT_2 = ("best_digest", "baseline_digest", "merits")


def as_format_1(out, *also_without, **fields):
    with closing(sqlite3.connect(out / "service/queue.db", isolation_level=None)) as queue:
        queue.execute("update tuner_queue_format set version = 1")
        for number, text in queue.execute("select number, record from tuner_jobs").fetchall():
            record = json.loads(text)
            del record["retuned_digest"]
            for study in record["studies"]:
                study |= fields
                for key in (*OF_FORMAT_2, *also_without):
                    del study[key]
            queue.execute("update tuner_jobs set record = ? where number = ?", (json.dumps(record), number))


@contextmanager
def opened(out):
    service = JobService(None, None, out, None, None)
    with service.opened():
        yield service


def jobs_in(service):
    """For each needs, the current best and then the others."""
    return [[each.job for each in (best.current, *best.history)] for best in service.bests()]


def test_a_removal_never_takes_a_current_best_even_of_jobs_that_a_release_stored(lab):
    out, result = lab.folder / "served", tuned(930)
    replaced = add_job(out, "b", result)
    latest_b = add_job(out, "b", result)
    of_other_needs = add_job(out, "c", tuned(930, slo={"e2e_p95_ms": 9000}))
    current = add_job(out, "e", result)
    deleted = add_job(out, "f", tuned(930, slo={"e2e_p95_ms": 8000}))
    missed = add_job(out, "d", tuned(930, slo={"e2e_p95_ms": 0.001}))
    shutil.rmtree(out / "jobs" / deleted)
    as_format_1(out, "changes", "workload", "goal", "workload_digest", "engine_version")
    service = Service(lab)

    bests = service.get("bests").json()
    assert [[each["job"] for each in (best["current"], *best["history"])] for best in bests] == [
        [current, latest_b, replaced],
        [of_other_needs],
    ]
    ticket = bests[1]["current"]["ticket"]
    with httpx.Client(base_url=service.url, trust_env=False) as anyone:
        assert anyone.get("/view/report", params={"of": ticket}).status_code == 200
        of_another_job = ticket.replace(of_other_needs, replaced)
        assert anyone.get("/view/report", params={"of": of_another_job}).status_code == 403
    assert "current best" in lab.tuner("jobs", current, "--remove", expect=2).stderr
    lab.tuner("jobs", latest_b, "--remove")
    assert json.loads(lab.tuner("jobs", "--remove", "--older-than", "1h", "--json").stdout)["removed"] == []
    lab.tuner("jobs", missed, "--remove")
    service.stop()
    service.start(keep_jobs="1s")
    wait_until(lambda: len(service.get("jobs").json()) == 2)
    assert {folder.name for folder in (out / "jobs").iterdir()} == {of_other_needs, current}
    lab.tuner("jobs", of_other_needs, "--remove", "--force")
    assert [best["current"]["job"] for best in service.get("bests").json()] == [current]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_slower_job_leaves_the_best_and_each_log_has_its_own(tmp_path, is_migrated):
    log = tmp_path / "log.jsonl"
    workload = {"prompts": str(log), "output_tokens": 4}
    write_lines(log, [{"prompt": "Last month's request"}])
    of_another_log = add_job(tmp_path, "old", tuned(5000, workload=workload))
    write_lines(log, [{"prompt": "Today's request"}])
    fast = add_job(tmp_path, "chat", tuned(2813, workload=workload))
    slow = add_job(tmp_path, "chat", tuned(930, workload=workload))
    if is_migrated:
        as_format_1(tmp_path, workload_digest="of-the-path")
    with opened(tmp_path) as service:
        assert jobs_in(service) == [[fast, slow], [of_another_log]]
        assert service.best("acme/chat", None, None, None)[0].id == fast
        assert service.best("acme/chat", None, "chat", None)[0].id == slow
        assert service.remove_older_than("0.001s").removed == [slow]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_check_that_found_a_regression_shows_in_the_entry_and_is_not_removed(tmp_path, is_migrated):
    result = tuned(930)
    add_job(tmp_path, "chat", result)
    check = add_regressed_check(tmp_path, result, "new")
    if is_migrated:
        as_format_1(tmp_path)
    with opened(tmp_path) as service:
        [best] = service.bests()
        [retune] = best.current.retunes
        assert (retune.job, retune.engine, retune.verdict) == (check, "new", "regressed")
        with pytest.raises(Refused, match="the latest check of a current best"):
            service.remove(check)


def test_an_old_job_whose_result_cannot_be_read_stands_alone_and_is_kept(tmp_path):
    damaged = add_job(tmp_path, "chat", tuned(930))
    later = add_job(tmp_path, "chat", tuned(2813))
    as_format_1(tmp_path)
    [path] = (tmp_path / "jobs" / damaged).rglob("result.json")
    path.write_text("{")
    with opened(tmp_path) as service:
        assert jobs_in(service) == [[later], [damaged]]
        assert service.remove_older_than("0.001s").removed == []


def test_a_retune_in_the_second_releases_queue_learns_which_config_it_checked(tmp_path):
    path = shutil.copy(STORED / "782bdd2/queue.db", tmp_path)
    with closing(Queue(sql.URL.create("sqlite", database=path))) as queue:
        queue.open()
        digests = {job.kind: job.retuned_digest for job in queue.newest_first()}
    assert digests["retune"]
    assert not digests["tune"]


def test_a_queue_of_format_1_is_migrated_once_and_keeps_all_that_it_held(tmp_path):
    def rows(query):
        with closing(sqlite3.connect(path)) as connection:
            return [json.loads(str(value)) for [value] in connection.execute(query)]

    path = shutil.copy(STORED / "format-1/queue.db", tmp_path)
    before = rows("select record from tuner_jobs order by number")
    for _ in range(2):
        with closing(Queue(sql.URL.create("sqlite", database=path))) as queue:
            queue.open()
            jobs = list(queue.newest_first())[::-1]
        assert rows("select version from tuner_queue_format") == [2]
        tunes = [job.model_dump(exclude_unset=True, exclude={"retuned_digest"}) for job in jobs[:2]]
        assert tunes == before[:2]
        assert jobs[2].model_dump(exclude={"retuned_digest"}) == before[2]
        assert jobs[2].retuned_digest == best_digest(load_result(STORED / "format-1/result.json"))
