"""The service's record of best configs, and the removal of old jobs."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import sqlalchemy as sql

from tests.support.lab import wait_until
from tests.support.service import Service
from tests.support.traffic import write_lines
from tuner.api.results import load_result
from tuner.jobs.needs import best_digest
from tuner.jobs.queue import Queue

STORED = Path(__file__).parents[1] / "stored"
OF_FORMAT_2 = ("best_digest", "baseline_digest", "merits")


def as_format_1(service, *also_without, **fields):
    with closing(sqlite3.connect(service.out / "service/queue.db", isolation_level=None)) as queue:
        queue.execute("update tuner_queue_format set version = 1")
        for number, text in queue.execute("select number, record from tuner_jobs").fetchall():
            record = json.loads(text)
            del record["retuned_digest"]
            for study in record["studies"]:
                study |= fields
                for key in (*OF_FORMAT_2, *also_without):
                    del study[key]
            queue.execute("update tuner_jobs set record = ? where number = ?", (json.dumps(record), number))


def jobs_in(best):
    return [each["job"] for each in (best["current"], *best["history"])]


def test_a_removal_never_takes_a_current_best_even_of_jobs_that_a_release_stored(lab):
    service = Service(lab)
    jobs = [service.submit("b"), service.submit("b"), service.submit("c", slo={"e2e_p95_ms": 9000})]
    jobs += [service.submit("e"), deleted := service.submit("f", slo={"e2e_p95_ms": 8000})]
    jobs.append(missed := service.submit("d", slo={"e2e_p95_ms": 0.001}))
    assert service.ended(missed)["message"].startswith("No config meets the SLO. The nearest is trial 0")
    service.stop()
    shutil.rmtree(service.out / "jobs" / deleted)
    as_format_1(service, "changes", "workload", "goal", "workload_digest", "engine_version")
    service.start()

    bests = service.get("bests").json()
    assert [[each["name"] for each in (best["current"], *best["history"])] for best in bests] == [
        ["e", "b", "b"],
        ["c"],
    ]
    ticket, anyone = bests[1]["current"]["ticket"], httpx.Client(base_url=service.url, trust_env=False)
    views = (
        anyone.get("/view/report", params={"of": each}) for each in (ticket, ticket.replace(jobs[2], jobs[0]))
    )
    assert [view.status_code for view in views] == [200, 403]
    assert "current best" in lab.tuner("jobs", jobs[1], "--remove", expect=2).stderr
    assert json.loads(lab.tuner("jobs", "--remove", "--older-than", "1h", "--json").stdout)["removed"] == []
    lab.tuner("jobs", missed, "--remove")
    service.stop()
    service.start(keep_jobs="1s")
    wait_until(lambda: len(service.get("jobs").json()) == 3)
    assert {folder.name for folder in (service.out / "jobs").iterdir()} == set(jobs[1:4])
    assert service.get("best", model=str(lab.model), name="b").json()["job"] == jobs[1]


def test_a_slower_job_leaves_the_best_and_each_log_has_its_own_also_after_a_migration(lab):
    service, log = Service(lab), lab.model / "log.jsonl"

    def ended(name, **keys):
        workload = {"prompts": str(log), "output_tokens": 4, "concurrency": 2, "duration": 0.15}
        job = service.submit(name, workload=workload, **keys)
        assert service.ended(job)["state"] == "done"
        return job

    write_lines(log, [{"prompt": "Last month's request"}])
    of_another_log = ended("old", flags={"token-ms": 2})
    write_lines(log, [{"prompt": "Today's request"}])
    wide = ended("chat", flags={"token-ms": 100}, search={"token-ms": [10]})
    narrow = ended("chat", flags={"token-ms": 100})
    for is_migrated in (False, True):
        if is_migrated:
            service.stop()
            as_format_1(service, workload_digest="of-the-path")
            service.start()
        assert list(map(jobs_in, service.get("bests").json())) == [[wide, narrow], [of_another_log]]
        found = [service.get("best", model=str(lab.model), **more).json() for more in ({}, {"name": "chat"})]
        assert [each["job"] for each in found] == [wide, narrow]
        assert service.http.delete("/api/jobs", params={"older_than": "0.001s"}).json()["removed"] == []


def test_a_check_that_found_a_regression_shows_in_the_entry_and_is_not_removed(lab):
    engines = {name: {"command": lab.build(name, slowness=by)} for name, by in (("old", 1), ("new", 4))}
    service = Service(lab, engines=engines)
    service.ended(tuned := service.submit(flags={"token-ms": 20}))
    check = service.post(json.dumps(service.result(tuned)), "/api/retunes", engine="new", check=True).json()
    assert service.ended(check["id"])["studies"] == []
    for is_migrated in (False, True):
        if is_migrated:
            service.stop()
            as_format_1(service)
            service.start()
        [best] = service.get("bests").json()
        [retune] = best["current"]["retunes"]
        assert (retune["job"], retune["engine"], retune["verdict"]) == (check["id"], "new", "regressed")
        assert service.get("best", model=str(lab.model)).json()["retunes"] == [retune]
        assert service.http.delete(f"/api/jobs/{check['id']}", params={"remove": True}).status_code == 409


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
        assert [job.model_dump(exclude_unset=True, exclude={"retuned_digest"}) for job in jobs[:2]] == before[
            :2
        ]
        assert jobs[2].model_dump(exclude={"retuned_digest"}) == before[2]
        assert jobs[2].retuned_digest == best_digest(load_result(STORED / "format-1/result.json"))
