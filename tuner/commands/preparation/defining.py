"""Combines a spec with what a node holds into a study's definition."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.core import secrets
from tuner.core.files import digest
from tuner.core.goal import Goal
from tuner.core.records import Config
from tuner.devices.device import Device, DeviceKind
from tuner.engines import flag_rules
from tuner.engines.build import Build
from tuner.engines.default_space import default_space
from tuner.engines.fitting import Fitted, fit_to_build
from tuner.engines.kinds import KINDS
from tuner.engines.situation import Situation
from tuner.models.checkpoint import Checkpoint
from tuner.search.definition import Definition, SearchSpace, devices_needed
from tuner.spec.domains import Domain, extremes
from tuner.spec.schema import Search, Spec
from tuner.spec.workload import Workload, complete_workload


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


@dataclass(frozen=True)
class Inventory:
    """What a study's nodes were found to hold."""

    device: Device
    capacity: int
    host_cores: int
    build: Build
    checkpoint: Checkpoint
    alternatives: dict[str, Checkpoint] = field(default_factory=dict)


def define(
    spec: Spec, found: Inventory, *, folder: str, model: str, config: Config, referenced: Mapping[str, str]
) -> Definition:
    kind, checkpoint = found.device.kind, found.checkpoint
    fitted = fit_to_build(spec, config, found.build, checkpoint.rope_theta)
    baseline = flag_rules.measured_part(fitted.config)
    situation = Situation(
        baseline=baseline,
        build=found.build,
        checkpoint=checkpoint,
        lightest_gib=min(each.weights_gib for each in (checkpoint, *found.alternatives.values())),
        kind=kind,
        max_devices=width_allowed(spec, baseline, kind, found.capacity),
        host_cores=found.host_cores,
        workload=_workload(spec, model, baseline, found.device, checkpoint),
        goal=Goal(slo=spec.slo, objectives=spec.objectives, prefer=spec.prefer),
        allow_lossy=spec.allow_lossy,
    )
    search = _space(situation, fitted, list(found.alternatives))
    return Definition(
        name=spec.name,
        folder=folder,
        model=model,
        checkpoint=checkpoint,
        alternatives=found.alternatives,
        device=kind,
        driver=found.device.driver,
        max_devices=situation.max_devices,
        build=found.build,
        workload=situation.workload,
        baseline=baseline,
        serving=Config(
            flags=_without(fitted.config.flags, baseline.flags), env=_without(fitted.config.env, baseline.env)
        ),
        references_digest=_references_digest(baseline, referenced, spec._literals),
        search=search,
        goal=situation.goal,
        budget=spec.budget,
        sampler=spec.sampler,
        confirm=spec.confirm,
        output_check=spec.output_check,
        seed=spec.seed,
        spec=spec.model_dump(mode="json", exclude_defaults=True),
        notes=[
            *fitted.notes,
            *_widths_left_out(search, situation),
            *_context_out_of_reach(search, situation),
        ],
    )


def width_allowed(spec: Spec, baseline: Config, kind: DeviceKind, capacity: int) -> int:
    """The most devices that a trial may use. A baseline that needs more is refused."""
    allowed = min(spec.max_devices or capacity, capacity)
    if (needed := devices_needed(spec.engine.kind, kind, baseline, allowed)) > allowed:
        limit = "max_devices allows" if allowed < capacity else "the largest node has"
        widening = (name for name in flag_rules.PARALLEL_FLAGS if baseline.flags.get(name, 1) > 1)
        place = ("engine", "flags", next(widening, "tensor-split"))
        raise spec._error(place, f"needs {needed} x {kind}, and {limit} {allowed}.")
    return allowed


def _space(situation: Situation, fitted: Fitted, alternatives: list[str]) -> SearchSpace:
    own, catalog = fitted.search or Search(defaults=True), situation.build.flags
    usual = default_space(situation, [*fitted.pins, *own.flags, *own.env]) if own.defaults else SearchSpace()
    checkpoints: dict[str, Domain] = {flag_rules.CHECKPOINT: [None, *alternatives]} if alternatives else {}
    return SearchSpace(
        flags=checkpoints | usual.flags | own.flags,
        env=usual.env | own.env,
        first_guesses=[*({flag_rules.CHECKPOINT: name} for name in alternatives), *usual.first_guesses],
        can_share_cache=not catalog or "kv-unified" in catalog,
    )


def _widths_left_out(search: SearchSpace, situation: Situation) -> Iterator[str]:
    for name in () if situation.kind.is_cpu else flag_rules.PARALLEL_FLAGS:
        widest = max((n for n in extremes(search.flags.get(name, [])) if isinstance(n, int)), default=0)
        if widest > situation.max_devices:
            yield (
                f"--{name} is searched only up to {situation.max_devices}: a trial can have no more devices."
            )


def _context_out_of_reach(search: SearchSpace, situation: Situation) -> Iterator[str]:
    flag, goal = KINDS[situation.build.kind].context_flag, situation.goal
    searched = extremes(search.flags.get(flag, []))
    own = flag_rules.stated_context(situation.baseline.flags)
    lengths = [n if isinstance(n, int) and n > 0 else situation.checkpoint.context for n in (own, *searched)]
    if all(lengths) and (longest := max(filter(None, lengths))) < goal.slo.get("context", 0):
        yield f"No config can meet the SLO on context: the longest in the space is {longest:,} tokens."
    elif "context" in goal.objectives and search.flags and not searched:
        yield f"context is an objective, but {flag} is not searched. Add it under search.flags."


def _workload(spec: Spec, model: str, baseline: Config, device: Device, checkpoint: Checkpoint) -> Workload:
    extended = flag_rules.extends_context(baseline)
    limits = [None if extended else checkpoint.context, flag_rules.stated_context(baseline.flags)]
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
