"""From a study's launches to its result."""

import math
from collections.abc import Sequence

from tuner.engines import flag_rules
from tuner.records import Launch, Outcome, Stop
from tuner.results.result import OperatingPoint, Result, TrialSummary
from tuner.results.scripts import home_relative, shell_command
from tuner.results.standing import Standing, standing
from tuner.results.warnings import warnings_about
from tuner.search.definition import Definition
from tuner.search.front import Candidate, pareto_front, preferred
from tuner.search.goal import broken_limits
from tuner.search.significance import interval
from tuner.search.space import Space
from tuner.secrets import map_strings
from tuner.version import __version__


def judge(definition: Definition, launches: Sequence[Launch], stop: Stop | None) -> Result:
    goal, space = definition.goal, Space(definition)
    allowed = space.allowed(launches)
    now = standing(definition, allowed, stop)

    def shown(candidate: Candidate | None) -> OperatingPoint | None:
        return _operating_point(candidate, definition, now) if candidate else None

    lossless = [c for c in now.pool if not flag_rules.is_lossy(c.launch.config, definition.baseline)]
    is_lossy = now.best is not None and flag_rules.is_lossy(now.best.launch.config, definition.baseline)
    return Result(
        verdict=now.verdict,
        name=definition.name,
        model=definition.model,
        revision=definition.checkpoint.revision,
        fingerprint=definition.fingerprint,
        device={**definition.device.model_dump(), "driver": definition.driver},
        engine=map_strings(
            definition.build.model_dump(exclude={"tools"}), lambda _, text: home_relative(text)
        ),
        workload=definition.workload.model_dump(mode="json", exclude_none=True),
        **goal.model_dump(),
        best=shown(now.best),
        baseline=shown(now.baseline),
        gain=now.gain,
        best_lossless=shown(preferred(pareto_front(lossless, goal), goal, now.front)) if is_lossy else None,
        nearest_miss=None if now.best else shown(preferred([c for c in now.pool if c.violation(goal)], goal)),
        front=[_operating_point(candidate, definition, now) for candidate in now.front],
        serving=definition.serving,
        stop=stop,
        reproduce=_reproduction(definition, launches, stop),
        warnings=warnings_about(definition, launches, allowed, now),
        trials=[_summary(launch) for launch in launches if launch.is_trial],
        confirmations=[_summary(launch) for launch in launches if not launch.is_trial],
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


def _operating_point(candidate: Candidate, definition: Definition, now: Standing) -> OperatingPoint:
    config, point = candidate.launch.config, candidate.point
    peers = [c for c in (now.best, now.baseline) if c and c.samples and c.launch is not candidate.launch]

    def values(of: Candidate, name: str) -> list[float]:
        return [sample.metrics[name] for sample in of.samples]

    intervals = {
        name: interval(values(candidate, name), [values(p, name) for p in peers if name in p.point.metrics])
        for name in point.metrics
        if candidate.samples and name != "context"
    }
    return OperatingPoint(
        trial=candidate.launch.number,
        flags=config.flags,
        env=config.env,
        **point.load.model_dump(),
        devices=definition.devices_for(config),
        metrics=point.metrics,
        requests=point.requests,
        confirmed=bool(candidate.samples),
        launches=len(candidate.samples) or 1,
        intervals={
            name: (float(f"{low:.4g}"), float(f"{high:.4g}")) for name, (low, high) in intervals.items()
        },
        broken_limits=list(broken_limits(point.metrics, definition.goal.slo)),
    )


def _summary(launch: Launch) -> TrialSummary:
    outcome = launch.outcome or Outcome()
    preemptions = [p.preemptions for p in (*outcome.probes, *outcome.points) if p.preemptions is not None]
    return TrialSummary(
        **launch.model_dump(include={"number", "purpose", "confirms", "reason", "phase", "log"}),
        **launch.config.model_dump(),
        **outcome.model_dump(
            include={
                "points",
                "stopped_early",
                "stress",
                "kv_cache_tokens",
                "effective",
                "startup_s",
                "load_s",
            }
        ),
        state=launch.state,
        failure=launch.failure,
        preemptions=sum(preemptions) if preemptions else None,
        seconds=round(launch.ended_at - launch.started_at, 2) if launch.ended_at else None,
    )


def _reproduction(definition: Definition, launches: Sequence[Launch], stop: Stop | None) -> str | None:
    pruned = [launch for launch in launches if launch.state == "pruned"]
    if not pruned or any(launch.state == "complete" for launch in launches):
        return None
    culprit = launches[stop.trial] if stop and stop.trial is not None else pruned[0]
    return shell_command(definition.build, definition.model_argument(culprit.config), culprit.config)
