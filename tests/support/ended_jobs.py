"""Jobs that have ended, put into a service's folder from results that a formula made."""

import json
import time
from contextlib import closing

import sqlalchemy as sql

from tests.support.results import result_of
from tests.support.studies import definition, point
from tuner.core.launch import Outcome
from tuner.jobs.folders import JobFolder
from tuner.jobs.queue import Queue
from tuner.jobs.records import JobProgress, RetuneOptions, Submission
from tuner.jobs.summaries import progress_of
from tuner.report.study_files import write_exports

SEARCH = {"flags": {"max-num-seqs": {"low": 1, "high": 9999}}}


def tuned(rate, *, seqs=None, own=None, **keys):
    """Its best config has a `max-num-seqs` of its own, and the baseline is far slower."""
    study = definition(search=SEARCH, engine={"flags": own or {}}, **keys)
    trials = [({}, _measured(1, 900)), ({"max-num-seqs": seqs or rate}, _measured(rate, 100))]
    return result_of(study, trials)


def _measured(rate, latency):
    return Outcome(points=[point(rate, latency, 8, requests_per_s=rate / 10, e2e_mean_ms=latency)])


def exported(folder, result, study="study"):
    """Writes its files into a job's folder, and returns its summary."""
    path = folder.path / "reports" / result.name / study
    write_exports(path, result, with_report=False)
    progress = progress_of(result.model_copy(update={"folder": str(path)}), folder.path)
    [summary] = JobProgress(studies=[progress]).summaries
    return summary


def add_job(out, name, result):
    """Returns its id."""
    submission = Submission(kind="tune", name=name, models=[result.model], engine="vllm", content={})
    with _queue(out) as queue:
        job, _ = queue.add(submission, None, 100)
        studies = [exported(JobFolder(out, job.id), result)]
        return _end(queue, job, result.exit_status, verdict=result.verdict, studies=studies)


def add_regressed_check(out, result, engine):
    submission = Submission(
        kind="retune",
        name=result.name,
        models=[result.model],
        engine=engine,
        content=json.loads(result.as_json()),
        retune=RetuneOptions(check=True),
    )
    with _queue(out) as queue:
        job, _ = queue.add(submission, None, 100)
        return _end(queue, job, 4, verdict="regressed")


def _queue(out):
    (out / "service").mkdir(parents=True, exist_ok=True)
    queue = Queue(sql.URL.create("sqlite", database=str(out / "service" / "queue.db")))
    queue.open()
    return closing(queue)


def _end(queue, job, exit_status, **fields):
    ending = {
        "state": "failed" if exit_status else "done",
        "exit_status": exit_status,
        "ended_at": time.time(),
    }
    return queue.change(job.id, lambda _: ending | fields).id
