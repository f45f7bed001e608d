"""Which of a cluster's nodes can take a template's Pod, and the devices that they have for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tuner.core.files import GIB
from tuner.devices.device import Device, Unreadable
from tuner.devices.node_labels import labelled_card, labelled_cpu, vendor_behind
from tuner.runtimes.kubernetes.cluster import Cluster
from tuner.runtimes.kubernetes.manifest import LAUNCH_LABEL
from tuner.spec.pod import Json, PodTemplate, quantity


@dataclass
class Offer:
    """The devices of one kind, over all the nodes that have them."""

    device: Device
    counts: list[int] = field(default_factory=list)  # by node
    # Less those of the namespace's other Pods. What other namespaces hold can't be seen.
    free: list[int] = field(default_factory=list)


class LeftOut(NamedTuple):
    node: str
    why: str
    has_cards: bool
    is_unreadable: bool = False  # the Pod could run there


def offers_of(
    cluster: Cluster, nodes: list[Json], template: PodTemplate
) -> tuple[list[Offer], list[LeftOut]]:
    others = [pod for pod in _live(cluster.pods()) if LAUNCH_LABEL not in pod["metadata"].get("labels", {})]
    only_node = node_of_its_claims(cluster, template)
    offers: dict[object, Offer] = {}
    left_out = []
    for node in nodes:
        name, cards = node["metadata"]["name"], _cards_of(node, template)
        if template.card_resource and not cards:
            continue
        why = next(_reasons_against(node, template), None)
        if only_node not in (None, name):
            why = f"a claim that only one node can mount is in use on {only_node}"
        if why:
            left_out.append(LeftOut(name, why, bool(cards)))
            continue
        try:
            found = list(_devices_of(node, cards, template))
        except Unreadable as problem:
            left_out.append(LeftOut(name, str(problem), has_cards=True, is_unreadable=True))
            found = [] if template.card_resource else [(cpu_for(template, node), 1)]
        for device, count in found:
            offer = offers.setdefault(device.kind.identity, Offer(device))
            offer.counts.append(count)
            offer.free.append(max(0, count - _held_on(name, device.plugin_resource, others)))
    return list(offers.values()), left_out


def node_of_its_claims(cluster: Cluster, template: PodTemplate) -> str | None:
    """Where a Pod uses a claim of the template that only one node can mount. The scheduler ignores that."""
    claims = {name: cluster.claim(name) for name in _claims_of(template.spec)}
    single = {
        name for name, claim in claims.items() if claim and claim["spec"]["accessModes"] == ["ReadWriteOnce"]
    }
    users = (pod for pod in (_live(cluster.pods()) if single else ()) if single & _claims_of(pod["spec"]))
    return next((pod["spec"]["nodeName"] for pod in users if pod["spec"].get("nodeName")), None)


def cpu_for(template: PodTemplate, node: Json | None) -> Device:
    """As much of the node as the template lets a Pod use."""
    most = (node["status"]["allocatable"] if node else template.needs) | template.amounts("limits")
    cores, memory = quantity(most.get("cpu", 1)), quantity(most.get("memory", 0))
    return labelled_cpu(_labels_of(node) if node else {}, max(1, int(cores)), memory / GIB)


def _devices_of(node: Json, cards: Mapping[str, int], template: PodTemplate) -> Iterator[tuple[Device, int]]:
    for resource, count in cards.items():
        yield labelled_card(resource, _labels_of(node)), count
    if not template.card_resource:
        yield cpu_for(template, node), 1


def _cards_of(node: Json, template: PodTemplate) -> dict[str, int]:
    """Only under the template's own resource, if it names one."""
    counts = {name: int(quantity(each)) for name, each in node["status"].get("allocatable", {}).items()}
    cards = {name: count for name, count in counts.items() if count and vendor_behind(name)}
    return {name: count for name, count in cards.items() if template.card_resource in (None, name)}


def _reasons_against(node: Json, template: PodTemplate) -> Iterator[str]:
    conditions = {each["type"]: each["status"] for each in node["status"].get("conditions", ())}
    if conditions.get("Ready") != "True":
        yield "it is not ready"
    if node["spec"].get("unschedulable"):
        yield "it is cordoned"
    if not template.spec.get("nodeSelector", {}).items() <= _labels_of(node).items():
        yield "the Pod's nodeSelector rules it out"
    affinity = template.spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms")
    if terms and not any(_meets_term(node, term) for term in terms):
        yield "the Pod's affinity rules it out"
    for taint in node["spec"].get("taints", ()):
        is_tolerated = any(_tolerates(each, taint) for each in template.spec.get("tolerations", ()))
        if taint["effect"] != "PreferNoSchedule" and not (is_tolerated or vendor_behind(taint["key"])):
            yield f"the Pod does not tolerate its taint {taint['key']}"
    for name, amount in template.needs.items():
        has = node["status"].get("allocatable", {}).get(name, 0)
        if not vendor_behind(name) and quantity(has) < quantity(amount):
            yield f"the Pod asks for {amount} of {name}, and it has {has}"


def _meets_term(node: Json, term: Json) -> bool:
    fields = {"metadata.name": node["metadata"]["name"]}
    by_labels = all(_meets(_labels_of(node), each) for each in term.get("matchExpressions", ()))
    return by_labels and all(_meets(fields, each) for each in term.get("matchFields", ()))


def _meets(values: Mapping[str, str], requirement: Json) -> bool:
    value, wanted = values.get(requirement["key"]), requirement.get("values", [])
    operator: str = requirement["operator"]
    if operator in ("Gt", "Lt"):
        if not (value and value.isdigit()):
            return False
        return int(value) > int(wanted[0]) if operator == "Gt" else int(value) < int(wanted[0])
    if operator in ("In", "NotIn"):
        return (value in wanted) == (operator == "In")
    return (value is not None) == (operator == "Exists")


def _tolerates(toleration: Json, taint: Json) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return all(toleration.get(part, "") == taint.get(part, "") for part in ("key", "value"))


def _held_on(node: str, resource: str | None, pods: list[Json]) -> int:
    containers = (
        each for pod in pods if pod["spec"].get("nodeName") == node for each in pod["spec"]["containers"]
    )
    return sum(
        int(quantity(each.get("resources", {}).get("limits", {}).get(resource, 0))) for each in containers
    )


def _live(pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def _claims_of(spec: Json) -> set[str]:
    claims = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes", ()))
    return {claim["claimName"] for claim in claims if claim}


def _labels_of(node: Json) -> dict[str, str]:
    return dict(node["metadata"].get("labels", {}))
