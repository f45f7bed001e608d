"""Removes jobs that have ended, with their files and their studies. A current best stays, unless forced."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner.core.errors import disk_errors
from tuner.jobs.best_configs import jobs_holding_a_best, jobs_to_keep
from tuner.jobs.folders import JobFolder
from tuner.jobs.queue import Queue
from tuner.jobs.records import ENDED, Job, Refused, Removed


class Removal:
    def __init__(
        self, queue: Queue, ranked_jobs: Callable[[], list[Job]], out: Path, engines: Sequence[str]
    ) -> None:
        self._queue, self._ranked_jobs, self._out, self._engines = queue, ranked_jobs, out, engines

    def of_job(self, job: Job, *, force: bool) -> None:
        if job.state not in ENDED:
            raise Refused("conflict", f"the job is {job.state}. Cancel it first.")
        if not force and job.id in jobs_to_keep(jobs := self._ranked_jobs()):
            if job.id in jobs_holding_a_best(jobs):
                why = "the job holds a current best config."
            elif job.kind == "retune":
                why = "the job is the latest check of a current best config."
            else:
                why = "without this job's figures, another config would become the current best."
            raise Refused("is_needed", why, "To remove it all the same, add --force, or force=true.")
        self._remove(job.id)

    def by_age(self, seconds: float) -> Removed:
        ended_by = time.time() - seconds
        old = [job.id for job in self._queue.newest_first(*ENDED) if (job.ended_at or 0) <= ended_by]
        kept = jobs_to_keep(self._ranked_jobs(), self._engines)
        removed = [job_id for job_id in old if job_id not in kept]
        for job_id in removed:
            self._remove(job_id)
        return Removed(removed=removed, kept=[job_id for job_id in old if job_id in kept])

    def _remove(self, job_id: str) -> None:
        """Its record goes last, so that a removal that was cut short can be made again."""
        folder = JobFolder(self._out, job_id).path
        if folder.exists():
            with disk_errors(folder, ""):
                shutil.rmtree(folder)
        self._queue.remove(job_id)
