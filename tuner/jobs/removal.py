"""Removes jobs that have ended, with their files and their studies. A current best always stays."""

import shutil
import time
from pathlib import Path

from tuner.core.errors import disk_errors
from tuner.jobs.bests import Bests
from tuner.jobs.folders import JobFolder
from tuner.jobs.queue import Queue
from tuner.jobs.records import ENDED, Job, Refused, Removed


class Removal:
    def __init__(self, queue: Queue, bests: Bests, out: Path) -> None:
        self._queue, self._bests, self._out = queue, bests, out

    def of_job(self, job: Job) -> None:
        if job.state not in ENDED:
            raise Refused("conflict", f"the job is {job.state}. Cancel it first.")
        if job.id in self._kept():
            raise Refused(
                "conflict",
                "the job holds a current best config or a retune of one. It stays until another replaces it.",
            )
        self._remove(job.id)

    def by_age(self, seconds: float) -> Removed:
        old = [
            job.id for job in self._queue.newest_first(*ENDED) if (job.ended_at or 0) <= time.time() - seconds
        ]
        kept = self._kept()
        for job_id in (each for each in old if each not in kept):
            self._remove(job_id)
        return Removed(
            removed=[each for each in old if each not in kept], kept=[each for each in old if each in kept]
        )

    def _kept(self) -> set[str]:
        return self._bests.jobs_to_keep(self._queue.newest_first("done", "failed"))

    def _remove(self, job_id: str) -> None:
        """Its record goes last, so that a removal that was cut short can be made again."""
        if (folder := JobFolder(self._out, job_id).path).exists():
            with disk_errors(folder, ""):
                shutil.rmtree(folder)
        self._queue.remove(job_id)
