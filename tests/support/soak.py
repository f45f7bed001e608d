"""Runs jobs through a service while things break, and checks that nothing was lost or counted twice."""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from typing import NamedTuple

import httpx
import psutil

from tests.support.lab import is_alive, wait_until
from tests.support.service import Service

FAULTS = (
    "engine_killed",
    "engine_hung",
    "worker_killed",
    "job_killed",
    "service_killed",
    "port_taken",
    "database_away",
    "disk_full",
)
_OUTAGE_S = 7.0  # longer than the queue waits for a database
_STALL_S = 180


class Sample(NamedTuple):
    trials: int
    service: int  # its process
    megabytes: float
    files: int


@contextlib.contextmanager
def small_disk(folder):
    """Whether `folder` could be given a file system of its own, which takes root."""
    folder.mkdir()
    is_mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=600m", "soak", folder], capture_output=True
    ).returncode
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Soak:
    def __init__(self, lab, postgres, *, jobs, trials_each, faults, seed):
        """Without `postgres`, it runs on SQLite."""
        self.lab, self._postgres, self._jobs, self._trials_each = lab, postgres, jobs, trials_each
        self.service = Service(lab.on_ray(), *(["--storage", postgres.url] if postgres else []))
        self._rng, self._plan = random.Random(seed), []
        for kind in faults:
            # The last service lives through half the soak, so that a leak in it would show.
            latest = 0.45 if kind == "service_killed" else 0.85
            self._plan.append((self._rng.uniform(1, latest * jobs * trials_each), kind))
        self._plan.sort()
        self.accepted, self.injected, self.samples, self.refused = {}, Counter(), [], 0
        self._seen = {}  # each trial that was ever shown as finished
        (lab.folder / "port-was-taken").touch()
        (lab.folder / "behave").write_text("port-taken-once")

    def run(self):
        moved_at, ended, injected_at = time.monotonic(), 0, -1
        while ended < self._jobs:
            before = len(self._seen)
            if len(self.accepted) < ended + 2:
                self._submit()
            ended = self._look() or ended
            if (
                self._plan
                and self._plan[0][0] <= len(self._seen) > injected_at
                and self._inject(self._plan[0][1])
            ):
                self.injected[self._plan.pop(0)[1]] += 1
                injected_at = len(self._seen)
            moved_at = time.monotonic() if len(self._seen) > before else moved_at
            assert time.monotonic() - moved_at < _STALL_S, self.service.log
            time.sleep(0.15)
        return self._verify()

    def _submit(self):
        if (number := len(self.accepted)) == self._jobs:
            return
        spec = self.service.spec(
            "soak",
            search={"max-num-seqs": {"low": 4, "high": 9999}},
            engine={"stall_timeout": 2},
            budget={"trials": self._trials_each},
            sampler="random",
            seed=number,
        )
        with contextlib.suppress(httpx.TransportError):
            answer = self.service.post(spec, key=f"job-{number}")
            assert answer.status_code in (200, 201, 503), answer.text
            self.refused += answer.status_code == 503
            if answer.is_success:
                self.accepted[answer.json()["id"]] = spec

    def _look(self):
        """How many jobs have ended, if the service can say."""
        with contextlib.suppress(httpx.TransportError, httpx.HTTPStatusError):
            jobs = self.service.http.get("/api/jobs").raise_for_status().json()
            assert {job["id"] for job in jobs} >= self.accepted.keys()
            for job in (
                job for job in jobs if job["started_at"] and time.time() - (job["ended_at"] or 9e99) < 30
            ):
                progress = self.service.http.get(f"/api/jobs/{job['id']}/progress").raise_for_status().json()
                for launch in (launch for study in progress["studies"] for launch in study["launches"]):
                    if launch["state"] in ("complete", "pruned"):
                        assert self._seen.setdefault((job["id"], launch["number"]), launch) == launch
            process = psutil.Process(self.service.process.pid)
            self.samples.append(
                Sample(len(self._seen), process.pid, process.memory_info().rss / 1e6, process.num_fds())
            )
            return sum(job["ended_at"] is not None for job in jobs)
        return None

    def _inject(self, kind):
        """False where there is nothing to break just now."""
        if not (
            engine := next((each["pid"] for each in self.lab.notes()[-1:] if is_alive(each["pid"])), None)
        ):
            return False
        with contextlib.suppress(ProcessLookupError, psutil.Error, StopIteration):
            getattr(self, f"_{kind}")(engine)
            return True
        return False

    def _engine_killed(self, engine):
        os.kill(engine, signal.SIGKILL)

    def _engine_hung(self, engine):
        os.kill(engine, signal.SIGSTOP)

    def _worker_killed(self, _):
        next(iter(self.lab.processes("ray::stream"))).kill()

    def _job_killed(self, _):
        next(iter(psutil.Process(self.service.process.pid).children())).kill()

    def _service_killed(self, _):
        self.service.kill()
        self.service.start()

    def _port_taken(self, _):
        (self.lab.folder / "port-was-taken").unlink(missing_ok=True)

    def _database_away(self, _):
        if self._postgres:
            self._postgres.crash()
            self._sit_out()
            self._postgres.start()
            return
        with contextlib.ExitStack() as stack:
            for path in self.service.out.rglob("*.db"):
                stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=60))).execute(
                    "BEGIN EXCLUSIVE"
                )
            self._sit_out()

    def _disk_full(self, _):
        filler = self.service.out / "filler"
        with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(2**20))
        self._sit_out()
        filler.unlink()

    def _sit_out(self):
        ends_at = time.monotonic() + _OUTAGE_S
        self._submit()
        while time.monotonic() < ends_at:
            assert self.service.http.get("/healthz").is_success
            self._look()
            time.sleep(0.3)

    def _verify(self):
        """Returns how many launches ended in each way."""
        service, endings = self.service, Counter()
        assert not self._plan
        assert sorted((job["id"], job["state"]) for job in service.get("jobs").json()) == [
            (i, "done") for i in sorted(self.accepted)
        ]
        for number, (job_id, spec) in enumerate(self.accepted.items()):
            assert service.post(spec, key=f"job-{number}").json()["id"] == job_id
            trials = service.result(job_id)["trials"]
            counted = [trial for trial in trials if trial["state"] in ("complete", "pruned")]
            assert len(counted) == len({str(trial["flags"]) for trial in counted}) == self._trials_each
            shown = {number: launch["state"] for (job, number), launch in self._seen.items() if job == job_id}
            assert shown == {trial["number"]: trial["state"] for trial in counted}
            assert "model:" in service.get(f"jobs/{job_id}/files/best.yaml").text
            assert "Traceback" not in service.get(f"jobs/{job_id}/files/job.log").text
            endings += Counter(
                f"{t['state']}, {t['failure']['kind']}" if t["failure"] else t["state"] for t in trials
            )
        wait_until(lambda: not service.strays(), 30)
        service.stop()
        assert not [p for p in service.out.rglob("*") if p.is_file() and b"pg-secret-word" in p.read_bytes()]
        return endings
