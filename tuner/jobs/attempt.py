"""The service's side of a job's process."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

from tuner.core import errors
from tuner.core.record import Record
from tuner.jobs.folders import JobFolder
from tuner.jobs.records import Ending, Submission
from tuner.jobs.settings import Settings

GRACE_S = 40.0  # from being told to stop until it is killed
_SERVICE_ONLY = ("TUNER_TOKEN", "TUNER_STORAGE")


def environment_of_a_job() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _SERVICE_ONLY}


class EarlierJob(Record):
    """Its studies steer the search."""

    id: str
    name: str
    storage: str | None


class Order(Record):
    """What a job's process is told. It goes over a socket, since it may hold a database's password."""

    id: str
    out: str
    submission: Submission
    settings: Settings
    storage: str | None
    ray_address: str | None
    ends_at: float | None
    has_whole_window: bool
    worked_s: float
    earlier_jobs: list[EarlierJob]


class Attempt:
    def __init__(self, order: Order, folder: JobFolder, lock: int, wake: threading.Event) -> None:
        """The process keeps a copy of `lock`, so that a restarted service waits until it is gone."""
        self.order, self.folder = order, folder
        self.ending: Ending | None = None
        self._launches_before = folder.progress().finished_launches
        self._started, self._ended = time.monotonic(), 0.0
        self._told_at: float | None = None
        self._socket, theirs = socket.socketpair()
        try:
            with theirs, folder.log.open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "tuner.jobs.runner", str(theirs.fileno()), str(lock)],
                    cwd=folder.path,
                    env=environment_of_a_job(),
                    pass_fds=[theirs.fileno(), lock],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError:
            self._socket.close()
            raise
        line = order.model_dump_json().encode() + b"\n"
        threading.Thread(target=self._follow, args=(line, wake), daemon=True).start()

    @property
    def worked_s(self) -> float:
        return round(self.order.worked_s + (self._ended or time.monotonic()) - self._started, 1)

    @property
    def was_told_to_stop(self) -> bool:
        return self._told_at is not None

    @property
    def is_overdue(self) -> bool:
        return self.order.ends_at is not None and time.time() > self.order.ends_at

    @property
    def has_progressed(self) -> bool:
        return self.folder.progress().finished_launches > self._launches_before

    def stop(self) -> None:
        """Asks at first. Called again after the grace, it kills."""
        self._told_at = self._told_at or time.monotonic()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        if time.monotonic() - self._told_at > GRACE_S:
            self._process.kill()

    def _follow(self, order: bytes, wake: threading.Event) -> None:
        said = b""
        with self._socket:
            with contextlib.suppress(OSError), self._socket.makefile("rb") as answers:
                self._socket.sendall(order)
                said = answers.readline()
            try:
                code = self._process.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
                code = self._process.wait()
        self._ended = time.monotonic()
        if said.endswith(b"\n"):
            self.ending = Ending.model_validate_json(said)
        elif code == errors.BUG:
            self.ending = Ending(why="fault", exit_status=code, message="its process crashed; see job.log")
        else:
            self.ending = Ending(why="fault", exit_status=errors.NO_VERDICT, message="its process was killed")
        wake.set()
