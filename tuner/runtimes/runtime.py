"""How one engine is started, watched and stopped."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import psutil


class Process(Protocol):
    """A started engine. It can't outlive the worker that started it."""

    ended: threading.Event
    exit_code: int | None  # below 0 for a signal
    start_error: str | None
    watchdog_lost: bool  # what guarded it was killed, and so it was too

    def tree(self) -> list[psutil.Process]:
        """Its processes, as the host sees them."""

    def stop(self, *, quickly: bool = False) -> None:
        """Returns once every process is gone and all output has been handed over."""


class Runtime(Protocol):
    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None,
        locks: Sequence[int],
    ) -> Process:
        """The descriptors in `locks` stay open until it is gone."""

    def path_inside(self, path: str) -> str:
        """Where the engine finds a file of the node."""
