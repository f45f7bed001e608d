"""Runs a short command to its end, such as an engine's --help."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import psutil

from tuner.core.channel import Channel
from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import Process

Start = Callable[[Callable[[str], None]], Process]  # given where its lines go


def run_to_end(
    argv: Sequence[str],
    env: Mapping[str, str],
    channel: Channel,
    *,
    on_line: Callable[[str], None] = lambda line: None,
    locks: Sequence[int] = (),
    timeout_s: float | None = None,
) -> tuple[bool, list[str]]:
    """As `wait_for_end`, for a program that runs on the node itself."""

    def start(keep: Callable[[str], None]) -> Process:
        return GuardedProcess(argv, env, keep, cwd=channel.cwd, locks=locks)

    return wait_for_end(start, channel, on_line=on_line, timeout_s=timeout_s)


def wait_for_end(
    start: Start,
    channel: Channel,
    *,
    on_line: Callable[[str], None] = lambda line: None,
    timeout_s: float | None = None,
    idle_s: float = math.inf,
) -> tuple[bool, list[str]]:
    """Whether it succeeded, and its last lines. It stops if the task is cancelled."""
    tail: deque[str] = deque(maxlen=40)

    def keep(line: str) -> None:
        tail.append(line)
        on_line(line)

    process = start(keep)
    try:
        is_idle = _idleness(process, idle_s)
        channel.wait_for(lambda: process.ended.is_set() or is_idle(), timeout_s)
        succeeded = process.exit_code == 0
    finally:
        process.stop(quickly=True)
    return succeeded, [process.start_error] if process.start_error else list(tail)


def _idleness(process: Process, limit_s: float) -> Callable[[], bool]:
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
            # A container that is still being made has no processes yet.
            return bool(tree) and not computed and all(m.status() == psutil.STATUS_SLEEPING for m in tree)
        return False

    return is_idle
