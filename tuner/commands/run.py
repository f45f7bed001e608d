"""A whole run, from specs to results."""

import importlib.util
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tuner.analysis.result import Result
from tuner.commands.exported_study import ExportedStudy
from tuner.commands.preparation.defining import referenced_values
from tuner.commands.preparation.planning import Preparation
from tuner.core.errors import BadInput, disk_errors
from tuner.core.time_of_day import clock_text
from tuner.core.units import duration_text
from tuner.engines.build import UNKNOWN_VERSION
from tuner.execution.builds import locate_program
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_prompts
from tuner.exports.report.index import write_index
from tuner.load.prompt_files import PromptSample
from tuner.search.definition import StoredStudy
from tuner.spec.schema import Spec
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.plan import Plan
from tuner.study.progress import Clock, Progress, StoppedEarly
from tuner.study.stored import as_stored


def run_specs(
    specs: Sequence[Spec],
    out: Path,
    storage: str | None,
    ray_address: str | None,
    interrupt: threading.Event,
    progress: Progress,
    *,
    ends_at: float | None = None,
    spent_s: float = 0.0,
    recalled: Sequence[StoredStudy] = (),
) -> list[Result]:
    """`spent_s` of each time budget are gone. `recalled` studies of other folders steer the search."""
    clocks = {
        s.name: Clock.start(s.budget.time and s.budget.time - spent_s, interrupt, ends_at) for s in specs
    }
    check_before_starting(specs, local=not ray_address)
    if ends_at:
        progress.preparing(f"it ends by {clock_text(ends_at)}, in {duration_text(ends_at - time.time())}")
    referenced = {spec.name: referenced_values(spec) for spec in specs}
    own = {spec.name: own_prompts(spec.workload) for spec in specs}
    workspaces = {spec.name: Workspace(out, spec.name, storage) for spec in specs}
    with disk_errors():
        with ExitStack() as stack:
            stores = {
                name: stack.enter_context(workspace.writing()) for name, workspace in workspaces.items()
            }
            executor = stack.enter_context(open_executor(ray_address, progress.preparing))
            preparation = Preparation(executor, specs, progress)
            plans = [
                p
                for s in specs
                for p in _plan(preparation, s, referenced[s.name], own[s.name], clocks[s.name])
            ]

            def opened(plan: Plan) -> ExportedStudy:
                name = plan.spec.name
                return ExportedStudy(
                    plan, workspaces[name], stores[name], clocks[name], progress, recalled=recalled
                )

            studies = {index: opened(plan) for index, plan in enumerate(plans) if isinstance(plan, Plan)}
            run_experiments(executor, list(studies.values()))
            # An engine that gives no version shows an upgrade only once it serves.
            upgraded = {
                index: opened(plan)
                for index, plan in enumerate(plans)
                if isinstance(plan, Plan)
                and plan.definition.build.version.startswith(UNKNOWN_VERSION)
                and as_stored(plan.definition, stores[plan.spec.name]) != studies[index].plan.definition
            }
            run_experiments(executor, list(upgraded.values()))
        results = [
            p if isinstance(p, Result) else (studies | upgraded)[i].result for i, p in enumerate(plans)
        ]
        write_index(out, results)
    return results


def check_before_starting(specs: Sequence[Spec], *, local: bool) -> None:
    names = [spec.name for spec in specs]
    for spec in specs:
        if names.count(spec.name) > 1:
            raise BadInput(f"two specs are named '{spec.name}'. Give each a 'name' of its own.")
        if spec.sampler == "gp" and not importlib.util.find_spec("torch"):
            raise spec._error(
                ("sampler",), "Optuna's GP sampler needs torch beside the tuner: pip install torch"
            )
        if local and not spec.engine.install:
            locate_program(spec.engine, spec.engine.env.get("PATH"))


def _plan(
    preparation: Preparation, spec: Spec, referenced: dict[str, str], own: PromptSample | None, clock: Clock
) -> list[Plan | Result]:
    try:
        return preparation.plan(spec, referenced, own, clock)
    except StoppedEarly as early:
        return [Result(verdict="nothing_works", name=spec.name, model=m, stop=early.stop) for m in spec.model]
