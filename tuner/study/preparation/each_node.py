"""Runs a step of the preparation on several nodes at once."""

from collections.abc import Sequence
from typing import Any

from tuner.core.failure import MAX_ATTEMPTS
from tuner.execution.executor import Executor, Update, Work, WorkerLost
from tuner.execution.nodes import Node
from tuner.study.progress import Clock, Progress, StoppedEarly


class EachNode:
    def __init__(self, executor: Executor, progress: Progress, clock: Clock) -> None:
        self._executor, self.progress, self._clock = executor, progress, clock

    def run(
        self, nodes: Sequence[Node], work: Work, *arguments: Any, need_one: bool = True
    ) -> dict[Node, Any]:
        """Runs `work` on all nodes at once. One where it fails is left out, unless it fails on all."""
        tasks = {self._executor.start(node, work, *arguments): 1 for node in nodes}  # with their attempt
        ended: dict[Node, Update] = {}
        try:
            while tasks:
                if stop := self._clock.stop():
                    raise StoppedEarly(stop)
                for task, update in self._executor.poll(list(tasks), 0.2):
                    for phase in update.phases:
                        self.progress.preparing(phase)
                    if update.done:
                        ended[task.node], attempt = update, tasks.pop(task)
                        if isinstance(update.error, WorkerLost) and attempt < MAX_ATTEMPTS:
                            self.progress.warning(f"{update.error}. Trying again.")
                            tasks[self._executor.start(task.node, work, *arguments)] = attempt + 1
        finally:
            self._executor.cancel(list(tasks))
        errors = {node: error for node in nodes if (error := ended[node].error)}
        if need_one and len(errors) == len(nodes):
            raise errors[nodes[0]]
        for node, error in errors.items():
            self.progress.warning(f"the node at {node.address} is left out: {error}")
        return {node: ended[node].value for node in nodes if node not in errors}

    def agreeing(self, first: Node, facts: dict[Node, Any], what: str) -> list[Node]:
        for node in facts:
            if facts[node] != facts[first]:
                names = node.survey.hostname, first.survey.hostname
                self.progress.warning(f"{names[0]} is left out: its {what} differs from {names[1]}'s.")
        return [node for node in facts if facts[node] == facts[first]]
