"""Runs one command, and ends its whole process tree when the owner's socket closes.

This is a script, run with the standard library alone. It leaves its parent and its process group,
because Ray kills both with a worker. It adopts orphans, so a process that calls setsid is still
found. Lock descriptors that it inherits stay held until the last process is gone.

It reads one JSON line, {"argv", "env", "cwd", "cleanup"}, and writes {"pid"} or {"error"}, then {"exit"}.
Any further byte asks for a quick stop, and end-of-file for a polite one.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import FrameType

POLITE_S = 6.0
QUICK_S = 0.3
_CLEANUP_TRIES, _CLEANUP_S = 30, 60.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = int(Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry))
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _frees_shared_memory(pid: int) -> bool:
    try:
        return b"resource_tracker" in Path("/proc", str(pid), "cmdline").read_bytes()
    except OSError:
        return False


def _clean_up(argv: list[str], env: dict[str, str]) -> None:
    """A container's daemon may be restarting, so a failure is tried again."""
    if not argv:
        return
    for _ in range(_CLEANUP_TRIES):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if subprocess.run(argv, env=env, capture_output=True, timeout=_CLEANUP_S).returncode == 0:
                return
        time.sleep(1)


class Watchdog:
    def __init__(self, owner: socket.socket) -> None:
        self._owner = owner
        self._leader: int | None = None
        self._told_to_stop = False

    def run(self) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        # A shared cluster lowers its workers' priority. Only root can take that back.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        # Ray blocks SIGINT in its workers, and a signal mask is inherited.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        request = json.loads(self._owner.makefile("rb").readline())
        try:
            child = subprocess.Popen(
                request["argv"],
                env=request["env"],
                cwd=request["cwd"],
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        except (OSError, ValueError) as error:
            self._tell(error=f"{type(error).__name__}: {error}")
            return
        self._leader = child.pid
        self._tell(pid=child.pid)
        self._end_tree(self._watch())
        _clean_up(request["cleanup"], request["env"])

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._told_to_stop = True

    def _tell(self, **message: object) -> None:
        with contextlib.suppress(OSError):
            self._owner.sendall(json.dumps(message).encode() + b"\n")

    def _watch(self) -> float:
        """Waits for a reason to stop, and returns how long the command then gets."""
        while not self._told_to_stop:
            self._reap()
            if select.select([self._owner], [], [], 0.05)[0]:
                with contextlib.suppress(OSError):
                    if self._owner.recv(1):
                        return QUICK_S
                break
        return POLITE_S

    def _reap(self) -> bool:
        """Collects the dead, and says whether any process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._leader:
                self._leader = None
                self._tell(exit=os.waitstatus_to_exitcode(status))

    def _wait(self, seconds: float, *, for_leader: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while self._reap() and time.monotonic() < deadline and (self._leader or not for_leader):
            time.sleep(0.01)

    def _end_tree(self, patience: float) -> None:
        tree = _descendants()
        _signal(tree, signal.SIGTERM)
        _signal(tree, signal.SIGCONT)
        self._wait(patience, for_leader=True)
        self._wait(QUICK_S)
        # Python's resource tracker empties /dev/shm once the others are gone, so it goes last.
        _signal([pid for pid in _descendants() if not _frees_shared_memory(pid)], signal.SIGKILL)
        self._wait(QUICK_S)
        while self._reap():
            _signal(_descendants(), signal.SIGKILL)
            time.sleep(0.02)


if __name__ == "__main__":
    if os.fork() == 0:
        os.setsid()
        Watchdog(socket.socket(fileno=int(sys.argv[1]))).run()
    os._exit(0)
