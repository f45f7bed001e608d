"""Which needs a result answers. Only results for the same needs are ranked against each other.

The queue stores these digests, so a change to what they hash parts new jobs from old ones.
"""

import json
from typing import Any

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.files import digest
from tuner.core.json_keys import head_of
from tuner.engines.registry import ENGINES
from tuner.jobs.records import Submission
from tuner.results.reading import result_in
from tuner.results.result import Result
from tuner.spec.workload import FILES

# They say where requests are read from and how long they are measured, not what is sent.
_NOT_SENT = (*FILES, "prompt_field", "ignore_fields", "time_unit", "preset", "duration")


def needs_digest(result: Result) -> str:
    """Where two results have the same, either one's config will do for the other's user."""
    spec, best, gate = result.spec, result.best_trial, result.quality_gate
    is_lossy = bool(spec.allow_lossy or (best and best.lossy))
    workload = result.workload.model_dump(mode="json")
    return digest(
        {
            **result.model_dump(include={"revision", "prompts_digest", "slo", "objectives", "prefer"}),
            "workload": {key: value for key, value in workload.items() if key not in _NOT_SENT},
            "devices": [spec.max_devices, spec.max_nodes],
            "features": _features(result),
            "takes_away": best.takes_away if best else [],
            "lossy": is_lossy,
            "quality": [gate.max_drop, gate.min_agreement] if is_lossy and gate else None,
        }
    )


def config_digest(result: Result, config: Config) -> str:
    """Of that config for those needs."""
    device = result.device
    identity = result.flags.identity(result.flags.measured_part(config))
    return digest([result.model, device.name, round(device.memory_gib), needs_digest(result), identity])


def best_digest(result: Result) -> str:
    return config_digest(result, result.best.config) if result.best else ""


def retuned_digest(submission: Submission) -> str:
    """The `best_digest` of the result that a retune checks. Any other job has none."""
    if submission.kind != "retune":
        return ""
    try:
        return best_digest(result_in(json.dumps(submission.content).encode(), "the result.json"))
    except BadInput:  # the job itself says what is wrong with its result
        return ""


def _features(result: Result) -> dict[str, Any]:
    """The spec's flags that say what is served and not how fast, such as the context, tools and adapters."""
    known = ENGINES[result.engine.kind].command_line.known_flags

    def is_feature(name: str) -> bool:
        flag = result.flags[name]
        is_for_speed = flag.is_tunable or (flag.choices and not flag.takes_away)
        return name in known and not is_for_speed and not result.flags.is_serving(name)

    flags = result.flags.without_defaults(result.spec.engine.flags)
    return {name: value for name, value in flags.items() if is_feature(head_of(name))}
