"""The worker's side of a task: runs a function, and streams what it says to the driver."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from tuner.core.channel import Channel
from tuner.execution.executor import Update, Work
from tuner.execution.in_process import TaskThread

HEARTBEAT_S = 5.0
_BATCH_S = 0.25
_NUMBERED_RESOURCES = ("GPU", "NPU")  # others are only counted


@dataclass(frozen=True, repr=False)
class Driver:
    """Where the user ran the tuner."""

    cwd: str
    environ: dict[str, str]
    # On a shared cluster, `environ` only adds to the node's own.
    shared_cluster: bool


def stream_task(work: Work, arguments: tuple[Any, ...], driver: Driver) -> Iterator[Update]:
    """Ray cancels a task by interrupting its main thread, so the work gets a thread of its own."""
    task = TaskThread(open_channel(driver), work, arguments)
    sent_at = 0.0
    is_done = False
    try:
        while not is_done:
            task.finished.wait(_BATCH_S)
            if task.has_news or time.monotonic() - sent_at > HEARTBEAT_S:
                update = task.update()
                sent_at = time.monotonic()
                is_done = update.done
                yield update
    finally:
        task.channel.cancelled.set()
        task.finished.wait()


def open_channel(driver: Driver) -> Channel:
    cwd = driver.cwd if os.path.isdir(driver.cwd) else None
    if not driver.shared_cluster:
        return Channel(driver.environ, cwd)
    return Channel(_node_environment() | driver.environ, cwd, _assigned_slots())


def _assigned_slots() -> dict[str, list[int]]:
    """Ray's public call maps these through the variable of a vendor that it may have guessed wrong."""
    from ray._private.worker import global_worker

    given = global_worker.core_worker.resource_ids()  # type: ignore[attr-defined]
    slots = {}
    for name, shares in given.items():
        resource = name.partition("_group_")[0]  # a placement group's share is named GPU_group_ID
        if resource in _NUMBERED_RESOURCES:
            slots[resource] = [slot for slot, _ in shares]
    return slots


def _node_environment() -> dict[str, str]:
    """Ray rewrites a worker's thread count and visible devices; its parent has the node's own."""

    def is_rewritten(name: str) -> bool:
        return name in ("OMP_NUM_THREADS", "LD_PRELOAD") or name.endswith("_VISIBLE_DEVICES")

    raylet = next((parent for parent in psutil.Process().parents() if parent.name() == "raylet"), None)
    original = raylet.environ() if raylet else {}
    kept = {name: value for name, value in os.environ.items() if not is_rewritten(name)}
    return kept | {name: value for name, value in original.items() if is_rewritten(name)}
