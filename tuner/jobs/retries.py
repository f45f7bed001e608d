"""What becomes of a job when an attempt at it stops: it ends, is paused, or is tried again."""

import time
from typing import Any

from tuner.core import errors
from tuner.core.time_of_day import Window
from tuner.jobs.attempt import Attempt
from tuner.jobs.records import Ending, Job
from tuner.jobs.settings import Settings

_TOO_SHORT = (
    "the whole window, {window}, was too short for {work}, so it is not tried again. "
    "Widen the window, or run it outside the service. So far: {so_far}"
)


def after_attempt(job: Job, attempt: Attempt, ending: Ending, settings: Settings) -> dict[str, Any]:
    """The changes that end the job, or queue it again."""
    if ending.why == "finished":
        return _ended(ending.exit_status, ending.message)
    if job.cancelling:
        return cancelled()
    retries = 0 if attempt.has_progressed else job.setbacks
    queued = {"state": "queued", "message": "", "setbacks": retries}
    if ending.why == "window" or attempt.is_overdue:
        if attempt.has_progressed or not attempt.order.has_whole_window:
            return queued | {"message": "paused at the window's end", "not_before": attempt.order.ends_at}
        status = errors.NO_VERDICT if attempt.was_told_to_stop else ending.exit_status
        window = Window.read(settings.window) if settings.window else None
        work = "its check" if job.kind == "retune" else "one launch"
        return _ended(status, _TOO_SHORT.format(window=window, work=work, so_far=ending.message))
    if attempt.was_told_to_stop:
        return queued
    if retries >= settings.retries:
        return _ended(ending.exit_status, ending.message)
    wait_s = 2 * 4 ** min(retries, 5)
    return {
        "state": "queued",
        "message": f"to be resumed after a fault: {ending.message}",
        "setbacks": retries + 1,
        "not_before": time.time() + wait_s,
    }


def _ended(exit_status: int, message: str) -> dict[str, Any]:
    return {
        "state": "failed" if exit_status else "done",
        "exit_status": exit_status,
        "message": message,
        "ended_at": time.time(),
        "cancelling": False,
    }


def cancelled() -> dict[str, Any]:
    return _ended(errors.INTERRUPTED, "it was cancelled") | {"state": "cancelled"}
