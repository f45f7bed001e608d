"""A command that can't outlive the process that started it."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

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
        cleanup: Sequence[str] = (),
        takes_input: bool = False,
    ) -> None:
        """The watchdog ends by running `cleanup`, for what lies outside the tree."""
        self.pid: int | None = None
        self.exit_code: int | None = None  # below 0 for a signal
        self.start_error: str | None = None
        self.lost: str | None = None  # what happened to whatever held it, which ended it too
        self.hit_memory_limit = False  # known once it is stopped
        self.ended = threading.Event()
        self._seen: set[psutil.Process] = set()
        self._socket, theirs = socket.socketpair()
        with theirs:
            starter = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_WATCHDOG), str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *locks],
                stdin=subprocess.PIPE if takes_input else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        request = {"argv": list(argv), "env": dict(env), "cwd": cwd, "cleanup": list(cleanup)}
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        starter.wait()
        self._input = starter.stdin
        self._reader = threading.Thread(target=_read_lines, args=(starter, on_line), daemon=True)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._reader.start()
        self._listener.start()

    @property
    def has_ended(self) -> bool:
        return self.ended.is_set()

    def send(self, line: str) -> None:
        assert self._input is not None
        with contextlib.suppress(BrokenPipeError):
            self._input.write(f"{line}\n".encode())
            self._input.flush()

    def _listen(self) -> None:
        with contextlib.suppress(OSError), self._socket.makefile("rb") as lines:
            for message in map(json.loads, lines):
                self.pid = message.get("pid", self.pid)
                self.start_error = message.get("error")
                self.exit_code = message.get("exit")
                if "pid" not in message:
                    self.ended.set()
        if not self.ended.is_set():
            self.lost = "the engine's watchdog was killed"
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
        """Its processes, as the host sees them."""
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
        if self._input:
            with contextlib.suppress(BrokenPipeError):
                self._input.close()


def _read_lines(starter: "subprocess.Popen[bytes]", on_line: Callable[[str], None]) -> None:
    assert starter.stdout is not None
    # Text mode also ends a line at a carriage return, so a progress bar counts as output.
    with io.TextIOWrapper(starter.stdout, encoding="utf-8", errors="replace") as out:
        while line := out.readline(_LONGEST_LINE):
            on_line(line.rstrip("\n"))
