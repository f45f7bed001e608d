"""Runs a step of the preparation on several nodes at once."""

from collections.abc import Sequence
from typing import Any

from tuner.core.failure import MAX_ATTEMPTS
from tuner.execution.executor import Executor, Update, Work, WorkerLost
from tuner.execution.nodes import Node
from tuner.study.progress import Clock, Progress, StoppedEarly

_POLL_S = 0.2


class EachNode:
    def __init__(self, executor: Executor, progress: Progress, clock: Clock) -> None:
        self._executor = executor
        self._clock = clock
        self.progress = progress

    def run(
        self, nodes: Sequence[Node], work: Work, *arguments: Any, need_one: bool = True
    ) -> dict[Node, Any]:
        """Runs `work` on all nodes at once. One where it fails is left out, unless it fails on all."""
        ended = self._last_updates(nodes, work, arguments)
        errors = {node: error for node in nodes if (error := ended[node].error)}
        if need_one and len(errors) == len(nodes):
            raise errors[nodes[0]]
        for node, error in errors.items():
            self.progress.warning(f"the node at {node.address} is left out: {error}")
        return {node: ended[node].value for node in nodes if node not in errors}

    def check(self) -> None:
        if stop := self._clock.stop():
            raise StoppedEarly(stop)

    def agreeing(self, first: Node, facts: dict[Node, Any], what: str) -> list[Node]:
        for node in facts:
            if facts[node] != facts[first]:
                self.progress.warning(
                    f"{node.survey.hostname} is left out: its {what} differs from {first.survey.hostname}'s."
                )
        return [node for node in facts if facts[node] == facts[first]]

    def _last_updates(
        self, nodes: Sequence[Node], work: Work, arguments: Sequence[Any]
    ) -> dict[Node, Update]:
        attempts = {self._executor.start(node, work, *arguments): 1 for node in nodes}  # by running task
        ended: dict[Node, Update] = {}
        try:
            while attempts:
                self.check()
                for task, update in self._executor.poll(list(attempts), _POLL_S):
                    for phase in update.phases:
                        self.progress.preparing(phase)
                    if not update.done:
                        continue
                    ended[task.node] = update
                    attempt = attempts.pop(task)
                    if isinstance(update.error, WorkerLost) and attempt < MAX_ATTEMPTS:
                        self.progress.warning(f"{update.error}. Trying again.")
                        attempts[self._executor.start(task.node, work, *arguments)] = attempt + 1
        finally:
            self._executor.cancel(list(attempts))
        return ended
