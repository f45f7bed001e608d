"""Devices from the labels and capacity of nodes, and which nodes a Pod can have."""

from types import SimpleNamespace

import pytest

from tuner import BadInput
from tuner.execution.cluster_survey import _found
from tuner.runtimes.kubernetes.nodes import offers_of
from tuner.spec.pod import PodTemplate

GPU = "nvidia.com/gpu"
H100 = {f"{GPU}.product": "NVIDIA-H100-80GB-HBM3", f"{GPU}.memory": "81559"}
WITH_A_CARD = {"containers": [{"resources": {"limits": {GPU: 1}}}]}


def node(name="a", labels=H100, resource=GPU, count=4, **spec):
    status = {
        "allocatable": {"cpu": "31500m", "memory": "256Gi", resource: str(count)},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def offered(nodes, spec=WITH_A_CARD, pods=(), claim=None):
    cluster = SimpleNamespace(pods=lambda: list(pods), claim=lambda name: claim)
    offers, left_out = offers_of(cluster, nodes, PodTemplate({"spec": spec}))
    return [each for each in offers if not each.device.kind.is_cpu], [each.why for each in left_out]


@pytest.mark.parametrize(
    ("resource", "labels", "kind"),
    [
        (GPU, H100, ("nvidia", "NVIDIA H100 80GB HBM3", 80)),
        (GPU, {"cloud.google.com/gke-accelerator": "nvidia-l4"}, ("nvidia", "nvidia l4", 22)),
        (
            "nvidia.com/mig-1g.10gb",
            {"nvidia.com/mig-1g.10gb.product": "A100-MIG-1g.10gb", "nvidia.com/mig-1g.10gb.memory": "9728"},
            ("nvidia", "A100 MIG 1g.10gb", 10),
        ),
        (
            "amd.com/gpu",
            {"amd.com/gpu.product-name": "MI300X_OAM", "amd.com/gpu.vram": "192G"},
            ("amd", "MI300X OAM", 192),
        ),
        (
            "huawei.com/Ascend910",
            {"node.kubernetes.io/npu.chip.name": "910B3", "mind-cluster/npu-chip-memory": "64G"},
            ("ascend", "910B3", 64),
        ),
        (
            "hygon.com/dcu",
            {"hygon.com/dcu.name": "K100_AI", "hygon.com/dcu.vram": "64G"},
            ("hygon", "K100 AI", 64),
        ),
        (
            "enflame.com/gcu",
            {"enflame.com/gcu.model": "S60", "enflame.com/gcu.memory": "43008"},
            ("enflame", "S60", 42),
        ),
    ],
)
def test_each_plugins_cards_are_read(resource, labels, kind):
    [offer], _ = offered([node(labels=labels, resource=resource)], spec={})
    assert offer.device.kind.identity[:3] == kind
    assert (offer.device.plugin_resource, offer.device.node_labels, offer.counts) == (resource, labels, [4])


@pytest.mark.parametrize(
    ("unfit", "spec", "why"),
    [
        (node(labels={}), {}, "do not say which card"),
        (node(labels=H100 | {f"{GPU}.replicas": "4"}), {}, "shares of a card"),
        (node(unschedulable=True), {}, "cordoned"),
        (node(taints=[{"key": "team", "effect": "NoSchedule"}]), {}, "taint team"),
        (node(), {"nodeSelector": {"pool": "b"}}, "nodeSelector"),
        (node(), {"containers": [{"resources": {"requests": {"cpu": 32}}}]}, "asks for 32 of cpu"),
    ],
)
def test_a_node_that_cannot_take_a_trial_is_left_out(unfit, spec, why):
    offers, [said] = offered([unfit], WITH_A_CARD | spec)
    assert not offers and why in said


def test_tolerations_and_affinity_let_a_pod_in():
    taints = [{"key": "team", "value": "a", "effect": "NoSchedule"}, {"key": GPU, "effect": "NoSchedule"}]
    term = {"matchExpressions": [{"key": f"{GPU}.memory", "operator": "Gt", "values": ["40000"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    spec = WITH_A_CARD | {
        "tolerations": [{"key": "team", "value": "a"}],
        "affinity": {"nodeAffinity": required},
    }
    small = node("b", H100 | {f"{GPU}.memory": "20000"})
    [offer], [said] = offered([node(taints=taints), small], spec)
    assert offer.counts == [4] and "affinity" in said


def test_productions_cards_and_its_claim_are_counted():
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]
    production = {"metadata": {}, "spec": WITH_A_CARD | {"nodeName": "b", "volumes": volumes}, "status": {}}
    nodes, spec = [node("a"), node("b")], WITH_A_CARD | {"volumes": volumes}
    for mode, free in (("ReadWriteMany", [4, 3]), ("ReadWriteOnce", [3])):
        [offer], _ = offered(nodes, spec, [production], {"spec": {"accessModes": [mode]}})
        assert offer.free == free


def test_a_card_of_an_unknown_vendor_is_not_tuned_as_a_processor():
    def found(resource):
        template = PodTemplate({"spec": {"containers": [{"resources": {"limits": {resource: 1}}}]}})
        cluster = SimpleNamespace(nodes=lambda: [node(labels={}, resource=resource)], pods=list)
        return _found(cluster, template, only_the_cpu=False)[0]

    with pytest.raises(BadInput, match=r"(?s)no card that the tuner knows.*resource: habana.ai/gaudi"):
        found("habana.ai/gaudi")
    assert [offer.device.kind.is_cpu for offer in found("rdma/ib")] == [True]
