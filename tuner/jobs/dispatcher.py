"""Starts jobs in their turn, and records how each attempt ended."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.core import errors
from tuner.core.files import free_bytes, try_lock
from tuner.core.time_of_day import Window
from tuner.jobs.attempt import Attempt, EarlierJob, Order
from tuner.jobs.cancellation import cancel_studies
from tuner.jobs.folders import JobFolder
from tuner.jobs.queue import Queue
from tuner.jobs.records import Ending, Job, StudySummary
from tuner.jobs.retries import after_attempt, cancelled
from tuner.jobs.settings import Settings
from tuner.storage.workspace import NEEDED_BYTES

_TICK_S = 1.0
_SAVE_EVERY_S = 60.0
_SHORTEST_ATTEMPT_S = 15.0
_OPENING_S = 60.0  # a job that starts this soon after the window opens has all of it
_EARLIER_JOBS = 10
_log = logging.getLogger("tuner.service")


class Dispatcher:
    def __init__(self, queue: Queue, settings: Settings, out: Path, ray_address: str | None) -> None:
        self._queue, self._settings, self._out, self._ray_address = queue, settings, out, ray_address
        self._window = Window.read(settings.window) if settings.window else None
        self.why_waiting: str | None = None  # set while no job can start
        self.wake = threading.Event()
        self._attempts: dict[str, Attempt] = {}
        self._cancelled: set[str] = set()
        self._saved_at = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._guarded_tick()
            self.wake.wait(_TICK_S)
            self.wake.clear()
        while any(attempt.ending is None for attempt in self._attempts.values()):
            for attempt in self._attempts.values():
                attempt.stop()
            time.sleep(0.05)
        self._guarded_tick(starting=False)

    def cancel(self, job_id: str) -> Job:
        """A running job is cancelled only once its engines are gone."""
        by_state = {"queued": cancelled(), "running": {"cancelling": True}}
        job = self._change(job_id, lambda stored: by_state.get(stored.state, {}))
        if job.cancelling:
            self._cancelled.add(job_id)
            self.wake.set()
        return job

    def _guarded_tick(self, *, starting: bool = True) -> None:
        """Whatever could not be stored is tried again at the next tick."""
        before = self.why_waiting
        try:
            self._stop_those_due()
            self._queue.keep_claim()
            self._record_endings()
            self.why_waiting = self._start_those_due() if starting else None
        except (errors.MachineFault, OSError) as error:
            self.why_waiting = f"waiting for a fault to pass: {error}"
        if self.why_waiting and self.why_waiting != before:
            _log.info(self.why_waiting)

    def _stop_those_due(self) -> None:
        for job_id, attempt in self._attempts.items():
            if job_id in self._cancelled or attempt.is_overdue:
                attempt.stop()

    def _record_endings(self) -> None:
        is_saving = time.monotonic() - self._saved_at > _SAVE_EVERY_S
        for job_id, attempt in list(self._attempts.items()):
            if attempt.ending:
                self._record(job_id, attempt, attempt.ending)
                del self._attempts[job_id]
                self._cancelled.discard(job_id)
            elif is_saving:
                self._save_time(job_id, attempt.worked_s)
        if is_saving:
            self._saved_at = time.monotonic()

    def _save_time(self, job_id: str, worked_s: float) -> None:
        self._change(job_id, lambda _: {"worked_s": worked_s})

    def _record(self, job_id: str, attempt: Attempt, ending: Ending) -> None:
        found = {"studies": _stopped(attempt.folder), "worked_s": attempt.worked_s, "verdict": ending.verdict}
        job = self._change(
            job_id, lambda stored: found | after_attempt(stored, attempt, ending, self._settings)
        )
        _log.info(job.headline)

    def _change(self, job_id: str, changes: Callable[[Job], dict[str, Any]]) -> Job:
        def with_its_files(job: Job) -> dict[str, Any]:
            changed = changes(job)
            if changed.get("state") == "cancelled":
                changed |= cancel_studies(job.model_copy(update=changed), JobFolder(self._out, job_id))
            return changed

        return self._queue.change(job_id, with_its_files, announce=bool(self._settings.webhook))

    def _start_those_due(self) -> str | None:
        if len(self._attempts) >= self._settings.jobs_at_once:
            return None
        open_jobs = [job for job in self._queue.in_turn() if job.id not in self._attempts]
        if any(not self._take_back(job) for job in open_jobs if job.state == "running"):
            return "waiting for the jobs from before the service's restart to stop"
        closes_at = self._window.closing(time.time()) if self._window else None
        if self._window and (closes_at is None or closes_at - time.time() < _SHORTEST_ATTEMPT_S):
            return f"waiting for the window, {self._window}"
        due = [job for job in open_jobs if job.not_before <= time.time()]
        if due and free_bytes(self._out) < NEEDED_BYTES:
            return "waiting for room on the service's disk"
        for job in due[: self._settings.jobs_at_once - len(self._attempts)]:
            self._start(job, closes_at)
        return None

    def _take_back(self, job: Job) -> bool:
        """One that is marked as running, and has no process of this service."""
        folder = JobFolder(self._out, job.id)
        if (lock := _lock(folder)) is None:
            return False
        os.close(lock)
        requeued = {"studies": _stopped(folder), "state": "queued"}
        self._change(job.id, lambda stored: requeued | (cancelled() if stored.cancelling else {}))
        self._cancelled.discard(job.id)
        return True

    def _start(self, job: Job, closes_at: float | None) -> None:
        folder = JobFolder(self._out, job.id)
        order = self._order(job, closes_at)
        if (lock := _lock(folder)) is None:
            return

        def changes(stored: Job) -> dict[str, Any]:
            if stored.state != "queued":  # it was cancelled just now
                return {}
            started_at = stored.started_at or time.time()
            return {
                "state": "running",
                "message": "",
                "started_at": started_at,
                "attempts": stored.attempts + 1,
            }

        try:
            if self._change(job.id, changes).state == "running":
                self._attempts[job.id] = Attempt(order, folder, lock, self.wake)
                _log.info("job %s (%s) is running", job.id, job.name)
        finally:
            os.close(lock)

    def _order(self, job: Job, closes_at: float | None) -> Order:
        earlier = (each for each in self._queue.newest_first("done", "failed") if each.studies)
        has_just_opened = bool(self._window and self._window.closing(time.time() - _OPENING_S) != closes_at)
        return Order(
            id=job.id,
            out=str(self._out.absolute()),
            submission=self._queue.submission(job.id),
            settings=self._settings.model_copy(update={"webhook": None}),
            storage=self._queue.storage_for(job.id, create=True),
            ray_address=self._ray_address,
            ends_at=closes_at,
            has_whole_window=has_just_opened and not self._attempts,  # another may hold its devices
            worked_s=job.worked_s,
            earlier_jobs=[
                EarlierJob(id=each.id, name=each.name, storage=self._queue.storage_for(each.id))
                for each in itertools.islice(earlier, _EARLIER_JOBS)
            ],
        )


def _lock(folder: JobFolder) -> int | None:
    folder.path.mkdir(parents=True, exist_ok=True)
    return try_lock(folder.lock)


def _stopped(folder: JobFolder) -> list[StudySummary]:
    return [study.model_copy(update={"running": False}) for study in folder.progress().summaries]
