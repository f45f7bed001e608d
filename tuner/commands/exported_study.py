"""A study while a run drives it: its record, its nodes and its files."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner.analysis.pacing import trial_seconds
from tuner.analysis.precision import probe_tokens
from tuner.analysis.result import Result
from tuner.commands.preparation.planning import Plan
from tuner.core.files import digest
from tuner.core.records import Launch
from tuner.execution.launch import LaunchRequest
from tuner.execution.nodes import Node
from tuner.execution.workloads import prompt_plan
from tuner.exports.files import copy_notice, placed, write_exports
from tuner.load.prompt_files import PromptSample
from tuner.search.definition import Definition, StoredStudy
from tuner.search.sampler import INFORMED
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.judging import judge
from tuner.study.progress import Clock
from tuner.study.requests import launch_request
from tuner.study.stored import earlier_studies, stored_studies
from tuner.study.study import Study

_SHORTEST_STRESS_S = 30.0


class ActiveStudy:
    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        store: Store,
        clock: Clock,
        own: PromptSample | None,
        warn: Callable[[str], None],
        *,
        folder: Path | None = None,
        recalled: Sequence[StoredStudy] = (),
    ) -> None:
        """`recalled` studies steer its search, beside those that are stored under its output folder."""
        self.plan, self.workspace, self.clock = plan, workspace, clock
        self.definition = plan.definition.model_copy(update={"prompts_digest": own.digest if own else None})
        self.notice = _supersession(self.definition, store)
        stored = earlier_studies(workspace.out, store) if self.definition.sampler == INFORMED else []
        copied = self.definition.predecessor and self.definition.predecessor.fingerprint
        earlier = [*recalled, *(each for each in stored if each.definition.fingerprint != copied)]
        self.study = Study(self.definition, store, earlier)
        self._folder = folder or workspace.reports(self.definition.folder)
        self._prompts = prompt_plan(self.definition.workload, own, self.definition.checkpoint.vocabulary)
        self.waiting: Launch | None = None  # proposed, but its devices are not yet free
        self.device_seconds = 0.0
        self._warn = warn
        self._notices: list[str] = []
        self.result = self.export()

    @property
    def capacities(self) -> dict[Node, int]:
        return {node: site.pool.capacity for node, site in self.plan.sites.items()}

    def export(self) -> Result:
        """Files are written as each trial ends, so that even a killed run leaves its best so far."""
        result = judge(self.definition, self.study.launches, self.study.stop)
        result = result.model_copy(update={"running": self.study.stop is None})
        self.result = placed(result, self._folder, self.workspace.out)
        # An earlier study's files stay in place until this one has something to say.
        has_news = self.study.stop or any(
            each.state in ("complete", "pruned") for each in self.study.launches
        )
        folder = Path(self.result.folder or "")
        if has_news and (copy := write_exports(folder, self.result, with_report=not result.running)):
            self._notices.append(copy_notice(copy))
            self._warn(self._notices[-1])
        self.result = self.result.model_copy(update={"notices": list(self._notices)})
        return self.result

    def request(self, launch: Launch, node: Node) -> LaunchRequest:
        earlier = (each.outcome for each in self._earlier_in_contest(launch) if each.outcome)
        return launch_request(
            self.plan,
            node,
            launch.config,
            self.study.assignment(launch),
            prompts=self._prompts,
            probe_tokens=probe_tokens(self.definition),
            is_repeat=not launch.is_trial,
            used_before={index for outcome in earlier for index in outcome.devices},
            stress_limit_s=self._stress_limit_s(),
        )

    def nodes_for(self, launch: Launch) -> dict[Node, int]:
        """A contest stays on the node where it began."""
        hosts = {earlier.node for earlier in self._earlier_in_contest(launch)}
        same = {node: size for node, size in self.capacities.items() if node.survey.hostname in hosts}
        fits = max(same.values(), default=0) >= self.definition.devices_for(launch.config)
        return same if fits else self.capacities

    def _earlier_in_contest(self, launch: Launch) -> list[Launch]:
        earlier = self.study.launches[: launch.number] if launch.contest else []
        return [each for each in earlier if each.contest == launch.contest and each.state == "complete"]

    def _stress_limit_s(self) -> float:
        affordable = math.inf if self.clock.seconds_left is None else self.clock.seconds_left / 10
        return min(affordable, max(_SHORTEST_STRESS_S, trial_seconds(self.study.launches) / 2))


def _supersession(definition: Definition, store: Store) -> str | None:
    """Why this is not the study that ran last, since otherwise its trials would seem lost."""
    earlier = [
        study
        for study in stored_studies(store, definition.name)
        if study.definition.folder == definition.folder
    ]
    if not earlier or earlier[-1].definition.fingerprint == definition.fingerprint:
        return None
    old, new = earlier[-1].definition.conditions, definition.conditions
    changed = ", ".join(key for key in old | new if digest(old.get(key)) != digest(new.get(key)))
    return (
        f"this is not the study that ran last, since these differ: {changed}. That one's trials are kept, "
        "its files are copied to a subfolder, and changing back resumes it."
    )
