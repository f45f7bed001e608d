"""Runs a step of the preparation on several nodes at once."""

from collections.abc import Callable, Sequence
from typing import Any

from tuner.core.errors import TunerError
from tuner.execution.executor import Executor
from tuner.execution.nodes import Node
from tuner.study.progress import Clock, Progress, StoppedEarly


class EachNode:
    def __init__(self, executor: Executor, progress: Progress, clock: Clock) -> None:
        self._executor, self.progress, self._clock = executor, progress, clock

    def run(
        self,
        nodes: Sequence[Node],
        work: Callable[..., Any],
        *arguments: Any,
        need_one: bool = True,
    ) -> dict[Node, Any]:
        """Runs `work` on all nodes at once. One where it fails is left out, unless it fails on all."""
        tasks = [self._executor.start(node, work, *arguments) for node in nodes]
        values: dict[Node, Any] = {}
        errors: dict[Node, TunerError] = {}
        try:
            while tasks:
                if stop := self._clock.stop():
                    raise StoppedEarly(stop)
                for task, update in list(self._executor.poll(tasks, 0.2)):
                    for phase in update.phases:
                        self.progress.preparing(phase)
                    if update.error:
                        errors[task.node] = update.error
                    elif update.done:
                        values[task.node] = update.value
                    tasks = [other for other in tasks if other is not task or not update.done]
        finally:
            self._executor.cancel(tasks)
        if need_one and not values:
            raise errors[nodes[0]]
        for node, error in errors.items():
            self.progress.warning(f"the node at {node.address} is left out: {error}")
        return {node: values[node] for node in nodes if node in values}

    def agreeing(self, first: Node, facts: dict[Node, Any], what: str) -> list[Node]:
        for node in facts:
            if facts[node] != facts[first]:
                names = node.survey.hostname, first.survey.hostname
                self.progress.warning(f"{names[0]} is left out: its {what} differs from {names[1]}'s.")
        return [node for node in facts if facts[node] == facts[first]]
