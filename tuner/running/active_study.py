"""A study while a run drives it: its record, its nodes and its files."""

import math

from tuner.devices.device import Device
from tuner.engines.flag_rules import CHECKPOINT, stated_context
from tuner.engines.kinds import KINDS
from tuner.engines.output_check import long_prompt_tokens
from tuner.files import digest
from tuner.load.plans import prompt_plan
from tuner.load.prompt_files import PromptSample
from tuner.records import Launch
from tuner.results.exports import write_exports
from tuner.results.judging import judge
from tuner.results.reading import earlier_studies
from tuner.results.result import Result
from tuner.results.store import Store
from tuner.results.workspace import Workspace
from tuner.running.preparation import Plan
from tuner.running.progress import Clock
from tuner.search.definition import Definition
from tuner.search.pacing import trial_seconds
from tuner.search.study import Study
from tuner.spec.domains import extremes
from tuner.workers.nodes import Node
from tuner.workers.trial import TrialRequest

# Compiling takes up to half an hour, and a slow network disk reads 100 MB a second.
_STARTUP_S, _STARTUP_S_PER_GIB = 1800.0, 10.0
_SHORTEST_STRESS_S = 30.0


class ActiveStudy:
    def __init__(
        self, plan: Plan, workspace: Workspace, store: Store, clock: Clock, own: PromptSample | None
    ) -> None:
        self.plan, self.workspace, self.clock = plan, workspace, clock
        self.definition = plan.definition.model_copy(update={"prompts_digest": own.digest if own else None})
        self.notice = _supersession(self.definition, store)
        self.study = Study(self.definition, store, earlier_studies(workspace.out, store))
        self._prompts = prompt_plan(self.definition.workload, own, self.definition.checkpoint.vocabulary)
        self.waiting: Launch | None = None  # proposed, but its devices are not yet free
        self.device_seconds = 0.0
        self.result = self.export()

    @property
    def capacities(self) -> dict[Node, int]:
        return {node: site.offer.capacity for node, site in self.plan.sites.items()}

    def export(self) -> Result:
        """Files are written as each trial ends, so that even a killed run leaves its best so far."""
        folder = self.workspace.reports(self.definition)
        result = judge(self.definition, self.study.launches, self.study.stop)
        self.result = result.model_copy(update={"folder": str(folder), "running": self.study.stop is None})
        # An earlier study's files stay in place until this one has something to say.
        if any(launch.state in ("complete", "pruned") for launch in self.study.launches) or self.study.stop:
            write_exports(folder, self.definition, self.result)
        return self.result

    def request(self, launch: Launch, node: Node) -> TrialRequest:
        site, engine = self.plan.sites[node], self.plan.spec.engine
        checkpoint = site.stock.alternatives.get(
            launch.config.flags.get(CHECKPOINT, ""), site.stock.checkpoint
        )
        usual_startup_s = _STARTUP_S + _STARTUP_S_PER_GIB * checkpoint.weights_gib
        return TrialRequest(
            config=launch.config,
            referenced=self.plan.referenced,
            model=self.definition.model,
            checkpoint=checkpoint,
            other_models=site.stock.other_models,
            build=site.build,
            candidates=self._candidates(launch, site.offer.devices),
            device_count=self.definition.devices_for(launch.config),
            prompts=self._prompts,
            duration_s=self.definition.workload.duration,
            assignment=self.study.assignment(launch),
            probe_tokens=self._probe_tokens(),
            stress_limit_s=self._stress_limit_s(),
            startup_timeout_s=engine.startup_timeout or usual_startup_s,
            stall_timeout_s=engine.stall_timeout,
            # All trials get the same lengths and arrivals. So do all confirmations, but other ones.
            seed=self.definition.seed + (not launch.is_trial),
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

    def _candidates(self, launch: Launch, devices: list[Device]) -> list[Device]:
        """And on the same devices, with more added for a wider config."""
        used = {
            index
            for each in self._earlier_in_contest(launch)
            if each.outcome
            for index in each.outcome.devices
        }
        same = [device for device in devices if device.index in used]
        count = self.definition.devices_for(launch.config)
        return same[:count] if len(same) >= count else same + [d for d in devices if d.index not in used]

    def _probe_tokens(self) -> int:
        """The same for every config, so it must fit the shortest context among them."""
        definition = self.definition
        searched = extremes(definition.search.flags.get(KINDS[definition.build.kind].context_flag, []))
        lengths = (definition.checkpoint.context, stated_context(definition.baseline.flags), *searched)
        context = min((n for n in lengths if isinstance(n, int) and n > 0), default=None)
        return long_prompt_tokens(definition.workload.longest_request, context)

    def _stress_limit_s(self) -> float:
        affordable = math.inf if self.clock.seconds_left is None else self.clock.seconds_left / 10
        return min(affordable, max(_SHORTEST_STRESS_S, trial_seconds(self.study.launches) / 2))


def _supersession(definition: Definition, store: Store) -> str | None:
    """Why this is not the study that ran last, since otherwise its trials would seem lost."""
    earlier = [
        study for study in store.studies(definition.name) if study.definition.folder == definition.folder
    ]
    if not earlier or earlier[-1].definition.fingerprint == definition.fingerprint:
        return None
    old, new = earlier[-1].definition.conditions, definition.conditions
    changed = ", ".join(key for key in old | new if digest(old.get(key)) != digest(new.get(key)))
    return (
        f"this is not the study that ran last, since these differ: {changed}. That one's trials are kept, "
        f"its files move to the subfolder {earlier[-1].definition.fingerprint}, and changing back resumes it."
    )
