"""How long a study is likely to take, guessed from typical times."""

import math
from typing import NamedTuple

from tuner.results.result import DeviceTime
from tuner.search.sampler import INFORMED
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.time_budget import RESERVED_LAUNCHES

_COMPILE_S = 120.0
_S_PER_GIB = 2.0  # to load the weights
_STOP_S = 5.0
_SEARCHED_LEVELS, _SEARCHED_RATES = 4, 6
_LEVEL_S, _BRIEF_LEVEL_S = 45.0, 25.0
# Medians of benchmarks/device_time.
_USUAL_TRIALS, _USUAL_RELAUNCHES = 11, 3


class Expected(NamedTuple):
    most_trials: int
    longest_s: float  # on the clock, if all of them run
    likely_trials: int
    device_time: DeviceTime  # with those, at the baseline's width


def expected_length(study: StudyDefinition) -> Expected:
    space, width = Space(study), study.devices_for(study.baseline)
    start_s, load_s = _startup_seconds(study), _load_seconds(study)
    launch_s = start_s + load_s + _STOP_S
    side_by_side = max(1, study.max_devices // width)
    relaunches, soak_s, confirming_s = 0, 0.0, 0.0
    if study.confirm:
        relaunches = _USUAL_RELAUNCHES if space.dimensions else 1
        soak_s = study.soak_s
        confirming_s = (RESERVED_LAUNCHES if space.dimensions else 1) * launch_s + soak_s
    limit_s = study.budget.time or math.inf
    # The first two trials come before the time that is kept for the confirmation.
    affordable = max(1, min(2, limit_s / launch_s), (limit_s - confirming_s) / launch_s * side_by_side)
    most = int(min(study.budget.trial_limit or math.inf, space.size_with_baseline, affordable))
    longest_s = min(limit_s, (1 + math.ceil((most - 1) / side_by_side)) * launch_s + confirming_s)
    usual = _USUAL_TRIALS + (study.budget.explain if study.confirm else 0)
    likely = min(most, usual) if study.budget.stop_early and study.sampler == INFORMED else most
    parts = {
        "startup_s": likely * start_s,
        "load_s": likely * load_s,
        "confirmation_s": relaunches * (start_s + load_s) + soak_s,
        "idle_s": (likely + relaunches) * _STOP_S,
    }
    within_the_budget = min(1, limit_s * side_by_side / sum(parts.values()))
    parts = {name: math.floor(seconds * width * within_the_budget) for name, seconds in parts.items()}
    return Expected(most, longest_s, likely, DeviceTime(total_s=sum(parts.values()), **parts))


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
