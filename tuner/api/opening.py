"""The one way to open a run. Every command that launches an engine checks its inputs here, and then runs."""

import importlib.util
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from optuna.samplers import BaseSampler

from tuner.api.references import referenced_values
from tuner.core.errors import Interrupted, OutOfTime, TunerError, disk_errors
from tuner.core.launch import Stop
from tuner.core.time_of_day import Until, moment_of
from tuner.execution.builds import check_installed
from tuner.execution.executor import Executor
from tuner.execution.executors import open_executor
from tuner.spec.schema import Spec
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.preparation.gate import questions_of
from tuner.study.preparation.plans import Inputs, Preparation
from tuner.study.preparation.requests import requests_by_model
from tuner.study.progress import Clock, Progress, StoppedEarly


@dataclass(frozen=True)
class Context:
    """Where a run works, what stops it, and who follows it."""

    storage: str | None
    ray_address: str | None
    ends_at: float | None
    interrupt: threading.Event
    progress: Progress
    spent_s: float = 0.0  # of a spec's time budget, by earlier attempts
    sampler: BaseSampler | None = None  # in place of the one that each spec names

    @classmethod
    def of(
        cls,
        storage: str | None,
        ray_address: str | None,
        until: Until,
        stop: threading.Event | None,
        progress: Progress | None,
    ) -> "Context":
        """From the arguments of a public function."""
        return cls(storage, ray_address, moment_of(until), stop or threading.Event(), progress or Progress())

    @property
    def is_local(self) -> bool:
        return not self.ray_address

    def clock(self, budget_s: float | None) -> Clock:
        return Clock.start(budget_s and budget_s - self.spent_s, self.interrupt, self.ends_at)


def checked_inputs(spec: Spec, context: Context, also_referenced: Sequence[str] = ()) -> Inputs:
    """Reads all that a spec names, so that a mistake is found before anything is started."""
    if spec.sampler == "gp" and context.sampler is None and not importlib.util.find_spec("torch"):
        raise spec.error(("sampler",), "Optuna's GP sampler needs torch beside the tuner: pip install torch")
    questions_of(spec)
    if context.is_local:
        check_installed(spec.engine)
    referenced = referenced_values(spec, also_referenced)
    return Inputs(spec, referenced, requests_by_model(spec, context.progress.preparing))


class Run(NamedTuple):
    executor: Executor
    preparation: Preparation
    stores: list[Store]  # one for each workspace


@contextmanager
def open_run(inputs: Sequence[Inputs], workspaces: Sequence[Workspace], context: Context) -> Iterator[Run]:
    """Locks the workspaces for writing, and starts or joins Ray."""
    with disk_errors(), ExitStack() as stack:
        stores = [stack.enter_context(workspace.writing()) for workspace in workspaces]
        executor = stack.enter_context(
            open_executor(context.ray_address, context.progress.preparing, context.interrupt)
        )
        try:
            yield Run(
                executor, Preparation(executor, [each.spec for each in inputs], context.progress), stores
            )
        except StoppedEarly as early:
            raise stopped_early(early.stop) from None


def stopped_early(stop: Stop) -> TunerError:
    if stop.reason == "time":
        return OutOfTime(f"nothing was launched, since {stop.message}.")
    return Interrupted("it was interrupted before anything was launched.")
