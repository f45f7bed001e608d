"""The driver's side of Ray: starts jobs on nodes, and follows them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.errors import MachineFault
from tuner.workers.job import HEARTBEAT_S, Surroundings, Update, stream_job
from tuner.workers.nodes import Node
from tuner.workers.ray_session import ray_session

# These say where models come from, so a shared cluster's workers get the driver's.
_FORWARDED = ("HF_ENDPOINT", "HF_TOKEN", "VLLM_USE_MODELSCOPE", "MODELSCOPE_ENDPOINT", "MODELSCOPE_API_TOKEN")
_SILENCE_S = 24 * HEARTBEAT_S
_CANCEL_S = 10.0


class WorkerOutOfMemory(MachineFault):
    """Ray killed the worker because its node ran low on memory."""


@dataclass(eq=False)
class Job:
    node: Node
    stream: Any
    heard_at: float | None = None  # None while it waits for Ray's resources


class Cluster:
    def __init__(self, surroundings: Surroundings) -> None:
        import ray

        self._ray: Any = ray
        self._surroundings = surroundings
        self.is_shared = surroundings.shared_cluster
        # Ray would otherwise launch the engine again behind the search's back.
        self._remote = ray.remote(max_retries=0)(stream_job)

    def nodes(self) -> list[Node]:
        """The live nodes, this machine's first."""
        here = self._ray.get_runtime_context().get_node_id()
        found = [
            Node(n["NodeID"], n["NodeManagerAddress"], n["Resources"] if self.is_shared else None)
            for n in self._ray.nodes()
            if n["Alive"]
        ]
        return sorted(found, key=lambda node: (node.id != here, node.id))

    def start(
        self, node: Node, work: Callable[..., Any], *arguments: Any, reserved: Mapping[str, float] = {}
    ) -> Job:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        others = dict(reserved)
        options: dict[str, Any] = {
            "num_cpus": others.pop("CPU", 0),
            "num_gpus": others.pop("GPU", 0),
            "resources": others,
        }
        placed = self._remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False), **options
        )
        return Job(node, placed.remote(work, arguments, self._surroundings))

    def poll(self, jobs: Sequence[Job], timeout_s: float) -> Iterator[tuple[Job, Update]]:
        """What the jobs have said. A job whose worker is lost ends with an error."""
        asked_at = time.monotonic()
        self._ray.wait([job.stream for job in jobs], timeout=timeout_s)
        if time.monotonic() - asked_at > HEARTBEAT_S:
            return  # this process was suspended, so the silence is not the workers'
        for job in jobs:
            if self._ray.wait([job.stream], timeout=0)[0]:
                job.heard_at = time.monotonic()
                yield job, self._read(job)
            elif job.heard_at is not None and time.monotonic() - job.heard_at > _SILENCE_S:
                self._ray.cancel(job.stream, force=True)
                yield job, Update(done=True, error=MachineFault("the Ray worker stopped answering"))

    def _read(self, job: Job) -> Update:
        errors = self._ray.exceptions
        try:
            update: Update = self._ray.get(next(job.stream))
        except errors.OutOfMemoryError:
            cause = "Ray killed the worker because its node ran low on memory"
            return Update(done=True, error=WorkerOutOfMemory(cause))
        except (errors.RayError, StopIteration) as error:
            lines = str(error).strip().splitlines() or [type(error).__name__]
            said = lines[-1] if isinstance(error, errors.RaySystemError | errors.RayTaskError) else lines[0]
            return Update(done=True, error=MachineFault(f"the Ray worker was lost: {said[:300]}"))
        return update

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Waits for the jobs to stop their engines; a watchdog sees to those that don't."""
        for job in jobs:
            self._ray.cancel(job.stream)
        ends = [job.stream.completed() for job in jobs]
        unfinished = self._ray.wait(ends, num_returns=len(ends), timeout=_CANCEL_S)[1] if ends else []
        for job, end in zip(jobs, ends, strict=True):
            if end in unfinished:
                self._ray.cancel(job.stream, force=True)


@contextlib.contextmanager
def open_cluster(address: str | None) -> Iterator[Cluster]:
    environ = {name: value for name, value in os.environ.items() if not address or name in _FORWARDED}
    surroundings = Surroundings(os.getcwd(), environ, shared_cluster=bool(address))
    with ray_session(address):
        yield Cluster(surroundings)
