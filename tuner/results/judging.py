"""From a study's launches to its result."""

import math
from collections.abc import Sequence

from tuner.engines import vllm_flags
from tuner.metrics import figure, improvement
from tuner.records import Launch, Outcome, Stop
from tuner.results.result import Gain, OperatingPoint, Result, TrialSummary, Verdict
from tuner.results.scripts import home_relative, shell_command
from tuner.search.definition import Definition
from tuner.search.front import Candidate, candidates, pareto_front, preferred
from tuner.search.goal import Goal, broken_limits
from tuner.search.space import Space
from tuner.secrets import map_strings
from tuner.version import __version__

# Two launches of one config differ by about this much.
LAUNCH_NOISE = 0.05


def judge(definition: Definition, launches: Sequence[Launch], stop: Stop | None) -> Result:
    goal, space = definition.goal, Space(definition)
    allowed = [launch for launch in launches if launch.purpose == "baseline" or space.contains(launch.config)]
    pool = candidates(allowed, goal)
    front = pareto_front(pool, goal)
    baseline = preferred([c for c in pool if c.launch.purpose == "baseline"], goal, front)
    verdict, best = _decide(preferred(front, goal), baseline, goal)

    def shown(candidate: Candidate | None) -> OperatingPoint | None:
        return _operating_point(candidate, definition) if candidate else None

    lossless = [c for c in pool if not vllm_flags.is_lossy(c.launch.config, definition.baseline)]
    is_lossy = best is not None and vllm_flags.is_lossy(best.launch.config, definition.baseline)
    return Result(
        verdict=verdict,
        name=definition.name,
        model=definition.model,
        revision=definition.checkpoint.revision,
        fingerprint=definition.fingerprint,
        device={**definition.device.model_dump(), "driver": definition.driver},
        engine=map_strings(
            definition.build.model_dump(exclude={"tools"}), lambda _, text: home_relative(text)
        ),
        workload=definition.workload.model_dump(),
        **goal.model_dump(),
        best=shown(best),
        baseline=shown(baseline),
        gain=_gain(best, baseline, goal.leading_metric) if best and baseline else None,
        best_lossless=shown(preferred(pareto_front(lossless, goal), goal, front)) if is_lossy else None,
        nearest_miss=None if front else shown(preferred(pool, goal)),
        front=[_operating_point(candidate, definition) for candidate in front],
        serving=definition.serving,
        stop=stop,
        reproduce=_reproduction(definition, launches, stop),
        warnings=_left_out(launches, allowed, goal),
        trials=[_summary(launch) for launch in launches],
        spec=definition.spec,
        tuner_version=__version__,
        trial_limit=_trial_limit(definition, space, launches),
    )


def _trial_limit(definition: Definition, space: Space, launches: Sequence[Launch]) -> int | None:
    """How many trials there will be at most."""
    outside = sum(launch.counts and not space.contains(launch.config) for launch in launches)
    baseline_is_extra = len(space.parameters(space.baseline)) < len(space.dimensions)
    most = min(definition.budget.trial_limit or math.inf, space.size + baseline_is_extra + outside)
    return None if most == math.inf else int(most)


def _decide(
    best: Candidate | None, baseline: Candidate | None, goal: Goal
) -> tuple[Verdict, Candidate | None]:
    if best is None:
        return "nothing_works", None
    if baseline is None or baseline.violation(goal):
        return "rescued", best
    compared = goal.objectives if goal.prefer == "balanced" else [goal.leading_metric]
    ratios = [_gain(best, baseline, metric).ratio for metric in compared]
    if best.launch.purpose == "baseline" or all(r is not None and r <= 1 + LAUNCH_NOISE for r in ratios):
        return "keep_baseline", baseline
    return "unconfirmed", best


def _gain(best: Candidate, baseline: Candidate, metric: str) -> Gain:
    ratio = improvement(metric, best.point.metrics[metric], baseline.point.metrics[metric])
    return Gain(metric=metric, ratio=None if ratio is None else round(ratio, 4))


def _operating_point(candidate: Candidate, definition: Definition) -> OperatingPoint:
    config, point = candidate.launch.config, candidate.point
    return OperatingPoint(
        trial=candidate.launch.number,
        flags=config.flags,
        env=config.env,
        concurrency=point.concurrency,
        devices=definition.devices_for(config),
        metrics=point.metrics,
        requests=point.requests,
        broken_limits=list(broken_limits(point.metrics, definition.goal.slo)),
    )


def _summary(launch: Launch) -> TrialSummary:
    outcome = launch.outcome or Outcome()
    return TrialSummary(
        number=launch.number,
        purpose=launch.purpose,
        state=launch.state,
        flags=launch.config.flags,
        env=launch.config.env,
        failure=launch.failure,
        points=outcome.points,
        phase=launch.phase,
        log=launch.log,
        startup_s=outcome.startup_s,
        load_s=outcome.load_s,
        seconds=round(launch.ended_at - launch.started_at, 2) if launch.ended_at else None,
    )


def _reproduction(definition: Definition, launches: Sequence[Launch], stop: Stop | None) -> str | None:
    pruned = [launch for launch in launches if launch.state == "pruned"]
    if not pruned or any(launch.state == "complete" for launch in launches):
        return None
    culprit = launches[stop.trial] if stop and stop.trial is not None else pruned[0]
    return shell_command(definition.build.command, definition.model, culprit.config)


def _left_out(launches: Sequence[Launch], allowed: Sequence[Launch], goal: Goal) -> list[str]:
    best = preferred(pareto_front(candidates(launches, goal), goal), goal)
    if best is None or any(launch is best.launch for launch in allowed):
        return []
    metric = goal.leading_metric
    return [
        f"Trial {best.launch.number} measured {metric} {figure(best.point.metrics[metric])}, but its config "
        "lies outside the current search space, so it is not offered. Widen the space to bring it back."
    ]
