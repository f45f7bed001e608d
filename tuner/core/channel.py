"""What a task on a worker knows of the run that started it."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from tuner.core.errors import Cancelled

Held = TypeVar("Held")
# Of one rank's engine. `running` is said again and again, and the last two before the engine is stopped.
Stage = Literal["running", "serving", "measured", "failed"]


@dataclass
class Channel:
    """Carries phases and log lines to the driver, and cancellation from it."""

    environ: dict[str, str]  # the user's own, as it was before Ray changed it
    cwd: str | None = None
    # For each resource that a shared cluster gives out by number, the task's own.
    assigned_slots: dict[str, list[int]] = field(default_factory=dict)
    messages: "queue.SimpleQueue[tuple[str, Any]]" = field(default_factory=queue.SimpleQueue)
    cancelled: threading.Event = field(default_factory=threading.Event)

    def phase(self, text: str) -> None:
        self.messages.put(("phase", text))

    def log(self, line: str) -> None:
        self.messages.put(("log", line))

    def reach(self, stage: Stage) -> None:
        self.messages.put(("stage", (stage, time.monotonic())))

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def wait_for(
        self, condition: Callable[[], bool], timeout_s: float | None = None, *, every_s: float = 0.02
    ) -> bool:
        """Whether `condition` came true in time."""
        started = time.monotonic()
        while not condition():
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                return False
            self.cancelled.wait(every_s)
            self.check()
        return True

    def acquire(self, attempt: Callable[[], Held | None], waiting_phase: Callable[[], str]) -> Held:
        """Repeats `attempt` until it gives something."""
        if (held := attempt()) is None:
            self.phase(waiting_phase())
        while held is None:
            self.cancelled.wait(0.05)
            self.check()
            held = attempt()
        return held
