"""A whole run, from specs to results."""

import importlib.util
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tuner.analysis.result import Result
from tuner.commands.exported_study import ActiveStudy
from tuner.commands.preparation.defining import referenced_values
from tuner.commands.preparation.planning import Plan, Preparation
from tuner.core.errors import BadInput, MachineFault
from tuner.core.time_of_day import clock_text
from tuner.core.units import duration_text
from tuner.execution.builds import locate_program
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_prompts
from tuner.exports.report.index import write_index
from tuner.search.definition import StoredStudy
from tuner.spec.schema import Spec
from tuner.storage.workspace import Workspace
from tuner.study.loop import Scheduler
from tuner.study.progress import Clock, Progress, StoppedEarly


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
            plans = [p for s in specs for p in _plan(preparation, s, referenced[s.name], clocks[s.name])]

            def activate(plan: Plan) -> ActiveStudy:
                name = plan.spec.name
                active = ActiveStudy(
                    plan,
                    workspaces[name],
                    stores[name],
                    clocks[name],
                    own[name],
                    progress.warning,
                    recalled=recalled,
                )
                if active.notice:
                    progress.warning(active.notice)
                progress.study_changed(active.result, active.clock.seconds_left)
                return active

            studies = [activate(plan) if isinstance(plan, Plan) else plan for plan in plans]
            Scheduler(
                executor, [study for study in studies if isinstance(study, ActiveStudy)], progress
            ).run()
        results = [study.result if isinstance(study, ActiveStudy) else study for study in studies]
        write_index(out, results)
    return results


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineFault(f"{error}. Finished trials are kept, and the same command resumes.") from None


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
    preparation: Preparation, spec: Spec, referenced: dict[str, str], clock: Clock
) -> list[Plan | Result]:
    try:
        return preparation.plan(spec, referenced, clock)
    except StoppedEarly as early:
        return [Result(verdict="nothing_works", name=spec.name, model=m, stop=early.stop) for m in spec.model]
