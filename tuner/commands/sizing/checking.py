"""`tuner size --check`: launches one replica of the cheapest option at its share of the rate."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.analysis import unpack
from tuner.analysis.replica_rates import stretch_of
from tuner.analysis.result import Result
from tuner.commands.preparation.planning import Inputs, Preparation
from tuner.commands.retune.launching import check_room, plan_on, referenced_with
from tuner.commands.retune.specs import require_paths, wanted_spec
from tuner.commands.run import Context, check_before_starting
from tuner.commands.sizing.size import Fleet
from tuner.core.errors import BadInput, Interrupted, disk_errors
from tuner.core.records import Launch, Load, Point
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_traffic
from tuner.search.definition import Definition
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.progress import StoppedEarly
from tuner.study.rate_check import RateCheck, RateFinding
from tuner.study.scheduled import Scheduled

_ARRIVALS, _SHORTEST_S, _LONGEST_S = 300, 30.0, 180.0


class _ScheduledCheck(Scheduled):
    def new_log(self, launch: Launch) -> Path:
        return self.workspace.new_log(self.plan.definition.log_folder, launch.number + 1, "size-")

    def on_launch(self, launch: Launch) -> None:
        if said := launch.failure.cause if launch.failure else launch.phase:
            self.progress.preparing(f"check: {said}")


def check_cheapest(fleet: Fleet, seconds: float | None, out: Path | None, context: Context) -> RateFinding:
    option = fleet.options[0]
    result, candidate = fleet.results[option.result], fleet.sizing.rate_behind(option).candidate
    config, share = candidate.launch.config, option.rate_per_replica
    spec = wanted_spec(result, None, {})
    spec._committed = config.flags
    check_before_starting([spec], local=not context.ray_address)
    require_paths(spec, local=not context.ray_address)
    inputs = Inputs(spec, referenced_with(spec, config), own_traffic(spec.workload))
    seconds = seconds or min(_LONGEST_S, max(_SHORTEST_S, _ARRIVALS / share))
    load, at_the_peak = _load(result, candidate.point, share), candidate.point.stretch != "typical"
    check = RateCheck(config, fleet.goals[option.result], load, seconds, at_the_peak=at_the_peak)
    clock, kind = context.clock(None), unpack.kind_of(result)
    workspace = Workspace(out or Path(result.out), result.name, None)
    opening = open_executor(context.ray_address, context.progress.preparing, context.interrupt)
    with disk_errors(), opening as executor:
        preparation = Preparation(executor, [spec], context.progress)
        try:
            if not preparation.has(kind, spec, clock):
                raise BadInput(f"the cheapest option needs a {kind}, and there is none here to check it on.")
            plan = plan_on(kind, preparation, inputs, clock)
        except StoppedEarly:
            raise Interrupted("it was interrupted before anything was launched.") from None
        check_room(config, plan.definition)
        plan = replace(plan, definition=plan.definition.model_copy(update={"baseline": config}))
        run_experiments(executor, [_ScheduledCheck(check, plan, workspace, clock, context.progress)])
    if context.interrupt.is_set():
        raise Interrupted("the check was interrupted.")
    found = check.verdict()
    caveats = [*_changes_since(result, plan.definition), *found.caveats]
    return found.model_copy(update={"caveats": caveats, "log": found.log and str(workspace.out / found.log)})


def _load(result: Result, point: Point, rate: float) -> Load:
    stretch = stretch_of(result, point.stretch)
    return Load(speed=float(f"{rate / stretch.rate:.3g}")) if stretch else Load(request_rate=rate)


def _changes_since(result: Result, now: Definition) -> Iterator[str]:
    if (then := unpack.build_of(result).version) != now.build.version:
        yield f"It ran on version {now.build.version} of the engine, and the result is of {then}."
    if now.prompts_digest != result.prompts_digest:
        yield "The file of requests has changed since the result was measured."
    if now.checkpoint.revision != result.revision:
        yield "The model's weights have changed since the result was measured."
