"""What a spec would do, and whether its baseline fits. Nothing is launched."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from tuner.api.plan.baseline import canonical, translated, unknown_flags, with_sizes_resolved
from tuner.api.plan.duration import too_little_time
from tuner.api.plan.engine_here import as_specified, build_here
from tuner.api.plan.space import (
    defaults_entry,
    narrowest_layout,
    notes_on_the_space,
    origin_of_defaults,
    search_entries,
)
from tuner.api.plan.targets import Target, targets
from tuner.api.references import available_values
from tuner.core import secrets
from tuner.core.channel import Channel
from tuner.core.config import Config
from tuner.core.errors import BadInput, ModelUnavailable, TunerError
from tuner.core.flags import CHECKPOINT
from tuner.devices.device import Device
from tuner.devices.vendors import DESCRIBED
from tuner.engines.defaults import Defaults
from tuner.engines.memory import MemoryEstimate
from tuner.engines.named_files import other_models
from tuner.engines.registry import ENGINES
from tuner.engines.specs import as_loaded
from tuner.execution.checkpoints import fetch, find_relatives
from tuner.execution.cluster_survey import survey_cluster
from tuner.execution.engine_answers import EngineAnswers
from tuner.execution.in_process import InProcessExecutor
from tuner.execution.nodes import Node, survey_node
from tuner.models.checkpoint import Checkpoint
from tuner.models.stored_size import has_real_size
from tuner.models.wanted import Relatives
from tuner.search.space import Space
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition, devices_needed
from tuner.study.plan import Downloads, Site
from tuner.study.preparation.asking import Resolvers, defaults_of
from tuner.study.preparation.capacity import Capacity, room_for, room_problem
from tuner.study.preparation.definition import Inventory, define, users_config
from tuner.study.preparation.downloads import alternatives_of, wanted_for
from tuner.study.preparation.flag_values import with_checked_values
from tuner.study.preparation.relatives import relatives_of
from tuner.study.preparation.requests import requests_by_model

_UNSEEN = Checkpoint(source="folder", path="", revision="", weights_gib=0)
_USUAL_CORES = 8  # to each accelerator, on a host that is not this one


def plan(
    spec: Spec | SpecSource,
    *others: Spec | SpecSource,
    device: str | None = None,
    device_memory: float | None = None,
    device_count: int | None = None,
    devices_per_node: int | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> list[dict[str, Any]]:
    """An entry per model and kind of device, as one run of these specs has them.

    The options stand in for devices that are not here.
    """
    if device_memory is not None and not 0 < device_memory < 100_000:
        raise BadInput("--device-memory: expected the GiB of one device, such as 80.")
    for name, count in (("--device-count", device_count), ("--devices-per-node", devices_per_node)):
        if count is not None and count < 1:
            raise BadInput(f"{name}: expected 1 or more.")
    if several := re.fullmatch(r"([1-9]\d*) ?[x*\u00d7] ?(\S.*)", device or ""):
        device, device_count = several[2], device_count or int(several[1])
    specs = [as_loaded(each) for each in (spec, *others)]
    with TemporaryDirectory() as scratch, closing(InProcessExecutor()) as executor:
        resolvers, studies = Resolvers(executor), []
        for each in specs:
            planner = _Planner(each, resolvers, Path(scratch), on_progress)
            chosen = targets(
                each, planner.config, planner.node, device, device_memory, device_count, devices_per_node
            )
            studies += [(planner, model, target) for model in each.model for target in chosen]
        sharers = Counter(target.kind.identity for *_, target in studies)
        return [
            planner.study(model, target, sharers[target.kind.identity]) for planner, model, target in studies
        ]


class _Planner:
    def __init__(
        self, spec: Spec, resolvers: Resolvers, scratch: Path, on_progress: Callable[[str], None]
    ) -> None:
        self.spec, self._resolvers, self._scratch = spec, resolvers, scratch
        self._own = requests_by_model(spec, on_progress)
        self._channel = Channel(dict(os.environ))
        self.node = Node("", "", None)
        self.node.survey = survey_node(self._channel)
        available = available_values(spec)
        names = secrets.references(spec.model_dump(mode="json", exclude={"quality"}))
        self._referenced = {name: available.get(name, "") for name in names}
        unset = [name for name in names if name not in available]
        self._warnings = [f"${{{name}}} is not set. Export it before the run." for name in unset]
        if spec.engine.container.is_pod:
            self._survey_the_cluster()
        self._warnings += [f"A device can't be used: {problem}." for problem in self.node.survey.problems]
        self._build = build_here(self._channel, spec.engine, self._referenced) or as_specified(spec.engine)
        typed = users_config(spec, self.node.survey.tuning_env, self._referenced)
        flags = dict(canonical(ENGINES[spec.engine.kind], name, value) for name, value in typed.flags.items())
        self.config = Config(flags=flags, env=typed.env)
        self._looked_up: dict[str, tuple[Checkpoint, str]] = {}

    def _survey_the_cluster(self) -> None:
        try:
            self.node.survey = survey_cluster(
                self._channel, self.spec.engine, self.spec.device, self._referenced
            )
        except TunerError as error:
            self._warnings.append(f"The cluster was not read: {error}")

    def study(self, model: str, target: Target, sharers: int) -> dict[str, Any]:
        """`sharers` counts the studies that take turns on its devices."""
        checkpoint, trouble = self._look_up(model)
        needed = devices_needed(self.spec.engine.kind, target.kind, self.config, 1)
        capacities = target.capacities(self.spec, needed)
        room = room_for(self.spec, self.config, target.kind, capacities)
        study = self._define(model, checkpoint, target, room, Relatives())
        wanted, env = wanted_for(self.spec.engine, model, self.config, self._referenced)
        relatives = relatives_of(
            self.spec, study, wanted, lambda sought: find_relatives(self._channel, sought, env)
        )
        answers = self._answers(study, target)
        defaults = defaults_of(self._build, target.kind, answers)
        config, changes = translated(self.spec, self.config, study, defaults)
        study = self._define(model, checkpoint, target, room, relatives, defaults, config)
        found = study.engine.memory.estimate(study, with_sizes_resolved(study, self._referenced))
        if answers and defaults.source == "engine":
            study = self._as_the_engine_says(study, answers, found)
            found.warnings += changes
        else:
            found.warnings += changes or unknown_flags(study.engine, self.spec)
        if defaults.source != "none":
            found.notes.append(origin_of_defaults(study))
        found.notes += notes_on_the_space(study, self.spec)
        if problem := room_problem(self.spec, target.kind, room):
            found.refuse(f"The baseline {problem}")
        found.warnings += _nodes_left_out(self.spec, capacities)
        if found.fits is False:
            found.warnings += narrowest_layout(study)
        found.warnings += [*_cache_too_small(study, found), *study.notes, *_unknowns(study, target, trouble)]
        found.warnings += [*too_little_time(study, sharers), *dict.fromkeys(self._warnings)]
        device = {"vendor": study.device.vendor, "name": study.device.name, "count": room.max_devices}
        return {
            "name": study.name,
            "model": study.model,
            "engine": study.build.kind,
            "device": device | {"memory_gib": study.device.memory_gib or None},
            "nodes": max(room.nodes, math.ceil(room.devices / room.capacities[0])),
            "max_nodes": len(room.capacities),
            **_figures(found),
            "defaults": defaults_entry(study),
            "alternatives": list(_alternatives(study)),
            "drafts": [
                {"model": name, "download_gib": each.weights_gib} for name, each in study.drafts.items()
            ],
            **search_entries(study, sharers),
        }

    def _answers(self, study: StudyDefinition, target: Target) -> EngineAnswers | None:
        """The engine can only speak of the devices that it finds, and of a config that it can read."""
        checkpoint = study.checkpoint
        if checkpoint.config_json:
            folder = Path(mkdtemp(dir=self._scratch))
            (folder / "config.json").write_text(json.dumps(checkpoint.config_json))
            checkpoint = checkpoint.model_copy(update={"path": str(folder)})
        if target.pool is None or not checkpoint.path:
            return None
        site = Site(self._build, target.pool, Downloads(checkpoint))
        return self._resolvers.answers(
            self.node, site, study.baseline, self._referenced, study.devices_per_node
        )

    def _as_the_engine_says(
        self, study: StudyDefinition, answers: EngineAnswers, found: MemoryEstimate
    ) -> StudyDefinition:
        try:
            study = with_checked_values(study, self.spec, answers.refusals)
        except BadInput as error:
            for mistake in str(error).splitlines()[:-1]:  # the last line is of a run
                found.refuse(mistake)
            return study
        # A draft or an adapter is not downloaded for a plan, so the engine would miss it.
        if not other_models(study.flags, study.baseline.flags) and (why := answers.refusal(study.baseline)):
            found.refuse(f"The engine refuses the baseline, and names only the first fault: {why}")
        return study

    def _define(
        self,
        model: str,
        checkpoint: Checkpoint,
        target: Target,
        room: Capacity,
        relatives: Relatives,
        defaults: Defaults | None = None,
        config: Config | None = None,
    ) -> StudyDefinition:
        spec, capacities = self.spec, room.capacities
        if room_problem(spec, target.kind, room):  # its memory is estimated all the same
            spec = spec.model_copy(update={"max_devices": None, "max_nodes": room.nodes})
            capacities = [math.ceil(room.devices / room.nodes)] * room.nodes
        host_cores, shared_gib = _USUAL_CORES, target.kind.memory_gib * capacities[0]
        if target.is_here:
            host_cores, shared_gib = len(self.node.survey.cores), self.node.survey.shared_gib
        listed = {name: self._look_up(name)[0] for name in alternatives_of(spec, model)}
        found = Inventory(
            device=Device(kind=target.kind, index=0, uid=""),
            capacities=capacities,
            host_cores=host_cores,
            shared_gib=shared_gib,
            build=self._build,
            defaults=defaults,
            checkpoint=checkpoint,
            alternatives=listed | relatives.siblings,
            drafts=relatives.drafts,
            notes=relatives.notes,
        )
        return define(
            spec,
            found,
            folder="",
            model=model,
            config=config or self.config,
            referenced=self._referenced,
            own=self._own[model],
        )

    def _look_up(self, model: str) -> tuple[Checkpoint, str]:
        """With what kept it from being read, if anything did."""
        if model not in self._looked_up:
            wanted, env = wanted_for(self.spec.engine, model, self.config, self._referenced)
            try:
                if self.spec.engine.container.is_pod and wanted.model.startswith("/"):
                    raise ModelUnavailable(f"{model} lies in the cluster, and only a run reads it there.")
                found = fetch(
                    self._channel, wanted.model_copy(update={"only_looking": True, "headers": True}), env
                )
                self._looked_up[model] = found, ""
            except ModelUnavailable as error:
                self._looked_up[model] = _UNSEEN, str(error)
                if model not in self.spec.model:
                    self._warnings.append(f"One of the checkpoints to search can't be read: {error}")
        return self._looked_up[model]


def _figures(found: MemoryEstimate) -> dict[str, Any]:
    return {key: round(v, 2) if isinstance(v, float) else v for key, v in asdict(found).items()}


def _alternatives(study: StudyDefinition) -> Iterator[dict[str, Any]]:
    """The baseline on each of the other checkpoints."""
    for name, checkpoint in study.alternatives.items():
        config = Space(study).config({CHECKPOINT: name})
        size = None if checkpoint.source == "folder" else checkpoint.weights_gib
        yield {"model": name, "download_gib": size, **_figures(study.engine.memory.estimate(study, config))}


def _unknowns(study: StudyDefinition, target: Target, trouble: str) -> Iterator[str]:
    checkpoint = study.checkpoint
    if trouble:
        yield f"There is no estimate of its memory: {trouble}"
    elif checkpoint.shape is None:
        yield "The model's shapes can't be read from its config, so the KV cache is not estimated."
    elif not has_real_size(checkpoint) and checkpoint.shape.has_known_weights:
        yield "The weights are not all there, so their size is computed from the model's shapes."
    if target.busy:
        busy = f"{target.busy} of the {target.count} devices"
        yield f"Other processes are using {busy}, and a run leaves those alone."
    if not target.kind.memory_gib:
        yield f"No '{target.kind.name}' is here. To see what fits, give --device and --device-memory."
    elif not target.is_here and not target.kind.is_cpu:
        yield f"The device was not read: it is taken to have {target.kind.memory_gib:g} GiB."
    if target.kind.vendor == DESCRIBED and not target.is_here and target.kind.name != "GPU":
        advice = f"Put its vendor before the name, as in 'nvidia {target.kind.name}'."
        yield f"The vendor of '{target.kind.name}' is not known, so no vendor's choices are tried. {advice}"


def _nodes_left_out(spec: Spec, capacities: list[int]) -> Iterator[str]:
    if (nodes := len(capacities)) > spec.max_nodes:
        counted = (
            f"{sum(capacities)} devices are taken to be {nodes} nodes of {capacities[0]} (--devices-per-node)"
        )
        yield f"{counted}, and max_nodes lets a launch use {spec.max_nodes}."


def _cache_too_small(study: StudyDefinition, found: MemoryEstimate) -> Iterator[str]:
    users = max((load.concurrency or 0 for load in study.workload.levels if not load.is_batch), default=0)
    tokens = (found.kv_tokens or 0) * (study.flags.value_for("replicas", study.baseline.flags) or 1)
    held = tokens // study.longest_request
    if found.fits and 0 < held < users:
        yield f"The workload has {users} users, but the KV cache holds {held} of its longest requests."
