"""How an attempt's ending is told, and what then becomes of its job."""

import time
from types import SimpleNamespace

import pytest

from tests.support.ended_jobs import tuned
from tuner.core.launch import Stop
from tuner.jobs.records import Ending, Job
from tuner.jobs.retries import after_attempt
from tuner.jobs.runner import ending_of
from tuner.jobs.settings import Settings

SETTINGS = Settings(window="22:00-07:00", retries=2)
WINDOW_ENDS_AT = 1000.0


def after(why, *, job=None, has_whole_window=False, **traits):
    """The job as it is once an attempt with those traits has ended for that reason."""
    about = {"id": "0", "kind": "tune", "name": "chat", "models": ["m"], "engine": "vllm", "submitted_at": 0}
    running = Job(**about | {"state": "running"} | (job or {}))
    order = SimpleNamespace(ends_at=WINDOW_ENDS_AT, has_whole_window=has_whole_window)
    usual = {"has_progressed": False, "is_overdue": False, "was_told_to_stop": False}
    attempt = SimpleNamespace(order=order, **usual | traits)
    ending = Ending(why=why, exit_status=0 if why == "finished" else 5, message="so it went")
    return running.model_copy(update=after_attempt(running, attempt, ending, SETTINGS))


@pytest.mark.parametrize(("why", "state"), [("finished", "done"), ("interrupted", "cancelled")])
def test_a_job_is_cancelled_unless_it_had_finished(why, state):
    assert after(why, job={"cancelling": True}).state == state


@pytest.mark.parametrize("traits", [{"has_progressed": True, "has_whole_window": True}, {}])
def test_the_windows_end_pauses_a_job_that_progressed_or_had_only_part_of_it(traits):
    job = after("window", **traits)
    assert job.state == "queued"
    assert job.not_before == WINDOW_ENDS_AT


@pytest.mark.parametrize(("kind", "work"), [("retune", "its check"), ("tune", "one launch")])
def test_a_job_that_a_whole_window_is_too_short_for_fails(kind, work):
    job = after("window", job={"kind": kind}, has_whole_window=True)
    assert job.state == "failed"
    assert f"22:00-07:00, was too short for {work}" in job.message


def test_a_stop_of_the_service_uses_up_no_retry():
    job = after("interrupted", job={"setbacks": 2}, was_told_to_stop=True)
    assert job.state == "queued"
    assert job.setbacks == 2


def test_a_fault_is_retried_later_until_the_retries_are_used_up():
    before = time.time()
    retried = after("fault", job={"setbacks": 1})
    assert retried.setbacks == 2
    assert retried.not_before > before
    assert after("fault", job={"setbacks": 2}).state == "failed"
    assert after("fault", job={"setbacks": 2}, has_progressed=True).setbacks == 1


@pytest.mark.parametrize(
    ("reason", "is_cut", "why"),
    [
        ("trials", True, "finished"),
        ("time", False, "finished"),
        ("time", True, "window"),
        ("faults", True, "fault"),
        ("interrupted", True, "interrupted"),
    ],
)
def test_a_search_is_resumed_if_any_of_its_studies_was_cut_short(reason, is_cut, why):
    stopped = tuned(930).with_stop(Stop(reason=reason, message="it stopped"))
    assert ending_of([tuned(930), stopped], is_cut).why == why


def test_a_job_that_meets_no_slo_names_the_nearest_config():
    ending = ending_of([tuned(930, slo={"e2e_p95_ms": 0.001})], is_cut=False)
    assert ending.message.startswith("No config meets the SLO. The nearest is trial 1")
