"""A file whose Pod is not the one that was measured."""

import pytest

from tuner.deploy.into.pod_conflicts import pod_conflicts
from tuner.devices.names import imagined
from tuner.spec.pod import PodTemplate


def pod(claim="weights", folder="chat", memory="1Gi", card=None):
    mount = {"name": "v", "mountPath": "/mnt/models", "subPath": folder}
    spec = {
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}],
        "containers": [{"volumeMounts": [mount], "resources": {"limits": {"memory": memory}}}],
        "nodeSelector": {"nvidia.com/gpu.product": card} if card else {"pool": "a100"},
    }
    return PodTemplate({"spec": spec})


@pytest.mark.parametrize(
    ("own", "measured", "said"),
    [
        (pod(memory="1024Mi", claim="a-copy", card="NVIDIA-H100-80GB-HBM3"), pod(), []),
        (pod(claim="${HELM_RELEASE}-claim", folder=""), pod(folder=""), []),
        (pod(memory="2Gi"), pod(), ["its limit memory is 2Gi, and was 1Gi"]),
        (pod(folder="large"), pod(), ["its weights are large in a claim, and were chat in a claim"]),
        (pod("b", ""), pod("a", ""), ["its weights are the claim b, and were the claim a"]),
        (pod(card="NVIDIA-A100-80GB"), pod(), ["it runs on NVIDIA-A100-80GB, and was measured on H100"]),
    ],
)
def test_other_limits_weights_or_cards_are_named(own, measured, said):
    assert list(pod_conflicts(own, measured, "/mnt/models", imagined("H100"))) == said
