"""An experiment with all that the loop needs to run it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.core.launch import Launch, Outcome, Stop, fault
from tuner.execution.assignment import Assignment
from tuner.storage.workspace import Workspace
from tuner.study.experiment import Experiment, RemainingBudget
from tuner.study.journal import NODES_LOST, Journal
from tuner.study.plan import Plan
from tuner.study.progress import Clock, Progress

# Of the time that is left, what a level may spend on more requests. A trial has many levels, and only ranks.
_SHARE_FOR_A_LEVEL, _SHARE_FOR_A_BRIEF_LEVEL = 0.1, 0.02


@dataclass(eq=False, repr=False)
class ScheduledExperiment:
    """A command subclasses it, to write its files and show its progress."""

    experiment: Experiment[object]
    plan: Plan
    workspace: Workspace
    clock: Clock
    progress: Progress
    waiting: Launch | None = None  # asked for, but its devices are not yet free
    device_seconds: float = 0.0

    @property
    def journal(self) -> Journal:
        return self.experiment.journal

    @property
    def place_in_line(self) -> float:
        """Whichever has had the least device time goes first, so that all get their share of a night."""
        return self.device_seconds

    def plan_for(self, launch: Launch) -> Plan:
        return self.plan

    def new_log(self, launch: Launch) -> Path:
        return self.workspace.new_log(self.plan.definition.log_folder, launch.number)

    def on_launch(self, launch: Launch) -> None:
        """It has started, entered a new phase, or ended."""

    def on_change(self) -> None:
        """The verdict may be another now."""

    def ask(self, reserved_s: float) -> Launch | None:
        if self.waiting is None:
            left = math.inf if self.clock.seconds_left is None else self.clock.seconds_left
            self.waiting = self.experiment.ask(
                RemainingBudget(left, reserved_s, list(self.plan.capacities.values()))
            )
            if self.journal.stop:
                self.on_change()
        if self.waiting and not self.plan_for(self.waiting).has_room_for(self.waiting.config):
            needed = self.plan.definition.devices_for(self.waiting.config)
            self._drop_waiting(f"it needs {needed} devices, and the nodes that are left have too few")
        return self.waiting

    def assignment(self, launch: Launch) -> Assignment:
        assignment = self.experiment.assignment(launch)
        if self.clock.seconds_left is None:
            return assignment
        share = _SHARE_FOR_A_BRIEF_LEVEL if assignment.is_brief else _SHARE_FOR_A_LEVEL
        patience_s = min(assignment.patience_s, share * self.clock.seconds_left)
        return replace(assignment, patience_s=patience_s)

    def tell(self, launch: Launch, outcome: Outcome) -> None:
        self.on_launch(self.experiment.tell(launch, outcome))
        if self.journal.stop:
            self._drop_waiting("the study stopped before its devices were free")
        self.on_change()

    def end(self, stop: Stop) -> None:
        self.journal.end(stop)
        self._drop_waiting("the study stopped before its devices were free")
        self.on_change()

    def keep_nodes(self, alive: Collection[str]) -> None:
        lost, study = [node for node in self.plan.sites if node.id not in alive], self.plan.definition
        for node in lost:
            del self.plan.sites[node]
            self.journal.faults.clear()  # they were the node's
            self.progress.warning(f"{node.survey.hostname} has left the cluster.")
        if lost and not self.plan.has_room_for(study.baseline):
            self.end(NODES_LOST)

    def _drop_waiting(self, why: str) -> None:
        if self.waiting:
            self.experiment.tell(self.waiting, fault("unknown", why))
            self.waiting = None
