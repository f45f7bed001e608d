"""Runs a short command to its end, such as a download or an engine's --help."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import psutil

from tuner.core.channel import Channel
from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import OnLine

_KEPT_LINES = 40
_BUSY_SHARE_OF_A_CORE = 0.05


def run_to_end(
    argv: Sequence[str],
    env: Mapping[str, str],
    channel: Channel,
    *,
    on_line: OnLine = lambda line: None,
    locks: Sequence[int] = (),
    timeout_s: float | None = None,
) -> tuple[bool, list[str]]:
    """As `wait_for_end`, for a program that runs on the node itself."""

    def start(keep: OnLine) -> GuardedProcess:
        return GuardedProcess(argv, env, keep, cwd=channel.cwd, locks=locks)

    return wait_for_end(start, channel, on_line=on_line, timeout_s=timeout_s)


def wait_for_end(
    start: Callable[[OnLine], GuardedProcess],
    channel: Channel,
    *,
    on_line: OnLine,
    timeout_s: float | None,
    idle_s: float = math.inf,
) -> tuple[bool, list[str]]:
    """Whether it succeeded, and its last lines. It stops if the task is cancelled."""
    tail: deque[str] = deque(maxlen=_KEPT_LINES)

    def keep(line: str) -> None:
        tail.append(line)
        on_line(line)

    process = start(keep)
    try:
        idleness = _Idleness(process, idle_s)
        channel.wait_for(lambda: process.ended.is_set() or idleness.is_over_limit(), timeout_s)
        succeeded = process.exit_code == 0
    finally:
        process.stop(quickly=True)
    if process.start_error:
        return succeeded, [process.start_error]
    return succeeded, list(tail)


class _Idleness:
    def __init__(self, process: GuardedProcess, limit_s: float) -> None:
        self._process = process
        self._limit_s = limit_s
        self._checked_at = time.monotonic()
        self._cpu_s = 0.0

    def is_over_limit(self) -> bool:
        """Whether it has neither computed nor waited for a disk for that long."""
        if time.monotonic() - self._checked_at < self._limit_s:
            return False
        self._checked_at = time.monotonic()
        tree = self._process.tree()
        if not tree:  # a container that is still being made
            return False
        before = self._cpu_s
        try:
            self._cpu_s = sum(sum(member.cpu_times()[:4]) for member in tree)
            is_asleep = all(member.status() == psutil.STATUS_SLEEPING for member in tree)
        except psutil.Error:
            return False
        return is_asleep and abs(self._cpu_s - before) < _BUSY_SHARE_OF_A_CORE * self._limit_s
