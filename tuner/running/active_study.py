"""A study while a run drives it: its record, its nodes and its files."""

from tuner.files import digest
from tuner.records import Launch
from tuner.results.exports import write_exports
from tuner.results.judging import judge
from tuner.results.result import Result
from tuner.results.store import Store
from tuner.results.workspace import Workspace
from tuner.running.preparation import Plan
from tuner.running.progress import Clock
from tuner.search.definition import Definition
from tuner.search.study import Study
from tuner.workers.nodes import Node
from tuner.workers.trial import TrialRequest

# Compiling takes up to half an hour, and a slow network disk reads 100 MB a second.
_STARTUP_S, _STARTUP_S_PER_GIB = 1800.0, 10.0


class ActiveStudy:
    def __init__(self, plan: Plan, workspace: Workspace, store: Store, clock: Clock) -> None:
        self.plan, self.workspace, self.clock = plan, workspace, clock
        self.definition = plan.definition
        self.notice = _supersession(plan.definition, store)
        self.study = Study(plan.definition, store)
        self.waiting: Launch | None = None  # proposed, but its devices are not yet free
        self.device_seconds = 0.0
        self.result = self.export()

    @property
    def capacities(self) -> dict[Node, int]:
        return {node: site.capacity for node, site in self.plan.sites.items()}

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
        usual_startup_s = _STARTUP_S + _STARTUP_S_PER_GIB * site.checkpoint.weights_gib
        return TrialRequest(
            config=launch.config,
            referenced=self.plan.referenced,
            model=self.definition.model,
            checkpoint=site.checkpoint,
            other_models=site.other_models,
            build=site.build,
            candidates=site.devices,
            device_count=self.definition.devices_for(launch.config),
            workload=self.definition.workload,
            slo=self.definition.goal.slo,
            startup_timeout_s=engine.startup_timeout or usual_startup_s,
            stall_timeout_s=engine.stall_timeout,
            seed=self.definition.seed,
        )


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
