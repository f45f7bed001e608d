"""Where tasks run: a launch, or a step of the preparation."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tuner.core.channel import Channel, Stage
from tuner.core.errors import MachineFault, TunerError
from tuner.execution.nodes import Node

# It is called with a `Channel` and then its arguments, on the node.
Work = Callable[..., Any]


class WorkerLost(MachineFault):
    """The worker died or stopped answering, so the task may succeed if it is run again."""


class WorkerOutOfMemory(WorkerLost):
    """The worker was killed because its node ran low on memory."""


@dataclass(eq=False)
class Task:
    node: Node
    handle: Any  # the executor's own
    heard_at: float | None = None  # None while it waits for resources


class Part(NamedTuple):
    """One node's share of work that spans several."""

    node: Node
    argument: Any
    reserved: Mapping[str, float]


@dataclass
class Update:
    """What a task has said since the last one."""

    phases: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    stages: list[tuple[Stage, float]] = field(default_factory=list)
    at: float = field(default_factory=time.monotonic)  # like those times, by the clock of whoever made it
    done: bool = False
    value: Any = None
    error: TunerError | None = None


class Resident(Protocol):
    """What stays on a node between calls, such as an engine that is slow to import."""

    def answer(self, channel: Channel, question: Any) -> Any: ...

    def close(self) -> None: ...


class ResidentHandle(Protocol):
    def ask(self, question: Any, check: Callable[[], None]) -> Any:
        """Waits for the answer, or raises `WorkerLost`. Meanwhile it calls `check`, which may raise."""


class Executor(Protocol):
    is_shared: bool  # whether others use its nodes too, which may then leave at any time

    def nodes(self) -> list[Node]:
        """The live nodes, this machine's first."""

    def start(self, node: Node, work: Work, *arguments: Any, reserved: Mapping[str, float] = {}) -> Task:
        """`reserved` are the resources that it takes of a shared cluster."""

    def start_together(self, work: Work, parts: Sequence[Part]) -> list[Task]:
        """None starts until all have their resources, which are held until the tasks are cancelled."""

    def poll(self, tasks: Sequence[Task], timeout_s: float) -> list[tuple[Task, Update]]:
        """Waits for news of the tasks. One whose worker is lost ends with `WorkerLost`."""

    def cancel(self, tasks: Sequence[Task]) -> None:
        """Returns once their engines have stopped."""

    def settle(self, node: Node, resident: Resident) -> ResidentHandle:
        """It stays on that node until the executor is closed, and reserves nothing."""

    def close(self) -> None: ...
