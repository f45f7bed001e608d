"""A whole run, from specs to results."""

import importlib.util
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.analysis.result import Result
from tuner.commands.exported_study import ExportedStudy
from tuner.commands.preparation.gating import questions_of
from tuner.commands.preparation.planning import Inputs, Preparation, without_trials
from tuner.commands.preparation.references import referenced_values
from tuner.core.errors import BadInput, disk_errors
from tuner.core.time_of_day import clock_text
from tuner.core.units import duration_text
from tuner.engines.build import UNKNOWN_VERSION
from tuner.execution.builds import check_installed
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_traffic
from tuner.exports.report.index import write_index
from tuner.search.definition import StoredStudy
from tuner.spec.schema import Spec
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.plan import Plan
from tuner.study.progress import Clock, Progress, StoppedEarly
from tuner.study.stored import as_stored


@dataclass(frozen=True)
class Context:
    """Where a run or a retune works, what stops it, and who follows it."""

    storage: str | None
    ray_address: str | None
    ends_at: float | None
    interrupt: threading.Event
    progress: Progress
    spent_s: float = 0.0  # of a spec's time budget, by earlier attempts

    def clock(self, budget_s: float | None) -> Clock:
        return Clock.start(budget_s and budget_s - self.spent_s, self.interrupt, self.ends_at)


def run_specs(
    specs: list[Spec], out: Path, context: Context, prior: Sequence[StoredStudy] = ()
) -> list[Result]:
    """The `prior` studies, of other folders, steer the search."""
    progress, clocks = context.progress, {spec.name: context.clock(spec.budget.time) for spec in specs}
    check_before_starting(specs, local=not context.ray_address)
    if ends_at := context.ends_at:
        progress.preparing(f"it ends by {clock_text(ends_at)}, in {duration_text(ends_at - time.time())}")
    inputs = [Inputs(spec, referenced_values(spec), own_traffic(spec.workload)) for spec in specs]
    workspaces = {spec.name: Workspace(out, spec.name, context.storage) for spec in specs}
    with disk_errors(), ExitStack() as stack:
        stores = {name: stack.enter_context(workspace.writing()) for name, workspace in workspaces.items()}
        executor = stack.enter_context(
            open_executor(context.ray_address, progress.preparing, context.interrupt)
        )
        preparation = Preparation(executor, specs, progress)
        if with_images := [each for each in inputs if each.spec.engine.image]:
            with suppress(StoppedEarly):  # and so is the preparation, at once
                for each in with_images:
                    preparation.pull_image(each, context.clock(None))
            clocks = {spec.name: context.clock(spec.budget.time) for spec in specs}  # a pull is not charged
        prepared: list[Plan | Result] = []
        for each in inputs:
            try:
                prepared += preparation.plan(each, clocks[each.spec.name])
            except StoppedEarly as early:
                prepared += [without_trials(each.spec, model, early.stop) for model in each.spec.model]

        def opened(plan: Plan) -> ExportedStudy:
            name = plan.spec.name
            return ExportedStudy(plan, workspaces[name], stores[name], clocks[name], progress, prior)

        plans = {index: plan for index, plan in enumerate(prepared) if isinstance(plan, Plan)}
        studies = {index: opened(plan) for index, plan in plans.items()}
        run_experiments(executor, list(studies.values()))
        # An engine that gives no version shows an upgrade only once it serves.
        upgraded = {
            index: opened(plan)
            for index, plan in plans.items()
            if plan.definition.build.version.startswith(UNKNOWN_VERSION)
            and as_stored(plan.definition, stores[plan.spec.name]) != studies[index].plan.definition
        }
        run_experiments(executor, list(upgraded.values()))
    studies |= upgraded
    results = [p if isinstance(p, Result) else studies[index].result for index, p in enumerate(prepared)]
    with disk_errors():
        write_index(out, results)
    return results


def check_before_starting(specs: Sequence[Spec], *, local: bool) -> None:
    names = [spec.name for spec in specs]
    for spec in specs:
        if names.count(spec.name) > 1:
            raise BadInput(f"two specs are named '{spec.name}'. Give each a 'name' of its own.")
        if spec.sampler == "gp" and not importlib.util.find_spec("torch"):
            problem = "Optuna's GP sampler needs torch beside the tuner: pip install torch"
            raise spec._error(("sampler",), problem)
        questions_of(spec)
        if local:
            check_installed(spec.engine)
