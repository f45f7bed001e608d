"""Turns a spec into a plan for each model and kind of device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tuner.core.errors import MachineFault, ModelUnavailable
from tuner.core.files import digest
from tuner.core.launch import Stop
from tuner.core.version import __version__
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build
from tuner.engines.build_fit import fit_to_build
from tuner.engines.defaults import Defaults
from tuner.engines.registry import ENGINES
from tuner.engines.serve_command import shell_command
from tuner.execution.builds import find_build
from tuner.execution.checkpoints import find_relatives
from tuner.execution.cluster_survey import survey_cluster
from tuner.execution.device_pools import DevicePool, pools_on, undeclared
from tuner.execution.executor import Executor
from tuner.execution.images import prepare_image
from tuner.execution.nodes import Node, survey_node
from tuner.models.wanted import Relatives, Sought
from tuner.results.result import Result
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition, devices_needed
from tuner.study.plan import Plan, Site
from tuner.study.preparation.asking import Resolvers, as_the_engine_says
from tuner.study.preparation.capacity import Capacity, checked_room
from tuner.study.preparation.definition import Inventory, define, tuning_variables, users_config
from tuner.study.preparation.devices import device_labels, device_variables, model_labels, select_kinds
from tuner.study.preparation.downloads import (
    add_relatives,
    download_to,
    fetcher_for,
    wanted_for,
    with_models_inside,
)
from tuner.study.preparation.each_node import EachNode
from tuner.study.preparation.relatives import relatives_of
from tuner.study.progress import Clock, Progress
from tuner.workload.files.own_traffic import OwnTraffic


class Inputs(NamedTuple):
    spec: Spec
    referenced: dict[str, str]  # the value behind each ${NAME}
    own: dict[str, OwnTraffic | None]  # by model


class Preparation:
    def __init__(self, executor: Executor, specs: Sequence[Spec], progress: Progress) -> None:
        self._executor = executor
        self._specs = specs
        self._progress = progress
        self._nodes: list[Node] = []
        self._clusters: dict[str, Node] = {}  # by what was asked of each
        self._builds: dict[str, dict[Node, Build]] = {}  # likewise
        self._resolvers = Resolvers(executor)

    def plan(self, inputs: Inputs, clock: Clock, favoured: DeviceKind | None = None) -> list[Plan | Result]:
        """A plan for each model and kind of device, or the result of one that can't start.

        Where the spec allows the `favoured` kind, the others are left out.
        """
        spec = inputs.spec
        each_node = EachNode(self._executor, self._progress, clock)
        pools = self._pools(spec, inputs.referenced, each_node)

        def pools_of(kind: DeviceKind) -> dict[Node, DevicePool]:
            return {node: pool for node, pool in pools if pool.kind.identity == kind.identity}

        present = list({pool.kind.identity: pool.kind for _, pool in pools}.values())
        kinds = select_kinds(spec, present)
        nodes = list(dict.fromkeys(node for kind in kinds for node in pools_of(kind)))
        vendors = [kind.vendor for kind in kinds]
        builds = self._builds_on(nodes, inputs, vendors, _a_card(spec, pools), each_node)
        if spec.device == ["auto"] and all(build.is_for_cpu for build in builds.values()):
            kinds = [kind for kind in present if kind.is_cpu and pools_of(kind).keys() & builds] or kinds
        if spec.engine.check_flags and not all(build.flags for build in builds.values()):
            self._progress.warning("the engine's help does not list its flags, so they are passed unchecked.")
        labels = dict(zip(kinds, device_labels(kinds), strict=True))
        if favoured:
            kinds = [kind for kind in kinds if kind.identity == favoured.identity] or kinds
        plans: list[Plan | Result] = []
        for model, model_label in zip(spec.model, model_labels(spec.model), strict=True):
            for kind in kinds:
                ready = {
                    node: (builds[node], pool) for node, pool in pools_of(kind).items() if node in builds
                }
                if ready:
                    folder = f"{model_label}--{labels[kind]}"
                    plans.append(_plan_one(each_node, self._resolvers, inputs, model, folder, ready))
                else:
                    stop = Stop(reason="faults", message=f"the engine runs on no node that has a {kind}")
                    plans.append(without_trials(spec, model, stop, device=kind.model_dump()))
        return plans

    def has(self, kind: DeviceKind, inputs: Inputs, clock: Clock) -> bool:
        """It builds and downloads nothing."""
        pools = self._pools(inputs.spec, inputs.referenced, EachNode(self._executor, self._progress, clock))
        return any(pool.kind.identity == kind.identity for _, pool in pools)

    def pull_image(self, inputs: Inputs, clock: Clock) -> None:
        """Onto each node that the spec may use."""
        spec = inputs.spec
        each_node = EachNode(self._executor, self._progress, clock)
        pools = self._pools(spec, inputs.referenced, each_node)
        kinds = [kind.identity for kind in select_kinds(spec, [pool.kind for _, pool in pools])]
        nodes = dict.fromkeys(node for node, pool in pools if pool.kind.identity in kinds)
        each_node.run(list(nodes), prepare_image, spec.engine, inputs.referenced, _a_card(spec, pools))

    def _builds_on(
        self, nodes: list[Node], inputs: Inputs, vendors: list[str], card: Device, each_node: EachNode
    ) -> dict[Node, Build]:
        """An engine is installed, pulled and asked once, however many specs name it."""
        engine = inputs.spec.engine
        asked = engine.model_dump(mode="json", exclude={"flags", "pin"})
        key = digest([asked, inputs.referenced, [node.id for node in nodes], vendors, card.kind.identity])
        if key not in self._builds:
            find = partial(find_build, vendors=vendors, pod_card=card)
            self._builds[key] = each_node.run(nodes, find, engine, inputs.referenced)
        return self._builds[key]

    def _pools(
        self, spec: Spec, referenced: dict[str, str], each_node: EachNode
    ) -> list[tuple[Node, DevicePool]]:
        if spec.engine.container.is_pod:
            nodes = [self._cluster(spec, referenced, each_node)]
        else:
            nodes = self._nodes = self._nodes or self._survey(each_node)
        return [(node, pool) for node in nodes for pool in pools_on(node, spec)]

    def _cluster(self, spec: Spec, referenced: dict[str, str], each_node: EachNode) -> Node:
        """Its Pods are started, and given their load, from this machine's worker."""
        if spec.max_nodes > 1:
            problem = "a trial on Kubernetes is one Pod, so it can't span nodes. Tune one node's share of it."
            raise spec.error(("max_nodes",), problem)
        key = digest([spec.engine.container.pod, spec.model_dump(mode="json", include={"device"})])
        if key not in self._clusters:
            worker = self._executor.nodes()[0]
            node = Node(worker.id, worker.address, resources=None)
            node.survey = each_node.run([node], survey_cluster, spec.engine, spec.device, referenced)[node]
            for problem in node.survey.problems:
                self._progress.warning(f"{problem}.")
            self._clusters[key] = node
        return self._clusters[key]

    def _survey(self, each_node: EachNode) -> list[Node]:
        surveys = each_node.run(self._executor.nodes(), survey_node, device_variables(self._specs))
        for node, survey in surveys.items():
            if survey.tuner_version != __version__:
                message = f"{survey.hostname} has tuner {survey.tuner_version}, and this is {__version__}."
                raise MachineFault(f"{message} Install the same version on every node.")
            node.survey = survey
            for problem in (*survey.problems, *undeclared(node)):
                self._progress.warning(f"{survey.hostname}: {problem}.")
        return list(surveys)


def _a_card(spec: Spec, pools: list[tuple[Node, DevicePool]]) -> Device:
    """Of the first kind that the spec gets."""
    kind = select_kinds(spec, [pool.kind for _, pool in pools])[0]
    return next(pool.devices[0] for _, pool in pools if pool.kind == kind)


def _plan_one(
    each_node: EachNode,
    resolvers: Resolvers,
    inputs: Inputs,
    model: str,
    folder: str,
    ready: dict[Node, tuple[Build, DevicePool]],
) -> Plan | Result:
    spec, own = inputs.spec, inputs.own[model]
    referenced = dict(inputs.referenced)  # the study adds its own
    first, (build, pool) = next(iter(ready.items()))
    config = users_config(spec, first.survey.tuning_env, referenced)
    if spec.engine.image and (unused := tuning_variables(spec, first.survey.tuning_env)):
        advice = "Put those that the container needs under engine.env."
        each_node.progress.warning(f"your shell's {', '.join(unused)} won't reach the container. {advice}")
    identities = {node: each.identity for node, (each, _) in ready.items()}
    nodes = each_node.agreeing(first, identities, "engine build")
    # These refuse a mistake before a long download.
    fitted = fit_to_build(spec, config, build).config
    room = checked_room(spec, fitted, pool.kind, [ready[node][1].widest for node in nodes])
    wanted, env = wanted_for(spec.engine, model, fitted, referenced)
    fetch = fetcher_for(build, env, fitted, referenced)
    try:
        by_node = download_to(each_node, nodes, spec, model, fitted, wanted, fetch)
    except ModelUnavailable as error:
        each_node.progress.warning(f"{model} is left out: {error}")
        stop = Stop(reason="hopeless", message=f"no flag can mend this: model_unavailable: {error}")
        command = shell_command(
            build, model, room.baseline, pool.kind, devices_needed(build.kind, pool.kind, room.baseline, 1)
        )
        return without_trials(spec, model, stop, device=pool.kind.model_dump(), reproduce=command)
    sites = {
        node: Site(with_models_inside(ready[node][0], downloads, model), ready[node][1], downloads)
        for node, downloads in by_node.items()
    }
    _leave_busy_devices(sites, spec, room, each_node.progress)

    def defined(notes: Sequence[str] = (), defaults: Defaults | None = None) -> StudyDefinition:
        found = replace(_inventory(sites, notes), defaults=defaults)
        return define(spec, found, folder=folder, model=model, config=config, referenced=referenced, own=own)

    definition = defined()

    def find(sought: Sought) -> Relatives:
        found: dict[Node, Relatives] = each_node.run(list(sites)[:1], find_relatives, sought, env)
        return next(iter(found.values()))

    relatives = relatives_of(spec, definition, wanted, find)
    if relatives != Relatives():
        add_relatives(each_node, by_node, relatives, wanted, fetch)
        sites = {node: sites[node] for node in by_node}
        definition = defined(relatives.notes)
    node, site = next(iter(sites.items()))
    answers = None
    if spec.engine.check_flags:
        answers = resolvers.answers(node, site, definition.baseline, referenced, definition.devices_per_node)
    if answers:
        each_node.progress.preparing("asking the engine for its defaults")
        answers.check = each_node.check
        definition = as_the_engine_says(partial(defined, relatives.notes), definition, spec, answers)
        answers.check = lambda: None  # from here on the loop looks at the clock
        answers.on_giving_up = partial(_warn_of_silence, each_node.progress)
    for note in definition.notes:
        each_node.progress.warning(note)
    return Plan(spec, definition, sites, referenced, own, answers)


def _warn_of_silence(progress: Progress, why: str) -> None:
    progress.warning(f"the engine is asked no more, so configs are launched unchecked: {why.rstrip('.')}.")


def _inventory(sites: dict[Node, Site], notes: Sequence[str]) -> Inventory:
    node, site = next(iter(sites.items()))
    return Inventory(
        device=site.pool.devices[0],
        capacities=[each.pool.widest for each in sites.values()],
        host_cores=len(site.pool.devices[0].host_cores or node.survey.cores),
        build=site.build,
        checkpoint=site.downloads.checkpoint,
        alternatives=site.downloads.alternatives,
        drafts=site.downloads.drafts,
        shared_gib=min(each.survey.shared_gib for each in sites),
        notes=notes,
    )


def _leave_busy_devices(sites: dict[Node, Site], spec: Spec, room: Capacity, progress: Progress) -> None:
    """No trial is made so wide that it needs them. If the baseline does, it waits and tries."""
    kind = next(iter(sites.values())).pool.kind
    share = ENGINES[spec.engine.kind].memory.share_needed(room.baseline)
    needed = devices_needed(spec.engine.kind, kind, room.baseline, 1) // room.nodes
    pools = {node: site.pool.with_room_for(share, needed, node.survey.in_use) for node, site in sites.items()}
    idle = {node: pool.without_busy() for node, pool in pools.items()}
    if sum(pool.capacity >= needed for pool in idle.values()) < room.nodes:
        return
    for node, site in sites.items():
        site.pool = idle[node]
        if busy := ", ".join(str(device.index) for device in site.pool.busy):
            host = node.survey.hostname
            progress.warning(f"{host}: other processes use device {busy}, which is left alone.")


def without_trials(spec: Spec, model: str, stop: Stop, **known: Any) -> Result:
    return Result(verdict="nothing_works", name=spec.name, model=model, stop=stop, **known)
