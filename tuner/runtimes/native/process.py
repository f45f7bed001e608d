"""A command that can't outlive the process that started it."""

import contextlib
import io
import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from tuner.core.channel import Channel

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_LONGEST_LINE = 64 * 1024
# Past this, something is stuck in the kernel. The watchdog goes on holding its locks.
_STOP_TIMEOUT_S = 12.0


class GuardedProcess:
    """Runs `argv` under a watchdog, which also holds `locks` until the whole tree is gone."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None = None,
        locks: Sequence[int] = (),
    ) -> None:
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.start_error: str | None = None
        self.watchdog_lost = False
        self.ended = threading.Event()
        self._seen: set[psutil.Process] = set()
        self._socket, theirs = socket.socketpair()
        with theirs:
            starter = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_WATCHDOG), str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *locks],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        self._socket.sendall(json.dumps({"argv": list(argv), "env": dict(env), "cwd": cwd}).encode() + b"\n")
        starter.wait()
        self._reader = threading.Thread(target=_read_lines, args=(starter, on_line), daemon=True)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._reader.start()
        self._listener.start()

    def _listen(self) -> None:
        with contextlib.suppress(OSError), self._socket.makefile("rb") as lines:
            for message in map(json.loads, lines):
                self.pid = message.get("pid", self.pid)
                self.start_error = message.get("error")
                self.exit_code = message.get("exit")
                if "pid" not in message:
                    self.ended.set()
        if not self.ended.is_set():
            self.watchdog_lost = True
            self._kill_unguarded()
            self.ended.set()

    def _kill_unguarded(self) -> None:
        for process in {*self.tree(), *self._seen}:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if self.pid:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def tree(self) -> list[psutil.Process]:
        if self.pid is None or self.exit_code is not None:
            return []
        try:
            leader = psutil.Process(self.pid)
            found = [leader, *leader.children(recursive=True)]
        except psutil.Error:
            return []
        self._seen.update(found)  # should the watchdog die, nothing else ties an orphan to its engine
        return found

    def stop(self, *, quickly: bool = False) -> None:
        """Returns once every process is gone and all output has been handed over."""
        with contextlib.suppress(OSError):
            if quickly:
                self._socket.sendall(b"!")
            self._socket.shutdown(socket.SHUT_WR)
        self._listener.join(_STOP_TIMEOUT_S)
        self._reader.join(1.0)
        self._socket.close()


class NativeRuntime:
    start = staticmethod(GuardedProcess)

    def path_inside(self, path: str) -> str:
        return path


def _read_lines(starter: "subprocess.Popen[bytes]", on_line: Callable[[str], None]) -> None:
    assert starter.stdout is not None
    # Text mode also ends a line at a carriage return, so a progress bar counts as output.
    with io.TextIOWrapper(starter.stdout, encoding="utf-8", errors="replace") as out:
        while line := out.readline(_LONGEST_LINE):
            on_line(line.rstrip("\n"))


def run_to_end(
    argv: Sequence[str],
    env: Mapping[str, str],
    channel: Channel,
    *,
    on_line: Callable[[str], None] = lambda line: None,
    locks: Sequence[int] = (),
    timeout_s: float | None = None,
    idle_s: float = math.inf,
) -> tuple[bool, list[str]]:
    """Whether a helper command succeeded, and its last lines. It stops if the task is cancelled."""
    tail: deque[str] = deque(maxlen=40)

    def keep(line: str) -> None:
        tail.append(line)
        on_line(line)

    process = GuardedProcess(argv, env, keep, cwd=channel.cwd, locks=locks)
    try:
        is_idle = _idleness(process, idle_s)
        channel.wait_for(lambda: process.ended.is_set() or is_idle(), timeout_s)
        succeeded = process.exit_code == 0
    finally:
        process.stop(quickly=True)
    return succeeded, [process.start_error] if process.start_error else list(tail)


def _idleness(process: GuardedProcess, limit_s: float) -> Callable[[], bool]:
    """Whether it has neither computed nor waited for a disk for that long."""
    checked_at, worked_s = time.monotonic(), 0.0

    def is_idle() -> bool:
        nonlocal checked_at, worked_s
        if time.monotonic() - checked_at < limit_s:
            return False
        before, checked_at = worked_s, time.monotonic()
        with contextlib.suppress(psutil.Error):
            tree = process.tree()
            worked_s = sum(sum(member.cpu_times()[:4]) for member in tree)
            computed = abs(worked_s - before) >= 0.05 * limit_s
            return not computed and all(member.status() == psutil.STATUS_SLEEPING for member in tree)
        return False

    return is_idle
