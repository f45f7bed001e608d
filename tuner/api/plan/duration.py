"""How long a study is likely to take, guessed from typical times."""

import math
from typing import NamedTuple

from tuner.report.phrases import counted
from tuner.results.result import DeviceTime
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.time_budget import reserve_for

_COMPILE_S = 120.0
_S_PER_GIB = 2.0  # to load the weights
_STOP_S = 5.0
_SEARCHED_LEVELS, _SEARCHED_RATES = 4, 6
_LEVEL_S, _BRIEF_LEVEL_S = 45.0, 25.0
_REAL_SEARCH = 10  # trials
_USUAL_RELAUNCHES = 3  # the median of benchmarks/device_time


class Expected(NamedTuple):
    trials: int
    clock_s: float
    device_time: DeviceTime  # at the baseline's width


def expected_length(study: StudyDefinition, sharers: int = 1) -> Expected:
    """`sharers` counts the studies that take turns on its devices, within one time budget."""
    space, width = Space(study), study.devices_for(study.baseline)
    start_s, load_s = _startup_seconds(study), _load_seconds(study)
    launch_s = start_s + load_s + _STOP_S
    side_by_side = max(1, study.max_devices // width)
    limit_s = (study.budget.time or math.inf) / sharers
    relaunches, soak_s = 0, 0.0
    if study.confirm:
        relaunches, soak_s = _USUAL_RELAUNCHES if space.dimensions else 1, study.soak_s
    # The first two trials come before the time that is kept for the confirmation.
    searching_s = limit_s - reserve_for(study, launch_s, limit_s, launches=[])
    affordable = max(1, min(2, limit_s / launch_s), searching_s / launch_s * side_by_side)
    trials = int(min(study.budget.trial_limit or math.inf, space.size_with_baseline, affordable))
    in_a_row = 1 + math.ceil((trials - 1) / side_by_side) + relaunches
    parts = {
        "startup_s": trials * start_s,
        "load_s": trials * load_s,
        "confirmation_s": relaunches * (start_s + load_s) + soak_s,
        "idle_s": (trials + relaunches) * _STOP_S,
    }
    within_the_budget = min(1, limit_s * side_by_side / sum(parts.values()))
    parts = {name: math.floor(seconds * width * within_the_budget) for name, seconds in parts.items()}
    device_time = DeviceTime(total_s=sum(parts.values()), **parts)
    return Expected(trials, min(limit_s, in_a_row * launch_s + soak_s), device_time)


def too_little_time(study: StudyDefinition, sharers: int) -> list[str]:
    """A warning, where the time budget leaves it no real search."""
    wanted = min(_REAL_SEARCH, study.budget.trial_limit or math.inf, Space(study).size_with_baseline)
    trials = expected_length(study, sharers).trials
    if trials >= wanted:
        return []
    budget = f"The time budget, which {sharers} studies share," if sharers > 1 else "The time budget"
    advice = "Give it more time, or tune fewer models in one run." if sharers > 1 else "Give it more time."
    return [
        f"{budget} has room for about {counted(trials, 'trial')} of this study, too few to search. {advice}"
    ]


def _startup_seconds(study: StudyDefinition) -> float:
    eager = study.engine.flags.named_for("eager")
    is_compiled = bool(eager) and not study.baseline.flags.get(eager)
    compile_s = _COMPILE_S if is_compiled else 0.0
    return study.engine.space.startup_s + compile_s + _S_PER_GIB * study.checkpoint.weights_gib


def _load_seconds(study: StudyDefinition) -> float:
    workload = study.workload
    if study.traffic and study.traffic.stretches and workload.levels:
        return sum(study.traffic.stretches[0].seconds / load.amount for load in workload.levels)
    level_s = workload.duration or (_BRIEF_LEVEL_S if study.confirm else _LEVEL_S)
    searched = _SEARCHED_RATES if workload.request_rate else _SEARCHED_LEVELS
    return (len(workload.levels) or searched) * level_s
