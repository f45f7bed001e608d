"""The service's side of a job's process."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

from tuner.commands.jobs.folders import JobFolder
from tuner.commands.jobs.order import Order
from tuner.commands.jobs.records import Ending
from tuner.core import errors

GRACE_S = 40.0  # from being told to stop until it is killed
_SERVICE_ONLY = ("TUNER_TOKEN", "TUNER_STORAGE")


class Attempt:
    def __init__(self, order: Order, folder: JobFolder, lock: int, wake: threading.Event) -> None:
        """The process keeps a copy of `lock`, so that a restarted service waits until it is gone."""
        self.ends_at, self.folder = order.ends_at, folder
        self.ending: Ending | None = None
        self.trials_before = sum(study.trials for study in folder.progress().studies)
        self._worked_before, self._started, self._ended = order.worked_s, time.monotonic(), 0.0
        self._told_at: float | None = None
        self._socket, theirs = socket.socketpair()
        try:
            with theirs, folder.log.open("ab") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "tuner.commands.jobs.runner", str(theirs.fileno()), str(lock)],
                    cwd=folder.path,
                    env={name: value for name, value in os.environ.items() if name not in _SERVICE_ONLY},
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
        return round(self._worked_before + (self._ended or time.monotonic()) - self._started, 1)

    @property
    def was_told_to_stop(self) -> bool:
        return self._told_at is not None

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
            self.ending = Ending(
                why="fault", exit_status=errors.BUG, message="its process crashed; see job.log"
            )
        else:
            self.ending = Ending(why="fault", exit_status=errors.NO_VERDICT, message="its process was killed")
        wake.set()
