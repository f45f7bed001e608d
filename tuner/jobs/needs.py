"""Which needs a result answers, and how well, in the fields that the record of best configs ranks by."""

import math
from collections.abc import Iterator
from typing import Any

from tuner.core.config import Config
from tuner.core.files import digest
from tuner.core.front import Candidate
from tuner.core.json_keys import head_of
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.engines.registry import ENGINES
from tuner.jobs.records import Merit
from tuner.report import phrases
from tuner.results.result import OperatingPoint, Result
from tuner.spec.workload import FILES

# They say where requests are read from and how long they are measured, not what is sent.
_NOT_SENT = (*FILES, "prompt_field", "ignore_fields", "time_unit", "preset", "duration")
_ONE_LAUNCH_MARGIN = 0.1


def standing_of(result: Result) -> dict[str, Any]:
    """Fields of a `StudySummary`."""
    if not result.engine:
        return {}
    workload, best = result.workload, result.best
    loads = ", ".join(map(str, workload.levels)) or "the load is searched for"
    found = {
        "workload": f"{workload}; {loads}",
        "goal": phrases.goal(result),
        "workload_digest": _needs_digest(result),
        "engine_version": f"{result.engine.kind} {result.engine.version}",
        "changes": None,
    }
    if best is None:
        return found
    return found | {
        "changes": phrases.changes(result, best.flags, best.env),
        "best_digest": best_digest(result),
        "baseline_digest": _config_digest(result, result.baseline_config),
        "merits": list(_merits(result, best)),
    }


def best_digest(result: Result) -> str:
    return _config_digest(result, result.best.config) if result.best else ""


def _config_digest(result: Result, config: Config) -> str:
    """Of that config for those needs."""
    kind = result.device.kind
    identity = result.flags.identity(result.flags.measured_part(config))
    return digest([result.model, kind.name, round(kind.memory_gib), _needs_digest(result), identity])


def _needs_digest(result: Result) -> str:
    """Where two results have the same, either one's config will do for the other's user."""
    spec, best, gate = result.spec, result.best_trial, result.quality_gate
    is_lossy = bool(spec.allow_lossy or (best and best.lossy))
    return digest(
        {
            **result.model_dump(include={"revision", "prompts_digest", "slo", "objectives", "prefer"}),
            "workload": {key: value for key, value in result.workload.items() if key not in _NOT_SENT},
            "devices": [spec.max_devices, spec.max_nodes],
            "features": _features(result),
            "takes_away": best.takes_away if best else [],
            "lossy": is_lossy,
            "quality": [gate.max_drop, gate.min_agreement] if is_lossy and gate else None,
        }
    )


def _features(result: Result) -> dict[str, Any]:
    """The spec's flags that say what is served and not how fast, such as the context, tools and adapters."""
    known = ENGINES[result.engine.kind].command_line.known_flags

    def is_feature(name: str) -> bool:
        is_lever = result.flags[name].is_tunable or (
            result.flags[name].choices and not result.flags[name].takes_away
        )
        return name in known and not (is_lever or result.flags.is_serving(name))

    flags = result.flags.without_defaults(result.spec.engine.flags)
    return {name: value for name, value in flags.items() if is_feature(head_of(name))}


def _merits(result: Result, best: OperatingPoint) -> Iterator[Merit]:
    goal = result.goal
    if result.traffic and len(result.traffic.stretches) > 1:
        # Only a confirmation replays a trace's peak, and a trial's lighter stretch would seem to beat that.
        yield Merit(metric="confirmed", value=float(best.confirmed), margin=0)
    launch = Launch(number=best.trial, purpose="search", config=best.config, started_at=0)
    candidate = Candidate(launch, Point(**best.load.model_dump(), metrics=best.metrics, devices=best.devices))
    for metric in dict.fromkeys([goal.gain_metric, *goal.objectives]):
        low, high = best.intervals.get(metric, (0, 0))
        margin = min(math.log(high / low) / 2, _ONE_LAUNCH_MARGIN) if low > 0 else _ONE_LAUNCH_MARGIN
        yield Merit(metric=metric, value=candidate.merit(metric, goal), margin=margin)
