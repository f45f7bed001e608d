"""`tuner size --check`: launches one replica of the cheapest option at its share of the rate."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.api.opening import Context, open_run
from tuner.api.relaunch import check_room, plan_on, relaunch_inputs
from tuner.api.size.fleet import Fleet
from tuner.api.stored_spec import wanted_spec
from tuner.core.errors import BadInput, Interrupted
from tuner.core.launch import Launch
from tuner.core.point import Load, Point
from tuner.report.notices import sentence
from tuner.results.result import Result
from tuner.sizing.replica_rates import stretch_of
from tuner.storage.definition import StudyDefinition
from tuner.storage.workspace import Workspace
from tuner.study.experiments.rate_check import RateCheck
from tuner.study.loop import run_experiments
from tuner.study.scheduled import ScheduledExperiment

_ARRIVALS, _SHORTEST_S, _LONGEST_S = 300, 30.0, 180.0


class _ScheduledCheck(ScheduledExperiment):
    def new_log(self, launch: Launch) -> Path:
        return self.workspace.new_log(self.plan.definition.log_folder, launch.number + 1, "size-")

    def on_launch(self, launch: Launch) -> None:
        if said := launch.failure.cause if launch.failure else launch.phase:
            self.progress.preparing(f"check: {said}")


def check_cheapest(fleet: Fleet, seconds: float | None, out: Path | None, context: Context) -> dict[str, Any]:
    option = fleet.options[0]
    result, candidate = fleet.results[option.result], fleet.sizing.rate_behind(option).candidate
    config, share = candidate.launch.config, option.rate_per_replica
    spec = wanted_spec(result, None, {})
    spec.origin.committed_flags = config.flags
    inputs = relaunch_inputs(spec, config, context)
    seconds = seconds or min(_LONGEST_S, max(_SHORTEST_S, _ARRIVALS / share))
    load, at_the_peak = _load(result, candidate.point, share), candidate.point.stretch != "typical"
    check = RateCheck(
        result.flags, config, fleet.goals[option.result], load, seconds, at_the_peak=at_the_peak
    )
    clock, kind = context.clock(None), result.device.kind
    workspace = Workspace(out or Path(result.out), result.name, None)
    with open_run([inputs], [], context) as run:
        if not run.preparation.has(kind, inputs, clock):
            raise BadInput(f"the cheapest option needs a {kind}, and there is none here to check it on.")
        plan = plan_on(kind, run.preparation, inputs, clock)
        check_room(config, plan.definition)
        plan = replace(plan, definition=plan.definition.model_copy(update={"baseline": config}))
        run_experiments(run.executor, [_ScheduledCheck(check, plan, workspace, clock, context.progress)])
    if context.interrupt.is_set():
        raise Interrupted("the check was interrupted.")
    found = check.verdict()
    return found.model_dump() | {
        "holds": found.verdict == "holds",
        "reason": sentence(found.reason),
        "caveats": [*_changes_since(result, plan.definition), *map(sentence, found.caveats)],
        "log": found.log and str(workspace.out / found.log),
    }


def _load(result: Result, point: Point, rate: float) -> Load:
    stretch = stretch_of(result, point.stretch)
    return Load(speed=float(f"{rate / stretch.rate:.3g}")) if stretch else Load(request_rate=rate)


def _changes_since(result: Result, now: StudyDefinition) -> Iterator[str]:
    if (then := result.engine.version) != now.build.version:
        yield f"It ran on version {now.build.version} of the engine, and the result is of {then}."
    if now.prompts_digest != result.prompts_digest:
        yield "The file of requests has changed since the result was measured."
    if now.checkpoint.revision != result.revision:
        yield "The model's weights have changed since the result was measured."
