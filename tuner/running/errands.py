"""Runs a step of the preparation on several nodes at once."""

from collections.abc import Callable, Sequence
from typing import Any

from tuner.errors import TunerError
from tuner.running.progress import Clock, Progress, StoppedEarly
from tuner.workers.cluster import Cluster
from tuner.workers.nodes import Node


class Errands:
    def __init__(self, cluster: Cluster, progress: Progress, clock: Clock) -> None:
        self._cluster, self.progress, self._clock = cluster, progress, clock

    def on_each(
        self,
        nodes: Sequence[Node],
        work: Callable[..., Any],
        *arguments: Any,
        need_one: bool = True,
    ) -> dict[Node, Any]:
        """Runs `work` on all nodes at once. One where it fails is left out, unless it fails on all."""
        jobs = [self._cluster.start(node, work, *arguments) for node in nodes]
        values: dict[Node, Any] = {}
        errors: dict[Node, TunerError] = {}
        try:
            while jobs:
                if stop := self._clock.stop():
                    raise StoppedEarly(stop)
                for job, update in list(self._cluster.poll(jobs, 0.2)):
                    for phase in update.phases:
                        self.progress.preparing(phase)
                    if update.error:
                        errors[job.node] = update.error
                    elif update.done:
                        values[job.node] = update.value
                    jobs = [other for other in jobs if other is not job or not update.done]
        finally:
            self._cluster.cancel(jobs)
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
