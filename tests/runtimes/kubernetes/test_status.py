"""What is made of a Pod's status, and of answers that a real cluster rarely gives."""

from types import SimpleNamespace

import pytest

from tuner.runtimes.kubernetes import starting, status
from tuner.runtimes.kubernetes.cluster import Refusal
from tuner.runtimes.kubernetes.manifest import HEARTBEAT, Manifest, heartbeat
from tuner.runtimes.kubernetes.removal import remove_abandoned
from tuner.runtimes.runtime import Command
from tuner.spec.pod import PodTemplate

NO_ROOM = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu. preemption: 0/2 nodes are available: 2 "


@pytest.mark.parametrize(
    ("scheduler", "message", "kind"),
    [
        ("default-scheduler", f"{NO_ROOM}No preemption victims found for incoming pod.", "taken"),
        ("default-scheduler", f"{NO_ROOM}Preemption is not helpful for scheduling.", "wrong"),
        ("volcano", "pod group is not ready", "taken"),
    ],
)
def test_a_pod_waits_only_for_what_may_come_free(scheduler, message, kind):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    pod = {"spec": {"schedulerName": scheduler}, "status": {"conditions": [condition]}}
    assert status.obstacle_of(pod, [], "own-secret").kind == kind


@pytest.mark.parametrize("is_ready", [True, False])
def test_a_sidecar_that_is_not_ready_is_no_lost_node(is_ready):
    containers = [{"name": "engine", "ready": True}, {"name": "injected", "ready": is_ready}]
    now = {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": containers}
    assert status.has_lost_its_node({"spec": {}, "status": now}) == is_ready


def test_a_pod_whose_answer_was_lost_does_not_wait_for_the_quota_that_it_holds():
    made = []

    def create_pod(pod):
        made.append(pod)
        raise Refusal("Kubernetes refuses: exceeded quota: cards")

    cluster = SimpleNamespace(create_pod=create_pod, pods=lambda labels: made)
    manifest = Manifest(PodTemplate({}), "vllm:1", Command(["vllm"]), "key")
    assert starting._created(cluster, manifest, None, starting._Patience(None, cluster)) is made[0]


def test_only_a_pod_that_nobody_keeps_alive_and_that_cannot_end_itself_is_removed():
    def pod(phase, annotations):
        return {"metadata": {"annotations": annotations}, "status": {"phase": phase}}

    old = {HEARTBEAT: "1000"}
    pods = [pod("Pending", old), pod("Running", old), pod("Pending", heartbeat()), pod("Pending", {})]
    deleted = []
    remove_abandoned(
        SimpleNamespace(pods=lambda labels: pods, delete=lambda pod, grace_s: deleted.append(pod))
    )
    assert deleted == pods[:1]
