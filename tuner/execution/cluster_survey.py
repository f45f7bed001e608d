"""What a Kubernetes cluster holds for a spec. The study sees it as one node, inside which Pods are placed."""

import math
from collections.abc import Mapping, Sequence

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.files import GIB
from tuner.core.version import __version__
from tuner.devices.device import Device
from tuner.execution.device_pools import kind_of
from tuner.execution.images import resolved_container
from tuner.execution.nodes import Survey
from tuner.runtimes.kubernetes.cluster import Cluster, place_of
from tuner.runtimes.kubernetes.nodes import Offer, cpu_for, offers_of
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.pod import PodTemplate, quantity
from tuner.spec.schema import EngineSection

_EXAMPLE = "device: {name: H100, memory_gib: 80, count: 2, resource: nvidia.com/gpu}"
_USUAL_CORES = 8
_REASONS_SHOWN = 3


def survey_cluster(
    channel: Channel,
    engine: EngineSection,
    asked: Sequence[str | DescribedDevice],
    referenced: Mapping[str, str],
) -> Survey:
    template = resolved_container(engine, referenced).template
    cluster = Cluster(channel.environ, place_of(channel.environ, template.metadata.get("namespace")))
    at_once = engine.container.devices_at_once
    offers = [_described(each, template, at_once) for each in asked if isinstance(each, DescribedDevice)]
    problems: list[str] = []
    if names := [each.lower() for each in asked if isinstance(each, str)]:
        found, problems = _found(cluster, template, only_the_cpu=names == ["cpu"])
        offers += found
    return Survey(
        hostname=f"the namespace {cluster.place.namespace}",
        devices=[],
        in_use=[],
        problems=problems,
        cores=list(range(max(1, int(quantity(template.needs.get("cpu", _USUAL_CORES)))))),
        restrictions={},
        tuning_env={},
        tuner_version=__version__,
        shared_gib=_shared_gib(template),
        offers=offers,
    )


def _found(cluster: Cluster, template: PodTemplate, *, only_the_cpu: bool) -> tuple[list[Offer], list[str]]:
    """With the problems that are worth a warning."""
    if template.unknown_cards and not (template.card_resource or only_the_cpu):
        resource = template.unknown_cards[0]
        example = _EXAMPLE.replace("nvidia.com/gpu", resource).replace("H100", "NAME")
        problem = f"the Pod asks for {resource}, which is no card that the tuner knows."
        raise BadInput(problem, f"Describe it: {example}. If it is no card, write device: cpu")
    nodes = cluster.nodes()
    if nodes is None and only_the_cpu:
        return [Offer(cpu_for(template, None), [1], [1])], []
    if nodes is None:
        raise BadInput("the cluster's nodes may not be read from here.", f"Describe the device: {_EXAMPLE}")
    offers, left_out = offers_of(cluster, nodes, template)
    of_cards = [each for each in left_out if each.has_cards]
    has_cards = any(not offer.device.kind.is_cpu for offer in offers)
    # Without this, `auto` would take the processor of a cluster whose cards were only overlooked.
    if not offers or (of_cards and not (has_cards or only_the_cpu)):
        reasons = [f"{each.node}: {each.why}" for each in (of_cards or left_out)[:_REASONS_SHOWN]]
        why = "; ".join(reasons) or f"none has {template.card_resource}"
        advice = f"Change engine.container.pod, or describe a node that is to come or unlabelled: {_EXAMPLE}"
        raise BadInput(f"no node of the cluster can take a trial ({why}).", advice)
    return offers, [
        f"the node {each.node} is left out: {each.why}" for each in of_cards if each.is_unreadable
    ]


def _described(description: DescribedDevice, template: PodTemplate, at_once: int | None) -> Offer:
    """On one node, unless more cards may be used at once."""
    resource = description.resource if description.is_of_a_plugin else template.card_resource
    if resource is None:
        raise BadInput(
            f"the device '{description.name}' needs the resource that a Pod asks for.", f"Write {_EXAMPLE}"
        )
    count = description.count or int(quantity(template.needs.get(resource, 1)))
    counts = [count] * math.ceil((at_once or count) / count)
    device = Device(kind=kind_of(description), index=0, uid=resource, plugin_resource=resource)
    return Offer(device, counts, counts)


def _shared_gib(template: PodTemplate) -> float:
    """Only what the user's own Pod has counts, since that is where a config is deployed."""
    if template.shared_memory is None:
        return 0
    size = template.shared_memory.get("emptyDir", {}).get("sizeLimit")
    limits = [quantity(size)] if size else []
    if memory := template.needs.get("memory"):
        limits.append(quantity(memory) / 2)
    return min(limits, default=0) / GIB
