"""What the tuner itself costs, on real Ray and the stand-in server. Run it on an idle machine."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.lab import TUNER, Lab, is_alive, wait_until


def help_seconds() -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([*TUNER, "--help"], check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def study_costs(lab: Lab, trials: int) -> tuple[list[float], float]:
    """Seconds from launch to launch that were not load, and the driver's peak memory in MB."""
    space = {name: {"low": 1, "high": 1000} for name in "abcde"}
    spec = lab.spec(search=space, budget={"trials": trials, "stop_early": False})
    run = lab.start("run", spec, stderr=subprocess.DEVNULL)
    peak = 0
    while run.poll() is None:
        status = Path(f"/proc/{run.pid}/status").read_text()
        peak = next((int(line.split()[1]) for line in status.splitlines() if "VmHWM" in line), peak)
        time.sleep(0.5)
    starts = [launch["at"] for launch in lab.notes()]
    assert len(starts) == trials, lab.result()["stop"]
    loads = [trial["load_s"] for trial in lab.result()["trials"]]
    return [starts[n + 1] - starts[n] - loads[n] for n in range(trials - 1)], peak * 1024 / 1e6


def seconds_to_notice(lab: Lab, behaviour: str) -> float:
    """From the engine's death to the line that reports the pruned trial."""
    run = lab.start("run", lab.spec(flags={"behave": behaviour, "children": "some"}))
    next(line for line in run.stderr if "pruned" in line)
    noticed = time.time()
    run.wait()
    return noticed - lab.notes("deaths")[0]["at"]


def seconds_to_clear(lab: Lab, victim: str) -> float:
    """From kill -9 until an engine that ignores SIGTERM is gone, with all its children."""
    run = lab.start("run", lab.spec(flags={"behave": "stall", "children": "stubborn"}))
    wait_until(lambda: lab.notes("held"))
    engine = [lab.notes()[0]["pid"], *lab.notes()[0]["children"]]
    [worker] = lab.processes("stream_task")
    started = time.perf_counter()
    os.kill(run.pid if victim == "driver" else worker.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, engine)))
    return time.perf_counter() - started


def in_a_lab(measure, argument):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder)).on_ray()
        try:
            return measure(lab, argument)
        finally:
            lab.close()
            wait_until(lambda: not lab.processes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    overheads, driver_mb = in_a_lab(study_costs, trials)
    rows = [
        ("tuner --help, median of 9 (s)", help_seconds(), 0.5),
        (f"overhead per trial, mean of {trials} (s)", statistics.fmean(overheads), 2),
        ("overhead per trial, worst (s)", max(overheads), 2),
        ("driver's peak memory (MB)", driver_mb, 500),
        ("noticing a death while starting (s)", in_a_lab(seconds_to_notice, "oom"), 2),
        ("noticing a fatal error with no exit (s)", in_a_lab(seconds_to_notice, "give-up"), 2),
        ("noticing a death under load (s)", in_a_lab(seconds_to_notice, "crash-under-load"), 2),
        ("engine gone after kill -9 of the worker (s)", in_a_lab(seconds_to_clear, "worker"), 15),
        ("engine gone after kill -9 of the driver (s)", in_a_lab(seconds_to_clear, "driver"), 15),
    ]
    for name, value, target in rows:
        print(f"{name:<46}{value:>8.2f}   target {target:<4} {'met' if value < target else 'MISSED'}")
    return any(value >= target for _, value, target in rows)


if __name__ == "__main__":
    sys.exit(main())
