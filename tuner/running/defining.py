"""Combines a spec with what a node holds into a study's definition."""

import os
from collections.abc import Mapping
from typing import Any

from tuner import secrets
from tuner.devices.device import Device
from tuner.engines import vllm_flags
from tuner.engines.build import Build
from tuner.files import digest
from tuner.models.checkpoint import Checkpoint
from tuner.records import Config
from tuner.search.defaults import default_space
from tuner.search.definition import Definition, SearchSpace
from tuner.search.goal import Goal
from tuner.spec.schema import Spec
from tuner.spec.workload import Workload, complete_workload

_LONGER_CONTEXT = ("hf-overrides", "rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN")


def referenced_values(spec: Spec) -> dict[str, str]:
    """The value behind each ${NAME} in the spec."""
    values = {}
    for section, content in (("engine", spec.engine), ("search", spec.search)):
        for key, entries in content.model_dump().items() if content else ():
            for inner, entry in entries.items() if isinstance(entries, dict) else [("", entries)]:
                for name in secrets.references(entry):
                    if name not in spec._literals and name not in os.environ:
                        place = (section, key, inner) if inner else (section, key)
                        raise spec._error(place, f"refers to ${{{name}}}, which is not set. Export it first.")
                    values[name] = spec._literals.get(name) or os.environ[name]
    return values


def users_config(spec: Spec, ambient: Mapping[str, str], referenced: dict[str, str]) -> Config:
    """What the user runs today, with the variables that their shell gives it. Adds to `referenced`."""
    inherited = {name: value for name, value in sorted(ambient.items()) if name not in spec.engine.env}
    return Config(flags=spec.engine.flags, env=secrets.conceal(inherited, referenced) | spec.engine.env)


def define(
    spec: Spec,
    *,
    folder: str,
    model: str,
    checkpoint: Checkpoint,
    device: Device,
    capacity: int,
    build: Build,
    config: Config,
    referenced: Mapping[str, str],
) -> Definition:
    baseline, kind = vllm_flags.measured_part(config), device.kind
    max_devices = min(spec.max_devices or capacity, capacity)
    if not kind.is_cpu and (needed := vllm_flags.device_count(baseline)) > max_devices:
        limit = "max_devices allows" if max_devices < capacity else "the largest node has"
        flag = next(name for name in vllm_flags.PARALLEL_FLAGS if baseline.flags.get(name, 1) > 1)
        raise spec._error(("engine", "flags", flag), f"needs {needed} x {kind}, and {limit} {max_devices}.")
    searched = spec.search and SearchSpace(flags=spec.search.flags, env=spec.search.env)
    return Definition(
        name=spec.name,
        folder=folder,
        model=model,
        checkpoint=checkpoint,
        device=kind,
        driver=device.driver,
        max_devices=max_devices,
        build=build,
        workload=_workload(spec, model, baseline, device, checkpoint),
        baseline=baseline,
        serving=Config(flags=_without(config.flags, baseline.flags), env=_without(config.env, baseline.env)),
        references_digest=_references_digest(baseline, referenced, spec._literals),
        search=searched or default_space(spec, baseline, kind, checkpoint, max_devices),
        goal=Goal(slo=spec.slo, objectives=spec.objectives, prefer=spec.prefer),
        budget=spec.budget,
        confirm=spec.confirm,
        output_check=spec.output_check,
        seed=spec.seed,
        spec=spec.model_dump(mode="json", exclude_defaults=True),
    )


def _workload(spec: Spec, model: str, baseline: Config, device: Device, checkpoint: Checkpoint) -> Workload:
    length = baseline.flags.get("max-model-len")
    extended = any(name.partition(".")[0] in _LONGER_CONTEXT for name in (*baseline.flags, *baseline.env))
    limits = [None if extended else checkpoint.context, length if isinstance(length, int) else None]
    context = min((limit for limit in limits if limit and limit > 0), default=None)
    workload = complete_workload(spec.workload, context, on_cpu=device.kind.is_cpu)
    needed = workload.longest_request
    if context and needed > context:
        raise spec._error(
            ("workload", "input_tokens" if spec.workload.input_tokens else "output_tokens"),
            f"a request takes {needed:,} tokens, more than the {context:,} that {model} can hold. "
            "Shorten the workload, or choose a model with a longer context.",
        )
    return workload


def _without(whole: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in whole.items() if name not in part}


def _references_digest(baseline: Config, referenced: Mapping[str, str], literals: Mapping[str, str]) -> str:
    """A new token is the same study, but ${KV_DTYPE} with a new value is not."""
    settings = {**baseline.flags, **baseline.env}
    names = secrets.references(
        [value for name, value in settings.items() if not secrets.is_secret_name(name)]
    )
    telling = {n: referenced[n] for n in names if not secrets.is_secret_name(n) and n not in literals}
    return digest(telling, 6) if telling else ""
