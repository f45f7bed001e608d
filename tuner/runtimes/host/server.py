"""An engine whose processes the host can see, and what /proc says of them."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

import psutil

from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import Activity, Exit

_TITLE_STEM = 10  # characters that a process and a helper that it forks have in common


class HostServer:
    node = None

    def __init__(self, url: str, start: Callable[[], GuardedProcess], vital_processes: str) -> None:
        self.url = url
        self._vital_titles = re.compile(vital_processes)
        self._tree: list[psutil.Process] = []
        self._vital: dict[psutil.Process, str] = {}
        self._is_ready = False
        self._earlier_oom_kills = _oom_kills()
        self._process = start()

    def exit(self) -> Exit | None:
        return Exit(self._process.exit_code) if self._process.ended.is_set() else None

    def dead_process(self) -> str | None:
        return next((title for process, title in self._vital.items() if not _is_alive(process)), None)

    def activity(self) -> Activity:
        if not self._is_ready:  # it reads all of /proc, which would disturb a measurement
            self._find_processes()
        cpu_s = 0.0
        bytes_read = 0
        is_waiting_for_disk = False
        for member in self._tree:
            with contextlib.suppress(psutil.Error, AttributeError), member.oneshot():
                cpu_s += sum(member.cpu_times()[:4])
                is_waiting_for_disk |= member.status() == psutil.STATUS_DISK_SLEEP
                bytes_read += member.io_counters().read_chars
        return Activity(cpu_s, bytes_read, is_waiting_for_disk)

    def on_ready(self) -> None:
        self._find_processes()
        self._is_ready = True

    def stop(self, *, quickly: bool = False) -> Exit:
        process = self._process
        process.stop(quickly=quickly)
        return Exit(
            code=process.exit_code,
            start_error=process.start_error,
            lost=process.lost,
            hit_memory_limit=process.hit_memory_limit,
            host_ran_out_of_memory=_oom_kills() > self._earlier_oom_kills,
        )

    def _find_processes(self) -> None:
        self._tree = self._process.tree()
        for member in self._tree:
            with contextlib.suppress(psutil.Error):
                title = member.name()
                if self._vital_titles.match(title) and not _is_helper(member):
                    self._vital[member] = title


def _is_helper(process: psutil.Process) -> bool:
    """One that a worker has forked bears its title, and may exit at any time."""
    parent = process.parent()
    return parent is None or parent.name()[:_TITLE_STEM] == process.name()[:_TITLE_STEM]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
