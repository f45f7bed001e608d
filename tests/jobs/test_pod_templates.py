"""The operator's engines fix a trial's Pod."""

import pytest
import yaml

from tuner import BadInput
from tuner.jobs.admission import admit_spec, runnable_spec
from tuner.jobs.settings import Settings

CONTAINER = {
    "resources": {"limits": {"nvidia.com/gpu": 1, "memory": "8Gi"}},
    "volumeMounts": [{"name": "models", "mountPath": "/models"}, {"name": "tls", "mountPath": "/tls"}],
}
VOLUMES = [
    {"name": "models", "persistentVolumeClaim": {"claimName": "models"}},
    {"name": "tls", "secret": {"secretName": "tls"}},
]
POD = {"spec": {"volumes": VOLUMES, "containers": [CONTAINER]}}
OTHER = {"spec": {"nodeSelector": {"pool": "b"}}}
SETTINGS = Settings.model_validate(
    {
        "engines": {
            name: {"image": "vllm:1", "container": {"pod": pod}} for name, pod in (("a", POD), ("b", OTHER))
        }
    }
)


def submitted(pod, model="/models/chat"):
    spec = {"model": model, "engine": {"image": "vllm:1", "container": {"runtime": "kubernetes", "pod": pod}}}
    return admit_spec(yaml.safe_dump(spec).encode(), {}, None, SETTINGS, is_local=True)


@pytest.mark.parametrize(
    ("pod", "whole"),
    [
        (None, POD),
        (POD, POD),
        ({"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 4}}}]}}, POD),
        (OTHER, OTHER),
    ],
)
def test_a_submission_may_repeat_a_part_and_gets_the_whole(pod, whole):
    assert runnable_spec(submitted(pod), SETTINGS).engine.container.pod == whole


@pytest.mark.parametrize(
    "pod",
    [
        {"metadata": {"namespace": "kube-system"}},
        {"metadata": {"labels": {"app": "production"}}},
        {"spec": {"volumes": [{"name": "models", "hostPath": {"path": "/"}}]}},
        {"spec": {"serviceAccountName": "admin"}},
        {"spec": {"containers": [{"envFrom": [{"secretRef": {"name": "tuner"}}]}]}},
        {"spec": {"containers": [{"securityContext": {"privileged": True}}]}},
    ],
)
def test_it_can_add_nothing(pod):
    with pytest.raises(BadInput, match="is the operator's to set"):
        submitted(pod)


@pytest.mark.parametrize("model", ["/tls", "/models/../tls", "/etc"])
def test_a_model_lies_in_the_operators_lasting_volumes(model):
    with pytest.raises(BadInput, match="outside the folders"):
        submitted(None, model)


OWN = {"image": "vllm:1", "command": "/opt/bin/vllm serve", "container": {"runtime": "kubernetes"}}
VALUES = {
    "flags": {"trust_remote_code": True, "chat-template": "/t/a.jinja"},
    "env": {"LMCACHE_LOCAL_CPU": "True"},
}


def submitted_with(**changes):
    settings = Settings.model_validate({"engines": {"a": OWN}, "allow": {"values": VALUES}})
    spec = {"model": "acme/chat", "engine": OWN | VALUES | changes}
    return runnable_spec(admit_spec(yaml.safe_dump(spec).encode(), {}, None, settings), settings)


def test_the_spec_that_the_operator_gave_can_be_submitted():
    engine = submitted_with().engine
    assert (engine.command, engine.flags["trust-remote-code"]) == (["/opt/bin/vllm", "serve"], True)


@pytest.mark.parametrize(
    "changes",
    [
        {"command": "/bin/other"},
        {"flags": {"chat-template": "/tls/key"}},
        {"env": {"LMCACHE_LOCAL_CPU": "no"}},
    ],
)
def test_but_not_with_other_values(changes):
    with pytest.raises(BadInput, match=r"operator's to set|is not among"):
        submitted_with(**changes)
