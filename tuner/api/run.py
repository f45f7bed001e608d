"""`tuner run`: from specs to results."""

import copy
import importlib.util
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from optuna.samplers import BaseSampler, GPSampler

from tuner.api.exported_study import ExportedStudy
from tuner.api.opening import Context, checked_inputs, open_run
from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import Folder
from tuner.core.time_of_day import Until, clock_text
from tuner.core.units import duration_text
from tuner.engines.build import UNKNOWN_VERSION
from tuner.engines.specs import as_loaded, load_spec
from tuner.report.html.index import write_index
from tuner.results.result import Result
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.spec.tries import parse_try
from tuner.storage.definition import StoredStudy
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.plan import Plan
from tuner.study.preparation.plans import Inputs, Preparation, without_trials
from tuner.study.progress import Clock, Progress, StoppedEarly
from tuner.study.stored import as_stored


def run(
    *specs: Spec | SpecSource,
    out: Folder = ".",
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    until: Until = None,
    progress: Progress | None = None,
    sampler: BaseSampler | None = None,
) -> list[Result]:
    """Tunes, or resumes, and returns one result per model and kind of device.

    A spec is a path, a shipped spec's name, a mapping or a `Spec`. Setting `stop` ends the run as
    Ctrl-C does on the command line. It ends by `until`, a datetime or a time of day such as "07:00".
    Any Optuna `sampler` takes the place of the spec's. Where there are several studies, the first
    gets that object and each other a copy.
    """
    if not specs:
        raise BadInput("there is nothing to tune: give at least one spec.")
    _check_sampler(sampler)
    context = replace(Context.of(storage, ray_address, until, stop, progress), sampler=sampler)
    return run_specs([as_loaded(spec) for spec in specs], Path(out), context)


def run_specs(
    specs: list[Spec], out: Path, context: Context, prior: Sequence[StoredStudy] = ()
) -> list[Result]:
    """The `prior` studies, of other folders, steer the search."""
    names = [spec.name for spec in specs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"two specs are named '{twice[0]}'. Give each a 'name' of its own.")
    clocks = {spec.name: context.clock(spec.budget.time) for spec in specs}
    inputs = [checked_inputs(spec, context) for spec in specs]
    if ends_at := context.ends_at:
        context.progress.preparing(
            f"it ends by {clock_text(ends_at)}, in {duration_text(ends_at - time.time())}"
        )
    workspaces = {name: Workspace(out, name, context.storage) for name in names}
    with open_run(inputs, list(workspaces.values()), context) as opened:
        stores = dict(zip(names, opened.stores, strict=True))
        if _pull_images(opened.preparation, inputs, context):  # which is not charged to the budget
            clocks = {spec.name: context.clock(spec.budget.time) for spec in specs}
        prepared = [
            each for given in inputs for each in _plans(opened.preparation, given, clocks[given.spec.name])
        ]

        plans = {place: plan for place, plan in enumerate(prepared) if isinstance(plan, Plan)}
        samplers = _one_for_each(context.sampler, list(plans))

        def study_of(place: int) -> ExportedStudy:
            plan, name = plans[place], plans[place].spec.name
            return ExportedStudy(
                plan,
                workspaces[name],
                stores[name],
                clocks[name],
                context.progress,
                prior,
                sampler=samplers[place],
            )

        studies = {place: study_of(place) for place in plans}
        run_experiments(opened.executor, list(studies.values()))
        upgraded = {
            place: study_of(place)
            for place, plan in plans.items()
            if _was_upgraded(plan, studies[place], stores[plan.spec.name])
        }
        run_experiments(opened.executor, list(upgraded.values()))
    studies |= upgraded
    results = [
        each if isinstance(each, Result) else studies[place].result for place, each in enumerate(prepared)
    ]
    with disk_errors():
        write_index(out, results)
    return results


def _check_sampler(sampler: object) -> None:
    if sampler is not None and not isinstance(sampler, BaseSampler):
        raise BadInput(
            "sampler: expected an Optuna sampler, such as optuna.samplers.TPESampler(), "
            f"but got {sampler!r}. To choose one by name, use the spec's own 'sampler'."
        )
    if isinstance(sampler, GPSampler) and not importlib.util.find_spec("torch"):
        raise BadInput("sampler: Optuna's GP sampler needs torch beside the tuner: pip install torch")


def _one_for_each(sampler: BaseSampler | None, places: Sequence[int]) -> dict[int, BaseSampler | None]:
    """A sampler remembers the study that it has served, so no two studies share one."""
    try:
        return {place: sampler if place == places[0] else copy.deepcopy(sampler) for place in places}
    except TypeError as error:
        raise BadInput(f"sampler: each study needs a copy of it, and it can't be copied: {error}") from error


def _pull_images(preparation: Preparation, inputs: Sequence[Inputs], context: Context) -> bool:
    """Returns whether there were any."""
    with_images = [each for each in inputs if each.spec.engine.image]
    with suppress(StoppedEarly):  # the preparation that follows stops at once, and says so
        for each in with_images:
            preparation.pull_image(each, context.clock(None))
    return bool(with_images)


def _plans(preparation: Preparation, inputs: Inputs, clock: Clock) -> Sequence[Plan | Result]:
    try:
        return preparation.plan(inputs, clock)
    except StoppedEarly as early:
        return [without_trials(inputs.spec, model, early.stop) for model in inputs.spec.model]


def _was_upgraded(plan: Plan, study: ExportedStudy, store: Store) -> bool:
    """An engine that gives no version shows an upgrade only once it serves."""
    if not plan.definition.build.version.startswith(UNKNOWN_VERSION):
        return False
    return as_stored(plan.definition, store).fingerprint != study.plan.definition.fingerprint


def load_with_tries(source: SpecSource, overrides: Mapping[str, Any], tries: Sequence[str]) -> Spec:
    """`tries`, as `--try` takes them, are added to the spec's own."""
    spec = load_spec(source, overrides)
    if not tries:
        return spec
    own = [each.model_dump() for each in spec.search.tries] if spec.search else []
    space = {"search.defaults": spec.search.defaults} if spec.search else {}
    extended = load_spec(source, {**overrides, **space, "search.try": [*own, *map(parse_try, tries)]})
    extended.origin.literals |= spec.origin.literals
    return extended
