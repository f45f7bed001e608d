"""The Pod that is made for a command."""

import json

import kubernetes_validate
import pytest

from tuner import BadInput, load_spec
from tuner.core.redaction import Redactor
from tuner.devices.node_labels import labelled_card
from tuner.runtimes.kubernetes.manifest import Manifest
from tuner.runtimes.runtime import Command
from tuner.spec.pod import PodTemplate

CARD = labelled_card("nvidia.com/gpu", {"nvidia.com/gpu.product": "NVIDIA-L4"})
FROM_A_SECRET = {"valueFrom": {"secretKeyRef": {"name": "theirs", "key": "k"}}}
CONTAINER = {
    "resources": {"requests": {"nvidia.com/gpu": 4, "cpu": 8}, "limits": {"nvidia.com/gpu": 4}},
    "env": [{"name": "VLLM_API_KEY", **FROM_A_SECRET}, {"name": "HF_TOKEN", **FROM_A_SECRET}],
    "volumeMounts": [{"name": "driver", "mountPath": "/driver"}, {"name": "hub", "mountPath": "/hub"}],
}
VOLUMES = [
    {"name": "driver", "hostPath": {"path": "/driver"}},
    {"name": "hub", "persistentVolumeClaim": {"claimName": "hub"}},
]
TEMPLATE = PodTemplate({"spec": {"containers": [CONTAINER], "volumes": VOLUMES}})


def made(command, cache_key="0123456789ab", **where):
    manifest = Manifest(TEMPLATE, "vllm:1", command, cache_key)
    pod = manifest.pod(**where)
    kubernetes_validate.validate(pod, "1.34", strict=True)
    return manifest, pod, pod["spec"]["containers"][0]


def test_it_asks_for_its_own_cards_on_nodes_of_their_kind():
    _, pod, container = made(Command(["vllm"], devices=[CARD, CARD]), node="n7")
    assert container["resources"] == {"requests": {"cpu": 8}, "limits": {"nvidia.com/gpu": 2}}
    assert pod["spec"]["nodeSelector"] == {"nvidia.com/gpu.product": "NVIDIA-L4"}
    assert '"values": ["n7"]' in json.dumps(pod["spec"]["affinity"])
    assert (pod["spec"]["restartPolicy"], pod["spec"]["automountServiceAccountToken"]) == ("Never", False)


def test_only_the_device_plugin_says_which_cards_it_sees():
    env = {"CUDA_VISIBLE_DEVICES": "0", "NVIDIA_VISIBLE_DEVICES": "all", "KEPT": "1"}
    _, _, container = made(Command(["vllm"], env, devices=[CARD, CARD]))
    assert {entry["name"] for entry in container["env"]} & env.keys() == {"KEPT"}


def test_a_helper_holds_no_card_and_little_else():
    _, pod, container = made(Command(["python"], devices=[CARD], only_near_devices=True), cache_key=None)
    assert "nvidia.com/gpu" not in json.dumps(container["resources"])
    assert container["resources"]["requests"]["cpu"] == "100m"
    assert pod["spec"]["nodeSelector"]


def test_secrets_stay_out_of_the_pod_and_text_stays_text():
    env = {"VLLM_API_KEY": "${OWN}", "HF_TOKEN": "${HF_TOKEN}", "NOTE": "$(HF_TOKEN)"}
    command = Command(["vllm", "a$$b", "${OWN}"], env, {"OWN": "sk-hidden", "HF_TOKEN": "${HF_TOKEN}"})
    manifest, pod, container = made(command)
    assert "sk-hidden" not in json.dumps(pod)
    assert container["args"] == ["vllm", "a$$$$b", "$(TUNER_SECRET_OWN)"]
    assert {each["name"]: each.get("value") for each in container["env"]} == {
        "HF_TOKEN": None,
        "TUNER_SECRET_OWN": None,
        "VLLM_API_KEY": "$(TUNER_SECRET_OWN)",
        "NOTE": "$$(HF_TOKEN)",
    }
    secret = manifest.secret({"metadata": {"name": "p", "uid": "u"}})
    assert (secret["stringData"], secret["metadata"]["ownerReferences"][0]["uid"]) == (
        {"OWN": "sk-hidden"},
        "u",
    )


def test_each_slot_has_its_own_name_and_folder_in_the_claim():
    _, pod, container = made(Command(["vllm"]), slot=3)
    assert pod["metadata"]["name"] == "tuner-01234567-3"
    assert container["volumeMounts"][-1] == {
        "name": "hub",
        "mountPath": "/tuner/cache",
        "subPath": ".tuner/compiled/0123456789ab/3",
    }


@pytest.mark.parametrize(
    ("container", "said"),
    [
        ({"pod": {"spec": {"hostNetwork": True}}}, "can't have this key"),
        ({"pod": {"spec": {"containers": [{"image": "x"}]}}}, "under engine.image"),
        ({"pod": {"spec": {"containers": [{}, {}]}}}, "one container"),
        ({"pod": {"spec": {"volumes": "hub"}}}, "a list of mappings"),
        ({"pod": {"spec": {"containers": [{"resources": {"limits": {"memory": "8 GB"}}}]}}}, "a quantity"),
        (
            {"pod": {"spec": {"containers": [{"env": [{"name": "HF_TOKEN", "value": "hf_x"}]}]}}},
            "Put it under engine.env",
        ),
        (
            {"pod": {"spec": {"volumes": [{"csi": {"volumeAttributes": {"password": "x"}}}]}}},
            "holds a secret",
        ),
        ({"runtime": "kubernetes", "volumes": ["/a:/a"]}, "is not for Kubernetes"),
        ({"runtime": "docker", "pod": {"spec": {"hostIPC": True}}}, "--runtime docker"),
    ],
)
def test_a_template_that_a_trial_cannot_have_is_refused(container, said):
    with pytest.raises(BadInput, match=said):
        load_spec({"model": "a/b", "engine": {"image": "vllm:1", "container": container}})


@pytest.mark.parametrize("line", ["HF_TOKEN=%s", "{'HF_TOKEN': '%s'}", "with the token hf_%s" + "a" * 20])
def test_a_secret_that_only_the_cluster_knows_is_blanked_by_its_look(line):
    assert "Kept4InCluster" not in Redactor({}, {})(line % "Kept4InCluster")
    assert Redactor({}, {})("MAX_TOKENS=12345678 hf_overrides") == "MAX_TOKENS=12345678 hf_overrides"
