"""Before the first trial: finds the devices, the engine and the model on each node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner import secrets
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build, find_build
from tuner.engines.vllm_launch import other_models
from tuner.errors import MachineFault, ModelUnavailable, TunerError
from tuner.models.checkpoint import Checkpoint
from tuner.models.fetch import Wanted, fetch
from tuner.records import Config, Stop
from tuner.results.result import Result
from tuner.results.scripts import shell_command
from tuner.running.defining import define, users_config
from tuner.running.progress import Clock, Progress, StoppedEarly
from tuner.running.selection import device_labels, model_labels, select_kinds
from tuner.search.definition import Definition
from tuner.spec.domains import extremes
from tuner.spec.schema import Spec
from tuner.version import __version__
from tuner.workers.cluster import Cluster
from tuner.workers.nodes import Node, survey_node


@dataclass
class Site:
    """A node that is ready for a study's trials."""

    build: Build
    checkpoint: Checkpoint
    devices: list[Device]
    capacity: int
    other_models: dict[str, str] = field(default_factory=dict)


@dataclass(repr=False)
class Plan:
    spec: Spec
    definition: Definition
    sites: dict[Node, Site]
    referenced: dict[str, str]


class Preparation:
    def __init__(self, cluster: Cluster, progress: Progress) -> None:
        self._cluster, self._progress = cluster, progress
        self._nodes: list[Node] = []

    def plan(self, spec: Spec, referenced: dict[str, str], clock: Clock) -> list[Plan | Result]:
        """A plan for each model and kind of device, or the result of one whose model can't be had."""
        self._nodes = self._nodes or self._survey(clock)
        present = {d.kind.identity: d.kind for node in self._nodes for d in node.survey.devices}
        usable = [kind for kind in present.values() if self._nodes_with(spec, kind)]
        kinds = select_kinds(spec, usable)
        nodes = list(dict.fromkeys(node for kind in kinds for node in self._nodes_with(spec, kind)))
        builds: dict[Node, Build] = self._on_each(nodes, clock, find_build, spec.engine, referenced)
        if spec.device == ["auto"] and all(build.is_for_cpu for build in builds.values()):
            kinds = [kind for kind in usable if kind.is_cpu and any(n.devices_of(kind) for n in builds)]
        plans: list[Plan | Result] = []
        for model, model_label in zip(spec.model, model_labels(spec.model), strict=True):
            for kind, device_label in zip(kinds, device_labels(kinds), strict=True):
                ready = {node: builds[node] for node in self._nodes_with(spec, kind) if node in builds}
                if ready:
                    folder = f"{model_label}--{device_label}"
                    plans.append(self._plan_one(spec, model, kind, folder, ready, dict(referenced), clock))
        return plans

    def _survey(self, clock: Clock) -> list[Node]:
        surveys = self._on_each(self._cluster.nodes(), clock, survey_node)
        for node, survey in surveys.items():
            if survey.tuner_version != __version__:
                message = f"{survey.hostname} has tuner {survey.tuner_version}, and this is {__version__}."
                raise MachineFault(f"{message} Install the same version on every node.")
            node.survey = survey
        return list(surveys)

    def _nodes_with(self, spec: Spec, kind: DeviceKind) -> list[Node]:
        return [node for node in self._nodes if self._capacity(spec, node, kind)]

    def _capacity(self, spec: Spec, node: Node, kind: DeviceKind) -> int:
        return min(self._cluster.capacity(node, kind), len(_allowed_devices(spec, node, kind)))

    def _plan_one(
        self,
        spec: Spec,
        model: str,
        kind: DeviceKind,
        folder: str,
        builds: dict[Node, Build],
        referenced: dict[str, str],
        clock: Clock,
    ) -> Plan | Result:
        first = next(iter(builds))
        config = users_config(spec, first.survey.tuning_env, referenced)
        nodes = self._agreeing(
            first, {node: build.identity for node, build in builds.items()}, "engine build"
        )
        try:
            checkpoints = self._fetch(nodes, model, config, referenced, clock)
            sites = {
                node: Site(
                    builds[node], found, _allowed_devices(spec, node, kind), self._capacity(spec, node, kind)
                )
                for node, found in checkpoints.items()
            }
            self._fetch_other_models(spec, sites, config, referenced, clock)
        except ModelUnavailable as error:
            self._progress.warning(f"{model} is left out: {error}")
            stop = Stop(reason="hopeless", message=f"no flag can mend this: model_unavailable: {error}")
            command = shell_command(builds[first].command, model, config)
            return Result(verdict="nothing_works", name=spec.name, model=model, stop=stop, reproduce=command)
        site = next(iter(sites.values()))
        definition = define(
            spec,
            folder=folder,
            model=model,
            checkpoint=site.checkpoint,
            device=site.devices[0],
            capacity=max(each.capacity for each in sites.values()),
            build=site.build,
            config=config,
            referenced=referenced,
        )
        return Plan(spec, definition, sites, referenced)

    def _fetch(
        self, nodes: list[Node], model: str, config: Config, referenced: dict[str, str], clock: Clock
    ) -> dict[Node, Checkpoint]:
        """The first node that has the model settles its revision, and the others fetch that one."""
        wanted, env = _wanted(model, config, referenced)
        is_folder = model.startswith(("/", ".", "~"))
        found = self._on_each(nodes if is_folder else nodes[:1], clock, fetch, wanted, env)
        first, checkpoint = next(iter(found.items()))
        if not is_folder and len(nodes) > 1:
            if checkpoint.source == "huggingface":
                wanted = wanted.model_copy(update={"revision": checkpoint.revision})
            found |= self._on_each(nodes[1:], clock, fetch, wanted, env, need_one=False)
        same = self._agreeing(
            first, {node: each.revision for node, each in found.items()}, f"copy of {model}"
        )
        return {node: found[node] for node in same}

    def _fetch_other_models(
        self, spec: Spec, sites: dict[Node, Site], config: Config, referenced: dict[str, str], clock: Clock
    ) -> None:
        searched = spec.search.flags if spec.search else {}
        settings = [config.flags, *({name: v} for name, domain in searched.items() for v in extremes(domain))]
        for name in dict.fromkeys(name for flags in settings for name in other_models(flags)):
            wanted, env = _wanted(name, config, referenced)
            is_tokenizer = any(flags.get("tokenizer") == name for flags in settings)
            revision = config.flags.get("tokenizer-revision") if is_tokenizer else None
            changes = {"revision": revision, "weights": not is_tokenizer, "tokenizer": is_tokenizer}
            found = self._on_each(list(sites), clock, fetch, wanted.model_copy(update=changes), env)
            for node in list(sites):
                if node in found:
                    sites[node].other_models[name] = found[node].path
                else:
                    del sites[node]

    def _agreeing(self, first: Node, facts: dict[Node, Any], what: str) -> list[Node]:
        for node in facts:
            if facts[node] != facts[first]:
                names = node.survey.hostname, first.survey.hostname
                self._progress.warning(f"{names[0]} is left out: its {what} differs from {names[1]}'s.")
        return [node for node in facts if facts[node] == facts[first]]

    def _on_each(
        self,
        nodes: Sequence[Node],
        clock: Clock,
        work: Callable[..., Any],
        *arguments: Any,
        need_one: bool = True,
    ) -> dict[Node, Any]:
        """Runs `work` on all nodes at once. One where it fails is left out, unless it fails on all."""
        jobs = [self._cluster.start(node, work, *arguments) for node in nodes]
        values: dict[Node, Any] = {}
        errors: dict[Node, TunerError] = {}
        try:
            while jobs:
                if stop := clock.stop():
                    raise StoppedEarly(stop)
                for job, update in list(self._cluster.poll(jobs, 0.2)):
                    for phase in update.phases:
                        self._progress.preparing(phase)
                    if update.error:
                        errors[job.node] = update.error
                    elif update.done:
                        values[job.node] = update.value
                    jobs = [other for other in jobs if other is not job or not update.done]
        finally:
            self._cluster.cancel(jobs)
        if need_one and not values:
            raise errors[nodes[0]]
        for node, error in errors.items():
            self._progress.warning(f"the node at {node.address} is left out: {error}")
        return {node: values[node] for node in nodes if node in values}


def _allowed_devices(spec: Spec, node: Node, kind: DeviceKind) -> list[Device]:
    restriction = None if kind.is_cpu else spec.engine.env.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in (restriction or "").split(",")]
    return [d for d in node.devices_of(kind) if restriction is None or any(map(d.answers_to, names))]


def _wanted(model: str, config: Config, referenced: dict[str, str]) -> tuple[Wanted, dict[str, str]]:
    flags, env = secrets.resolve([config.flags, config.env], referenced)
    if isinstance(flags.get("hf-token"), str):
        env["HF_TOKEN"] = flags["hf-token"]
    wanted = Wanted(
        model=model,
        revision=flags.get("revision"),
        download_dir=flags.get("download-dir"),
        modelscope=env.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true"),
        weights=flags.get("load-format") != "dummy",
        tokenizer="tokenizer" not in flags,
    )
    return wanted, env
