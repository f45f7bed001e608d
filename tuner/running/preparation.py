"""Before the first trial: finds the devices, the engine and the model on each node."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.devices.device import DeviceKind
from tuner.engines.build import Build, find_build
from tuner.errors import MachineFault, ModelUnavailable
from tuner.records import Config, Stop
from tuner.results.result import Result
from tuner.results.scripts import shell_command
from tuner.running.defining import Ground, define, users_config, width_allowed
from tuner.running.errands import Errands
from tuner.running.fitting import fit_to_build
from tuner.running.offers import Offer, offers_on, undeclared
from tuner.running.progress import Clock, Progress
from tuner.running.selection import device_labels, model_labels, select_kinds
from tuner.running.stocking import Stock, stock_nodes
from tuner.search.definition import Definition, devices_needed
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.schema import Spec
from tuner.version import __version__
from tuner.workers.cluster import Cluster
from tuner.workers.nodes import Node, survey_node


@dataclass
class Site:
    """A node that is ready for a study's trials."""

    build: Build
    offer: Offer
    stock: Stock


@dataclass(repr=False)
class Plan:
    spec: Spec
    definition: Definition
    sites: dict[Node, Site]
    referenced: dict[str, str]


class Preparation:
    def __init__(self, cluster: Cluster, specs: Sequence[Spec], progress: Progress) -> None:
        self._cluster, self._specs, self._progress = cluster, specs, progress
        self._nodes: list[Node] = []

    def plan(
        self, spec: Spec, referenced: dict[str, str], clock: Clock, favoured: DeviceKind | None = None
    ) -> list[Plan | Result]:
        """A plan for each model and kind of device, or the result of one that can't start.

        Where the spec allows the `favoured` kind, the others are left out.
        """
        errands = Errands(self._cluster, self._progress, clock)
        self._nodes = self._nodes or self._survey(errands)
        offers = [(node, offer) for node in self._nodes for offer in offers_on(node, spec)]

        def offers_of(kind: DeviceKind) -> dict[Node, Offer]:
            return {node: offer for node, offer in offers if offer.kind.identity == kind.identity}

        present = list({offer.kind.identity: offer.kind for _, offer in offers}.values())
        kinds = select_kinds(spec, present)
        nodes = list(dict.fromkeys(node for kind in kinds for node in offers_of(kind)))
        builds: dict[Node, Build] = errands.on_each(nodes, find_build, spec.engine, referenced)
        if spec.device == ["auto"] and all(build.is_for_cpu for build in builds.values()):
            kinds = [kind for kind in present if kind.is_cpu and offers_of(kind).keys() & builds] or kinds
        if spec.engine.check_flags and not all(build.flags for build in builds.values()):
            self._progress.warning("the engine's help does not list its flags, so they are passed unchecked.")
        labels = dict(zip(kinds, device_labels(kinds), strict=True))
        kinds = [kind for kind in kinds if favoured and kind.identity == favoured.identity] or kinds
        plans: list[Plan | Result] = []
        for model, model_label in zip(spec.model, model_labels(spec.model), strict=True):
            for kind in kinds:
                if ready := {
                    node: (builds[node], o) for node, o in offers_of(kind).items() if node in builds
                }:
                    folder = f"{model_label}--{labels[kind]}"
                    plans.append(_plan_one(errands, spec, model, folder, ready, dict(referenced)))
                else:
                    stop = Stop(reason="faults", message=f"the engine runs on no node that has a {kind}")
                    plans.append(_without_trials(spec, model, kind, stop))
        return plans

    def _survey(self, errands: Errands) -> list[Node]:
        variables = [
            d.variable for spec in self._specs for d in spec.device if isinstance(d, DescribedDevice)
        ]
        surveys = errands.on_each(self._cluster.nodes(), survey_node, variables)
        for node, survey in surveys.items():
            if survey.tuner_version != __version__:
                message = f"{survey.hostname} has tuner {survey.tuner_version}, and this is {__version__}."
                raise MachineFault(f"{message} Install the same version on every node.")
            node.survey = survey
            for problem in (*survey.problems, *undeclared(node)):
                self._progress.warning(f"{survey.hostname}: {problem}.")
        return list(surveys)


def _plan_one(
    errands: Errands,
    spec: Spec,
    model: str,
    folder: str,
    ready: dict[Node, tuple[Build, Offer]],
    referenced: dict[str, str],
) -> Plan | Result:
    first, (build, offer) = next(iter(ready.items()))
    config = users_config(spec, first.survey.tuning_env, referenced)
    nodes = errands.agreeing(
        first, {node: each.identity for node, (each, _) in ready.items()}, "engine build"
    )
    # These refuse a mistake before a long download.
    fitted = fit_to_build(spec, config, build).config
    width_allowed(spec, fitted, offer.kind, max(ready[node][1].capacity for node in nodes))
    try:
        stocks = stock_nodes(errands, nodes, spec, model, fitted, referenced)
    except ModelUnavailable as error:
        errands.progress.warning(f"{model} is left out: {error}")
        stop = Stop(reason="hopeless", message=f"no flag can mend this: model_unavailable: {error}")
        return _without_trials(spec, model, offer.kind, stop, shell_command(build, model, fitted))
    sites = {node: Site(*ready[node], stock) for node, stock in stocks.items()}
    _leave_busy_devices(sites, spec, fitted, errands.progress)
    node, site = next(iter(sites.items()))
    ground = Ground(
        device=site.offer.devices[0],
        capacity=max(each.offer.capacity for each in sites.values()),
        host_cores=len(site.offer.devices[0].host_cores or node.survey.cores),
        build=site.build,
        checkpoint=site.stock.checkpoint,
        alternatives=site.stock.alternatives,
    )
    definition = define(spec, ground, folder=folder, model=model, config=config, referenced=referenced)
    for note in definition.notes:
        errands.progress.warning(note)
    return Plan(spec, definition, sites, referenced)


def _leave_busy_devices(sites: dict[Node, Site], spec: Spec, baseline: Config, progress: Progress) -> None:
    """No trial is made so wide that it needs them. If the baseline does, it waits and tries."""
    idle = {node: site.offer.without_busy() for node, site in sites.items()}
    if all(o.capacity < devices_needed(spec.engine.kind, o.kind, baseline, 1) for o in idle.values()):
        return
    for node, site in sites.items():
        site.offer = idle[node]
        if busy := ", ".join(str(device.index) for device in site.offer.busy):
            progress.warning(
                f"{node.survey.hostname}: other processes use device {busy}, which is left alone."
            )


def _without_trials(
    spec: Spec, model: str, kind: DeviceKind, stop: Stop, command: str | None = None
) -> Result:
    return Result(
        verdict="nothing_works",
        name=spec.name,
        model=model,
        device=kind.model_dump(),
        stop=stop,
        reproduce=command,
    )
