"""Runs tasks in threads of this process. A Ray worker runs its task in the same way."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.core.channel import Channel
from tuner.core.errors import Cancelled, MachineFault, TunerError
from tuner.execution.executor import Part, Resident, Task, Update, Work
from tuner.execution.nodes import Node

CHECK_EVERY_S = 0.2


class TaskThread:
    def __init__(
        self, channel: Channel, work: Work, arguments: Sequence[Any], ended: threading.Event | None = None
    ) -> None:
        """`ended` is set along with `finished`, for whoever waits on several tasks."""
        self.channel = channel
        self.finished = threading.Event()
        self._ended = ended or self.finished
        self._last = Update(done=True)
        threading.Thread(target=self._run, args=(work, arguments), daemon=True).start()

    @property
    def has_news(self) -> bool:
        return self.finished.is_set() or not self.channel.messages.empty()

    def update(self) -> Update:
        update = replace(self._last, at=time.monotonic()) if self.finished.is_set() else Update()
        lists: dict[str, list[Any]] = {"phase": update.phases, "log": update.log, "stage": update.stages}
        for _ in range(self.channel.messages.qsize()):
            kind, content = self.channel.messages.get()
            lists[kind].append(content)
        return update

    def _run(self, work: Work, arguments: Sequence[Any]) -> None:
        try:
            self._last.value = work(self.channel, *arguments)
        except Cancelled:
            self._last.error = MachineFault("the task was cancelled")
        except TunerError as error:
            self._last.error = error
        except OSError as error:
            self._last.error = MachineFault(str(error))
        except Exception:  # noqa: BLE001 - it is raised again on the driver
            self._last.error = TunerError(f"a bug in a worker:\n{traceback.format_exc()}")
        finally:
            self.finished.set()
            self._ended.set()


class LocalResident:
    def __init__(self, channel: Channel, resident: Resident) -> None:
        self._channel, self._resident = channel, resident

    def ask(self, question: Any, check: Callable[[], None] = lambda: None) -> Any:
        task = TaskThread(self._channel, self._resident.answer, [question])
        try:
            while not task.finished.wait(CHECK_EVERY_S):
                check()
        except BaseException:
            self._channel.cancelled.set()
            task.finished.wait()
            raise
        ending = task.update()
        if ending.error:
            raise ending.error
        return ending.value


class InProcessExecutor:
    """For tests and simulation. The load client shares the interpreter with the search, so it may lag."""

    is_shared = False

    def __init__(self) -> None:
        self._environ = dict(os.environ)
        self._one_ended = threading.Event()
        self._residents: list[Resident] = []

    def nodes(self) -> list[Node]:
        return [Node("", "", None)]

    def start(self, node: Node, work: Work, *arguments: Any, reserved: Mapping[str, float] = {}) -> Task:
        channel = Channel(self._environ, os.getcwd())
        return Task(node, TaskThread(channel, work, arguments, self._one_ended))

    def start_together(self, work: Work, parts: Sequence[Part]) -> list[Task]:
        return [self.start(part.node, work, part.argument) for part in parts]

    def poll(self, tasks: Sequence[Task], timeout_s: float) -> list[tuple[Task, Update]]:
        self._one_ended.wait(timeout_s)
        self._one_ended.clear()
        return [(task, task.handle.update()) for task in tasks if task.handle.has_news]

    def cancel(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task.handle.channel.cancelled.set()
        for task in tasks:
            task.handle.finished.wait()

    def settle(self, node: Node, resident: Resident) -> LocalResident:
        self._residents.append(resident)
        return LocalResident(Channel(self._environ, os.getcwd()), resident)

    def close(self) -> None:
        for resident in self._residents:
            resident.close()
