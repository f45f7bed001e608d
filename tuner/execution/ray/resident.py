"""A resident as a Ray actor. Ray ends it with its driver, and a watchdog then ends what it had started."""

from collections.abc import Callable
from typing import Any

from tuner.execution.executor import Resident, WorkerLost
from tuner.execution.in_process import CHECK_EVERY_S
from tuner.execution.nodes import Node
from tuner.execution.ray.worker import Driver, open_channel


class _Actor:
    def __init__(self, resident: Resident, driver: Driver) -> None:
        self._resident, self._channel = resident, open_channel(driver)

    def answer(self, question: Any) -> Any:
        return self._resident.answer(self._channel, question)


class RayResident:
    def __init__(self, node: Node, resident: Resident, driver: Driver) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray: Any = ray
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        self._actor = self._ray.remote(num_cpus=0, scheduling_strategy=there)(_Actor).remote(resident, driver)

    def ask(self, question: Any, check: Callable[[], None]) -> Any:
        answer = self._actor.answer.remote(question)
        while not self._ray.wait([answer], timeout=CHECK_EVERY_S)[0]:
            check()
        try:
            return self._ray.get(answer)
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(f"the Ray worker was lost: {type(error).__name__}") from error

    def close(self) -> None:
        self._ray.kill(self._actor)
