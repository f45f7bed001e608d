"""Checks a manifest against its schema, with no unknown field allowed."""

import jsonschema
import kubernetes_validate


def _object(required, **properties):
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


# The fields of LeaderWorkerSet's v1 API that are not a pod's. No package ships its CRD.
_GROUP = _object(
    ["workerTemplate"],
    leaderTemplate={"type": "object"},
    workerTemplate={"type": "object"},
    size={"type": "integer", "minimum": 1},
    restartPolicy={"enum": ["Default", "RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None"]},
)
_LEADER_WORKER_SET = _object(
    ["apiVersion", "kind", "metadata", "spec"],
    apiVersion={"const": "leaderworkerset.x-k8s.io/v1"},
    kind={"const": "LeaderWorkerSet"},
    metadata={"type": "object"},
    spec=_object(
        ["leaderWorkerTemplate"], replicas={"type": "integer", "minimum": 0}, leaderWorkerTemplate=_GROUP
    ),
)


def validate(manifest):
    if manifest["kind"] != "LeaderWorkerSet":
        kubernetes_validate.validate(manifest, "1.33", strict=True)
        return
    jsonschema.validate(manifest, _LEADER_WORKER_SET)
    for key, template in manifest["spec"]["leaderWorkerTemplate"].items():
        if key.endswith("Template"):
            validate(
                {
                    "apiVersion": "v1",
                    "kind": "PodTemplate",
                    "metadata": manifest["metadata"],
                    "template": template,
                }
            )
