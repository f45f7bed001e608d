"""The worker's side of a job: runs a function, and streams what it says to the driver."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import psutil

from tuner.channel import Channel
from tuner.errors import Cancelled, MachineFault, TunerError

HEARTBEAT_S = 5.0
_BATCH_S = 0.25
_NUMBERED_RESOURCES = ("GPU", "NPU")  # others are only counted


@dataclass(frozen=True, repr=False)
class Surroundings:
    """Where the user ran the tuner."""

    cwd: str
    environ: dict[str, str]
    # On a shared cluster, `environ` only adds to the node's own.
    shared_cluster: bool


@dataclass
class Update:
    phases: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    done: bool = False
    value: Any = None
    error: TunerError | None = None


def stream_job(
    work: Callable[..., Any], arguments: tuple[Any, ...], surroundings: Surroundings
) -> Iterator[Update]:
    """Ray cancels a task by interrupting its main thread, so the work gets a thread of its own."""
    channel, last = _open_channel(surroundings), Update(done=True)
    finished = threading.Event()

    def run() -> None:
        try:
            last.value = work(channel, *arguments)
        except Cancelled:
            last.error = MachineFault("the job was cancelled")
        except TunerError as error:
            last.error = error
        except OSError as error:
            last.error = MachineFault(str(error))
        except Exception:  # noqa: BLE001 - it is raised again on the driver
            last.error = TunerError(f"a bug in a worker:\n{traceback.format_exc()}")
        finally:
            finished.set()

    threading.Thread(target=run, daemon=True).start()
    try:
        sent_at = 0.0
        while not finished.wait(_BATCH_S):
            if not channel.messages.empty() or time.monotonic() - sent_at > HEARTBEAT_S:
                sent_at = time.monotonic()
                yield _drain(channel, Update())
        yield _drain(channel, last)
    finally:
        channel.cancelled.set()
        finished.wait()


def _drain(channel: Channel, update: Update) -> Update:
    for _ in range(channel.messages.qsize()):
        kind, text = channel.messages.get()
        (update.phases if kind == "phase" else update.log).append(text)
    return update


def _open_channel(surroundings: Surroundings) -> Channel:
    cwd = surroundings.cwd if os.path.isdir(surroundings.cwd) else None
    if not surroundings.shared_cluster:
        return Channel(surroundings.environ, cwd)
    return Channel(_node_environment() | surroundings.environ, cwd, _assigned_slots())


def _assigned_slots() -> dict[str, list[int]]:
    """Ray's public call maps these through the variable of a vendor that it may have guessed wrong."""
    from ray._private.worker import global_worker

    given = global_worker.core_worker.resource_ids()  # type: ignore[attr-defined]
    return {name: [slot for slot, _ in given[name]] for name in _NUMBERED_RESOURCES if name in given}


def _node_environment() -> dict[str, str]:
    """Ray rewrites a worker's thread count and visible devices; its parent has the node's own."""

    def is_rewritten(name: str) -> bool:
        return name in ("OMP_NUM_THREADS", "LD_PRELOAD") or name.endswith("_VISIBLE_DEVICES")

    raylet = next((parent for parent in psutil.Process().parents() if parent.name() == "raylet"), None)
    original = raylet.environ() if raylet else {}
    kept = {name: value for name, value in os.environ.items() if not is_rewritten(name)}
    return kept | {name: value for name, value in original.items() if is_rewritten(name)}
