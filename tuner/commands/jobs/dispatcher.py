"""Starts jobs in their turn, and records how each attempt ended."""

import itertools
import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

from tuner.commands.jobs.attempt import Attempt
from tuner.commands.jobs.folders import JobFolder
from tuner.commands.jobs.order import Neighbour, Order
from tuner.commands.jobs.queue import Queue
from tuner.commands.jobs.records import Ending, Job, StudySummary
from tuner.commands.jobs.settings import Settings
from tuner.core import errors
from tuner.core.files import free_bytes, try_lock
from tuner.core.time_of_day import Window
from tuner.storage.workspace import NEEDED_BYTES

_TICK_S = 1.0
_SAVE_EVERY_S = 60.0
_SHORTEST_STINT_S = 15.0
_NEIGHBOURS = 10
_log = logging.getLogger("tuner.service")


class Dispatcher:
    def __init__(self, queue: Queue, settings: Settings, out: Path, ray_address: str | None) -> None:
        self.queue, self.settings, self.out, self._ray_address = queue, settings, out, ray_address
        self.is_local = not ray_address
        self.window = Window.read(settings.window) if settings.window else None
        self.hold: str | None = None  # why no job can start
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

        def changes(job: Job) -> dict[str, Any]:
            return {"queued": _cancelled(), "running": {"cancelling": True}}.get(job.state, {})

        job = self.queue.change(job_id, changes, announce=bool(self.settings.webhook))
        if job.cancelling:
            self._cancelled.add(job_id)
            self.wake.set()
        return job

    def _guarded_tick(self, *, starting: bool = True) -> None:
        """Whatever could not be stored is tried again at the next tick."""
        before = self.hold
        try:
            self._stop_those_due()
            self._record_endings()
            self.hold = self._start_those_due() if starting else None
        except (errors.MachineFault, OSError) as error:
            self.hold = f"waiting, since {error}"
        if self.hold and self.hold != before:
            _log.info(self.hold)

    def _stop_those_due(self) -> None:
        for job_id, attempt in self._attempts.items():
            if job_id in self._cancelled or (attempt.ends_at and time.time() > attempt.ends_at):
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
        self._saved_at = time.monotonic() if is_saving else self._saved_at

    def _save_time(self, job_id: str, worked_s: float) -> None:
        self.queue.change(job_id, lambda _: {"worked_s": worked_s})

    def _record(self, job_id: str, attempt: Attempt, ending: Ending) -> None:
        studies = _at_rest(attempt.folder)
        has_moved = sum(study.trials for study in studies) > attempt.trials_before

        def changes(job: Job) -> dict[str, Any]:
            found = {"studies": studies, "worked_s": attempt.worked_s, "verdict": ending.verdict}
            setbacks = 0 if has_moved else job.setbacks
            if job.cancelling and ending.why != "finished":
                return found | _cancelled()
            if ending.why == "window" or (ending.why != "finished" and attempt.was_told_to_stop):
                pause = {"message": "paused at the window's end", "not_before": attempt.ends_at or 0}
                return (
                    found
                    | {"state": "queued", "message": "", "setbacks": setbacks}
                    | (pause if ending.why == "window" else {})
                )
            if ending.why != "finished" and setbacks < self.settings.retries:
                again = {"setbacks": setbacks + 1, "not_before": time.time() + 2 * 4 ** min(setbacks, 5)}
                return (
                    found
                    | again
                    | {"state": "queued", "message": f"to be resumed after a fault: {ending.message}"}
                )
            return found | _ended(
                "failed" if ending.exit_status else "done", ending.exit_status, ending.message
            )

        job = self.queue.change(job_id, changes, announce=bool(self.settings.webhook))
        _log.info(job.headline)

    def _start_those_due(self) -> str | None:
        if len(self._attempts) >= self.settings.jobs_at_once:
            return None
        open_jobs = [
            job for job in self.queue.newest_first("queued", "running") if job.id not in self._attempts
        ][::-1]
        if any(not self._take_back(job) for job in open_jobs if job.state == "running"):
            return "waiting for the last service's jobs to stop"
        closes_at = self.window.closing(time.time()) if self.window else None
        if self.window and (closes_at is None or closes_at - time.time() < _SHORTEST_STINT_S):
            return f"waiting for the window, {self.window}"
        due = [job for job in open_jobs if job.not_before <= time.time()]
        if due and free_bytes(self.out) < NEEDED_BYTES:
            return "waiting for room on the service's disk"
        for job in due[: self.settings.jobs_at_once - len(self._attempts)]:
            self._start(job, closes_at)
        return None

    def _take_back(self, job: Job) -> bool:
        """One that is marked as running, and has no process of this service."""
        folder = JobFolder(self.out, job.id)
        if (lock := _lock(folder)) is None:
            return False
        os.close(lock)

        def changes(now: Job) -> dict[str, Any]:
            return {"studies": _at_rest(folder)} | (_cancelled() if now.cancelling else {"state": "queued"})

        self.queue.change(job.id, changes, announce=bool(self.settings.webhook))
        self._cancelled.discard(job.id)
        return True

    def _start(self, job: Job, closes_at: float | None) -> None:
        folder = JobFolder(self.out, job.id)
        order = self._order(job, closes_at)
        if (lock := _lock(folder)) is None:
            return

        def changes(now: Job) -> dict[str, Any]:
            begun = {
                "state": "running",
                "started_at": now.started_at or time.time(),
                "attempts": now.attempts + 1,
            }
            return begun | {"message": ""} if now.state == "queued" else {}

        try:
            if self.queue.change(job.id, changes).state == "running":  # unless it was cancelled just now
                self._attempts[job.id] = Attempt(order, folder, lock, self.wake)
                _log.info("job %s (%s) is running", job.id, job.name)
        finally:
            os.close(lock)

    def _order(self, job: Job, closes_at: float | None) -> Order:
        earlier = (each for each in self.queue.newest_first("done", "failed") if each.studies)
        return Order(
            id=job.id,
            out=str(self.out.absolute()),
            submission=self.queue.submission(job.id),
            settings=self.settings.model_copy(update={"webhook": None}),
            storage=self.queue.storage_for(job.id, create=True),
            ray_address=self._ray_address,
            ends_at=closes_at,
            worked_s=job.worked_s,
            neighbours=[
                Neighbour(id=each.id, name=each.name, storage=self.queue.storage_for(each.id))
                for each in itertools.islice(earlier, _NEIGHBOURS)
            ],
        )


def _lock(folder: JobFolder) -> int | None:
    folder.path.mkdir(parents=True, exist_ok=True)
    return try_lock(folder.lock)


def _at_rest(folder: JobFolder) -> list[StudySummary]:
    return [study.model_copy(update={"running": False}) for study in folder.progress().summaries]


def _ended(state: str, exit_status: int, message: str) -> dict[str, Any]:
    return {
        "state": state,
        "exit_status": exit_status,
        "message": message,
        "ended_at": time.time(),
        "cancelling": False,
    }


def _cancelled() -> dict[str, Any]:
    return _ended("cancelled", errors.INTERRUPTED, "it was cancelled")
