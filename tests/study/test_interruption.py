"""Nothing lost and nothing left, however a run ends."""

import json
import os
import signal
import sys

import psutil
import pytest

from tests.support.lab import is_alive, wait_until

# The budget's clock jumps a day ahead once a trial is held, however long it took to get there.
WITH_A_CLOCK_THAT_JUMPS = """
import os, time, types
from tuner.study import progress
from tuner.__main__ import main

def monotonic():
    return time.monotonic() + (86400 if os.path.exists("held.jsonl") else 0)

progress.time = types.SimpleNamespace(**{**vars(time), "monotonic": monotonic})
main()
"""


def held_in_second_trial(lab, *arguments, children="some", **options):
    """Starts a run whose baseline finishes, and whose next trial waits under load."""
    (lab.folder / "hold").touch()
    spec = lab.spec(flags={"children": children}, search={"behave": ["hold"]})
    run = lab.fork("run", spec, *arguments, **options)
    wait_until(lambda: lab.notes("held"))
    return spec, run, [lab.notes()[1]["pid"], *lab.notes()[1]["children"]]


def resumes(lab, spec):
    baseline = lab.result()["trials"][0]
    (lab.folder / "hold").unlink()
    lab.tuner("run", spec)
    assert lab.states() == ["complete", "fail", "complete"]
    assert lab.result()["trials"][0] == baseline
    assert len(lab.notes()) == 3
    assert [trial.state.name for trial in lab.optuna_studies()[0].trials] == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.killpg, signal.SIGTERM, 130), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "sigterm", "kill-9"],
)
def test_a_signal_to_the_driver_leaves_no_process_and_the_study_resumes(lab, send, number, status):
    spec, run, engine = held_in_second_trial(lab.on_ray(), children="stubborn" if status == -9 else "some")
    started = [process.pid for process in psutil.Process(run.pid).children(recursive=True)]
    send(run.pid, number)
    wait_until(lambda: not any(map(is_alive, engine)))
    assert run.wait() == status
    wait_until(lambda: not any(map(is_alive, started)) and not lab.processes())
    lab.env["TUNER_EXECUTOR"] = "in-process"
    resumes(lab, spec)


@pytest.mark.slow
def test_a_killed_worker_costs_one_launch(lab):
    lab.on_ray()
    _, run, engine = held_in_second_trial(lab, children="stubborn")
    [worker] = lab.processes("stream_task")
    worker.kill()
    wait_until(lambda: len(lab.notes()) == 3)
    # The retry had to wait for the watchdog's lock.
    assert not any(map(is_alive, engine))
    (lab.folder / "hold").unlink()
    assert run.wait() == 0
    assert lab.states() == ["complete", "fail", "complete"]
    wait_until(lambda: not lab.processes())


def test_a_running_study_can_be_read_but_not_run_twice(lab):
    spec, run, _ = held_in_second_trial(lab)
    assert "already running" in lab.tuner("run", spec, expect=2).stderr
    assert "running: measuring" in lab.tuner("status", spec).stdout
    (lab.reports() / "best.yaml").unlink()
    assert "best.yaml" in lab.tuner("export").stdout
    run.terminate()
    assert run.wait() == 130
    [status] = json.loads(lab.tuner("status", "--json").stdout)
    assert not status["running"]
    assert status["stop"]["reason"] == "interrupted"


def test_at_the_time_budget_it_stops_and_exports_what_it_has(lab):
    command = [sys.executable, "-c", WITH_A_CLOCK_THAT_JUMPS]
    _, run, engine = held_in_second_trial(lab, "--time", "20h", command=command)
    assert run.wait() == 5
    assert lab.result()["verdict"] == "unfinished"
    assert not any(map(is_alive, engine))
    assert lab.result()["stop"]["reason"] == "time"
    assert lab.states() == ["complete", "fail"]
    assert (lab.reports() / "best.yaml").exists()
