"""How long a study is likely to take. It is a guess from typical start-up and load times."""

import math

from tuner.analysis.pacing import RESERVED_LAUNCHES
from tuner.search.definition import Definition
from tuner.search.space import Space

_COMPILE_S, _S_PER_GIB = 120.0, 2.0
_SEARCHED_LEVELS, _LEVEL_S = 6, 45.0


def expected(study: Definition) -> tuple[int, float]:
    """Its trials, and the seconds that they and the confirmation take."""
    space, workload = Space(study), study.workload
    eager = study.engine.flags.named_for("eager")
    is_compiled = bool(eager) and not study.baseline.flags.get(eager)
    start_s = (
        study.engine.space.startup_s + _COMPILE_S * is_compiled + _S_PER_GIB * study.checkpoint.weights_gib
    )
    launch_s = start_s + (len(workload.levels) or _SEARCHED_LEVELS) * (workload.duration or _LEVEL_S)
    side_by_side = max(1, study.max_devices // study.devices_for(study.baseline))
    confirming_s = RESERVED_LAUNCHES * launch_s * (study.confirm and bool(space.dimensions))
    limit_s = study.budget.time or math.inf
    affordable = max(1, (limit_s - confirming_s) / launch_s * side_by_side)
    trials = int(min(study.budget.trial_limit or math.inf, space.size + bool(space.dimensions), affordable))
    return trials, min(limit_s, (1 + math.ceil((trials - 1) / side_by_side)) * launch_s + confirming_s)
