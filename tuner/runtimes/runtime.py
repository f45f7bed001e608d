"""How one engine is started, watched and stopped."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import psutil

from tuner.devices.device import Device


@dataclass(frozen=True, repr=False)
class Command:
    """`argv` and `env` may hold ${NAME}s, so that a runtime can keep their values out of sight."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # beside what it inherits
    referenced: Mapping[str, str] = field(default_factory=dict)
    # It gets exactly these devices.
    devices: Sequence[Device] = ()
    cores: Sequence[int] = ()  # empty for all
    reads: Sequence[str] = ()  # paths of the node
    writes: Sequence[str] = ()  # it finds these at the same path
    serves: bool = False  # and so it needs the node's network


class Process(Protocol):
    """A started engine. It can't outlive the worker that started it."""

    ended: threading.Event
    exit_code: int | None  # below 0 for a signal
    start_error: str | None
    lost: str | None  # what happened to whatever held it, which ended it too
    hit_memory_limit: bool  # known once it is stopped

    def tree(self) -> list[psutil.Process]:
        """Its processes, as the host sees them."""

    def stop(self, *, quickly: bool = False) -> None:
        """Returns once every process is gone and all output has been handed over."""


class Runtime(Protocol):
    def start(
        self,
        command: Command,
        environ: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None,
        locks: Sequence[int] = (),
    ) -> Process:
        """`environ` is the user's. The descriptors in `locks` stay open until it is gone."""

    def path_inside(self, path: str) -> str:
        """Where the engine finds a file of the node that its command `reads`."""
