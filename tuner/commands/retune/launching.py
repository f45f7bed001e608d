"""Runs a check's launches one after another, all on the same devices."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tuner.analysis import phrases
from tuner.analysis.retuning import SideName
from tuner.commands.preparation.planning import Plan
from tuner.core.records import Config, Outcome, fault
from tuner.execution.executor import Executor
from tuner.execution.launch import run_launch
from tuner.execution.nodes import Node
from tuner.load.assignment import Assignment
from tuner.load.prompts import PromptPlan
from tuner.storage.workspace import Workspace
from tuner.study.check import Check
from tuner.study.progress import Clock, Progress
from tuner.study.requests import append_to_log, launch_request, outcome_of

SIDES: dict[SideName, str] = {
    "verbatim": "as committed, on the new engine",
    "new": "on the new engine",
    "old": "on the old engine",
    "new_spec": "under the new spec",
}
_POLL_S = 0.2


@dataclass(frozen=True)
class Side:
    plan: Plan
    config: Config
    assignment: Assignment
    prompts: PromptPlan
    probe_tokens: int = 0
    is_repeat: bool = True


@dataclass
class Launcher:
    executor: Executor
    node: Node
    workspace: Workspace
    clock: Clock
    progress: Progress

    def __post_init__(self) -> None:
        self._used: set[int] = set()

    def launch_next(self, check: Check, sides: Mapping[SideName, Side]) -> bool:
        """False once there is nothing more to launch."""
        name = check.next_side()
        if name is None or self.clock.stop():
            return False
        label, side = f"check {len(check.launches) + 1}, {SIDES[name]}", sides[name]
        log = self.workspace.new_log(
            side.plan.definition.log_folder, len(check.launches) + 1, prefix=f"check-{name}-"
        )
        log.touch()
        outcome = self._run(side, label, log)
        self._used |= set(outcome.devices)
        launch = check.record(name, outcome, str(log.relative_to(self.workspace.out)))
        has_figures = outcome.points or outcome.failure
        ending = phrases.ending(launch.state, outcome.points, outcome.failure) if has_figures else "it starts"
        self.progress.preparing(f"{label}: {ending.removeprefix('pruned, ')}")
        return True

    def _run(self, side: Side, label: str, log: Path) -> Outcome:
        request = launch_request(
            side.plan,
            self.node,
            side.config,
            side.assignment,
            prompts=side.prompts,
            probe_tokens=side.probe_tokens,
            is_repeat=side.is_repeat,
            used_before=self._used,
        )
        reserved = side.plan.sites[self.node].pool.reservation(request.device_count, choose=True)
        tasks = [self.executor.start(self.node, run_launch, request, reserved=reserved)]
        try:
            while not (stop := self.clock.stop()):
                for _, update in list(self.executor.poll(tasks, _POLL_S)):
                    if update.log:
                        append_to_log(log, update.log)
                    for phase in update.phases:
                        self.progress.preparing(f"{label}: {phase}")
                    if update.done:
                        tasks = []
                        return outcome_of(update)
            return fault("unknown", f"cut short ({stop.reason})")
        finally:
            self.executor.cancel(tasks)
