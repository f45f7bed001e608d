"""Announces each job's end, at least once. What is still owed is in the queue, and outlasts a restart."""

import logging
import threading
import time

import httpx

from tuner.core.errors import MachineFault
from tuner.jobs.client import is_loopback
from tuner.jobs.queue import Queue
from tuner.jobs.records import Job

_TICK_S, _LONGEST_WAIT_S, _GIVE_UP_S = 1.0, 600.0, 24 * 3600.0
_log = logging.getLogger("tuner.service")


def announce_endings(queue: Queue, url: str, stop: threading.Event) -> None:
    wait_s = _TICK_S
    while not stop.wait(wait_s):
        try:
            delivered = [_announce(queue, url, job) for job in queue.unannounced()]
        except MachineFault:
            continue
        wait_s = _TICK_S if all(delivered) else min(2 * wait_s, _LONGEST_WAIT_S)


def _announce(queue: Queue, url: str, job: Job) -> bool:
    text = f"tuner {job.headline}"
    body = {"event": "job.ended", "text": text, "job": job.model_dump(mode="json")}
    try:
        answer = httpx.post(url, json=body, timeout=10, trust_env=not is_loopback(url))
        trouble = None if answer.is_success else f"status {answer.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        trouble = type(error).__name__  # its text may hold the URL, which is often a secret
    gives_up = time.time() - (job.ended_at or 0) > _GIVE_UP_S
    if trouble:
        ending = "; giving up" if gives_up else ""
        _log.warning("the webhook failed for job %s (%s)%s", job.id, trouble, ending)
    if gives_up or not trouble:
        queue.mark_announced(job.id)
    return not trouble
