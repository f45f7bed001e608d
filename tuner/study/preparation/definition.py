"""Combines a spec with what a node holds into a study's definition."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core import secrets
from tuner.core.config import Config
from tuner.core.files import digest
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.goal import Goal
from tuner.core.harmless import URL, hard_to_guess, is_harmless, is_plain_word
from tuner.core.json_keys import head_of, nested
from tuner.core.traffic import TrafficSummary
from tuner.core.units import plain
from tuner.devices.device import Device
from tuner.engines.build import Build
from tuner.engines.build_fit import Fitted, fit_to_build
from tuner.engines.default_space import default_space
from tuner.engines.defaults import Defaults
from tuner.engines.problem import SearchSpace
from tuner.engines.registry import ENGINES
from tuner.models.checkpoint import Checkpoint
from tuner.spec.concealer import Concealer
from tuner.spec.domains import Domain, extremes
from tuner.spec.schema import Search, Spec
from tuner.spec.workload import Workload
from tuner.storage.definition import StudyDefinition
from tuner.study.preparation.asking import defaults_of
from tuner.study.preparation.capacity import checked_room
from tuner.study.preparation.gate import gate_for
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.plan import describe_traffic, pooling_api

_SPARE_SHARE = 0.75  # the engine's processes talk through the rest


def tuning_variables(spec: Spec, ambient: Mapping[str, str]) -> dict[str, str]:
    """Those of the user's shell that bear on the spec's engine, and that the spec does not set itself."""
    flags = ENGINES[spec.engine.kind].flags
    names = sorted(ambient.keys() - spec.engine.env.keys())
    return {name: ambient[name] for name in names if flags.is_tuning_variable(name)}


def users_config(spec: Spec, ambient: Mapping[str, str], referenced: dict[str, str]) -> Config:
    """What the user runs today, with the variables that their shell gives it. Adds to `referenced`."""
    inherited = {} if spec.engine.image else tuning_variables(spec, ambient)  # a container inherits none
    concealer = Concealer(ENGINES[spec.engine.kind].has_setting, harmless=spec.engine.harmless)
    env = concealer.env(inherited) | spec.engine.env
    referenced |= concealer.literals
    return Config(flags=spec.engine.flags, env=env)


@dataclass(frozen=True)
class Inventory:
    """What a study's nodes were found to hold."""

    device: Device
    capacities: Sequence[int]  # the devices of each
    host_cores: int
    build: Build
    checkpoint: Checkpoint
    alternatives: dict[str, Checkpoint] = field(default_factory=dict)
    drafts: dict[str, Checkpoint] = field(default_factory=dict)
    shared_gib: float = 0  # of host memory, for all of a node's trials
    defaults: Defaults | None = None  # None where the engine was not asked
    notes: Sequence[str] = ()  # on what was not looked for


def define(
    spec: Spec,
    found: Inventory,
    *,
    folder: str,
    model: str,
    config: Config,
    referenced: Mapping[str, str],
    own: OwnTraffic | None = None,
) -> StudyDefinition:
    kind, fitted = found.device.kind, fit_to_build(spec, config, found.build, found.checkpoint.rope_theta)
    room = checked_room(spec, fitted.config, kind, found.capacities)
    flags = ENGINES[spec.engine.kind].flags
    baseline = flags.measured_part(room.baseline, kind.variable)
    serving_flags = {name: v for name, v in room.baseline.flags.items() if name not in baseline.flags}
    serving_env = {name: v for name, v in room.baseline.env.items() if name not in baseline.env}
    workload, traffic = _workload(spec, model, baseline, found, own)
    quality = gate_for(spec, workload, baseline)
    study = StudyDefinition(
        **spec.model_dump(include={"name", "allow_lossy", "sampler", "confirm", "output_check", "seed"}),
        folder=folder,
        model=model,
        checkpoint=found.checkpoint,
        alternatives=found.alternatives,
        drafts=found.drafts,
        device=kind,
        driver=found.device.driver,
        max_devices=room.max_devices,
        capacities=room.capacities if len(room.capacities) > 1 else [],
        host_cores=found.host_cores,
        offload_gib=_offload_gib(spec, found),
        build=found.build,
        defaults=found.defaults or defaults_of(found.build, kind, None),
        workload=workload,
        traffic=traffic,
        prompts_digest=own and own.digest,
        baseline=baseline,
        serving=Config(flags=serving_flags, env=serving_env),
        references_digest=_references_digest(flags, baseline, referenced),
        concealed=_concealed_settings(flags, baseline, referenced),
        variables_from_files=spec.origin.variables_from_files,
        goal=Goal(slo=spec.slo, objectives=spec.objectives, prefer=spec.prefer),
        budget=spec.budget,
        soak_s=spec.soak,
        gate=quality.gate,
        quality_task=quality.task,
        sends_images=bool(traffic.images or (quality.task and quality.task.has_images)),
        spec=spec.model_dump(mode="json", exclude_defaults=True),
    )
    space = _space(study, fitted).model_copy(update={"tries": list(_tries(study, fitted, spec))})
    study = study.model_copy(update={"search": space})
    notes = [
        *fitted.notes,
        *found.notes,
        *room.notes,
        *_downloaded_each_time(model, found.checkpoint),
        *_never_exported(study),
        *_tries_that_change_nothing(study),
        *_widths_left_out(study),
        *_context_out_of_reach(study),
    ]
    notes += [*traffic.warnings, *_models_not_served(study, traffic), *quality.notes]
    return study.model_copy(update={"notes": notes})


def _offload_gib(spec: Spec, found: Inventory) -> float:
    """Trials run side by side, and a container has shared memory of its own."""
    per_device = found.shared_gib / max(found.capacities)
    if not spec.engine.image:
        return per_device
    own_gib = found.shared_gib if spec.engine.container.is_pod else spec.engine.container.shm_gib
    return min(per_device, _SPARE_SHARE * own_gib)


def _space(study: StudyDefinition, fitted: Fitted) -> SearchSpace:
    own, catalog = fitted.search or Search(defaults=True), study.build.flags
    alternatives = list(study.alternatives)
    usual = default_space(study, [*fitted.pins, *own.flags, *own.env]) if own.defaults else SearchSpace()
    checkpoints: dict[str, Domain] = {CHECKPOINT: [None, *alternatives]} if alternatives else {}
    return SearchSpace(
        flags=checkpoints | usual.flags | own.flags,
        env=usual.env | own.env,
        levers=usual.levers,
        first_guesses=[*({CHECKPOINT: name} for name in alternatives), *usual.first_guesses],
        can_share_cache=not catalog or study.engine.space.shared_cache_flag in catalog,
    )


def _tries(study: StudyDefinition, fitted: Fitted, spec: Spec) -> Iterator[Config]:
    for index, asked in enumerate(fitted.search.tries if fitted.search else ()):
        place = ("search", "try", index)
        # A JSON flag's value replaces all of its keys.
        kept = {n: v for n, v in study.baseline.flags.items() if head_of(n) not in asked.flags.keys() - {n}}
        flags = nested(kept | asked.flags, {head_of(name) for name in (*kept, *asked.flags) if "." in name})
        env = {name: value for name, value in (study.baseline.env | asked.env).items() if value is not None}
        config = Config(flags=flags | study.engine.space.implied_flags(study, flags), env=env)
        unmeasured = ", ".join(name for name in (*asked.flags, *asked.env) if study.flags.is_serving(name))
        if unmeasured:
            raise spec.error(place, f"{unmeasured} changes nothing that is measured. Put it under engine.")
        if not study.has_room_for(config):
            needed = f"it needs {study.devices_for(config)} devices on {study.nodes_for(config)} node(s)"
            raise spec.error(
                place, f"{needed}, and a trial can have {study.max_devices} on {study.max_nodes}."
            )
        yield config


def _downloaded_each_time(model: str, checkpoint: Checkpoint) -> Iterator[str]:
    if not checkpoint.is_kept:
        advice = "To keep it, mount a claim in engine.container.pod, and point HF_HOME at it."
        yield f"Each trial downloads {model} again ({checkpoint.weights_gib:.1f} GiB). {advice}"


def _never_exported(study: StudyDefinition) -> Iterator[str]:
    for name in study.serving.settings:
        if why := study.flags[name].never_exported:
            yield f"{name} is left out of trials and exports: {why}."


def _tries_that_change_nothing(study: StudyDefinition) -> Iterator[str]:
    for number, config in enumerate(study.search.tries, 1):
        if study.flags.identity(config) == study.flags.identity(study.baseline):
            yield f"Config {number} of those to try is the baseline, so it gets no launch of its own."


def _widths_left_out(study: StudyDefinition) -> Iterator[str]:
    for name, domain in study.search.flags.items():
        widest = max((n for n in extremes(domain) if isinstance(n, int)), default=0)
        if study.flags[name].multiplies_devices and widest > study.max_devices and not study.device.is_cpu:
            yield f"--{name} is searched only up to {study.max_devices}: a trial can have no more devices."
        elif study.flags[name].role == "nodes" and widest > study.max_nodes:
            yield f"--{name} is searched only up to {study.max_nodes}: a trial can have no more nodes."


def _context_out_of_reach(study: StudyDefinition) -> Iterator[str]:
    flag, goal, search = study.engine.flags.named_for("context"), study.goal, study.search
    searched = extremes(search.flags.get(flag, []))
    own = study.engine.space.context(study.baseline.flags)
    lengths = [n if isinstance(n, int) and n > 0 else study.checkpoint.context for n in (own, *searched)]
    if all(lengths) and (longest := max(filter(None, lengths))) < goal.slo.get("context", 0):
        yield f"No config can meet the SLO on context: the longest in the space is {longest:,} tokens."
    elif "context" in goal.objectives and search.flags and not searched:
        yield f"context is an objective, but {flag} is not searched. Add it under search.flags."


def _models_not_served(study: StudyDefinition, traffic: TrafficSummary) -> Iterator[str]:
    """A launch asks the server. This only gives notice before it."""
    named = f"{study.model} {json.dumps(study.baseline.flags)}"
    if len(unknown := [name for name in traffic.models if name not in named]) > 1:
        advice = "Serve them with lora-modules or served-model-name, or set workload.ignore_fields to model."
        yield f"The requests name models that the baseline does not: {', '.join(unknown)}. {advice}"
    elif unknown:
        advice = "If it is a LoRA adapter, serve it with lora-modules."
        yield f"Unless the server knows '{unknown[0]}', its requests go to {study.model}. {advice}"


def _workload(
    spec: Spec, model: str, baseline: Config, found: Inventory, own: OwnTraffic | None
) -> tuple[Workload, TrafficSummary]:
    checkpoint, space = found.checkpoint, ENGINES[spec.engine.kind].space
    of_the_model = None if ENGINES[spec.engine.kind].flags.extends_context(baseline) else checkpoint.context
    limits = [of_the_model, space.context(baseline.flags)]
    context = min((limit for limit in limits if limit and limit > 0), default=None)
    pooling = pooling_api(own) or space.pooling_api(checkpoint, baseline.flags)
    workload = spec.completed_workload(context, on_cpu=found.device.kind.is_cpu, pooling=pooling)
    needed = workload.longest_request
    if context and needed > context:
        place = ("workload", spec.workload.length_key)
        problem = f"a request takes {needed:,} tokens, more than the {context:,} that {model} can hold."
        raise spec.error(place, f"{problem} Shorten the workload, or choose a model with a longer context.")
    return workload, describe_traffic(workload, own, context)


def _references_digest(flags: FlagTable, baseline: Config, referenced: Mapping[str, str]) -> str:
    """A new token is the same study, but ${KV_DTYPE} with a new value is not."""
    telling = {}
    for setting, value in (baseline.flags | baseline.env).items():
        bears_on_figures = setting in baseline.flags or flags.is_tuning_variable(setting)
        for name in secrets.references(value):
            text = referenced[name]
            if secrets.is_secret_name(setting) or secrets.is_secret_name(name):
                continue
            if is_harmless(name, text):
                telling[name] = text
            elif is_plain_word(text) or (bears_on_figures and not URL.search(text)):
                telling[name] = hard_to_guess(name, text)
    return digest(telling, 6) if telling else ""


def _concealed_settings(flags: FlagTable, baseline: Config, referenced: Mapping[str, str]) -> dict[str, str]:
    """A hash of each setting that stands behind a reference and bears on the figures."""
    tuning = {name: value for name, value in baseline.env.items() if flags.is_tuning_variable(name)}
    settings = (baseline.flags | tuning).items()
    texts = {name: plain(secrets.resolve(v, referenced)) for name, v in settings if secrets.references(v)}
    return {
        name: hard_to_guess(name, text)
        for name, text in texts.items()
        if not (secrets.is_secret_name(name) or URL.search(text))
    }
