"""What a trial's Pod takes over from the user's own. It takes no label, so nothing can adopt it."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.core.secrets import references
from tuner.deploy.deployment import Deployment, ImportedPod
from tuner.deploy.formats.document import at, listed
from tuner.spec.pod import CONTAINER_KEYS, POD_KEYS, Json, PodTemplate, is_place_of_a_cache, typed

HELM_RELEASE = "HELM_RELEASE"
# With production's priority a trial could preempt others, and with a token it could act as production.
_CARRIED = [key for key in POD_KEYS if key not in ("priorityClassName", "automountServiceAccountToken")]
_READ_ELSEWHERE = ("nodeName", "name", "image", "command", "args")
_ONLY_FOR_SERVING = (
    *("restartPolicy", "terminationGracePeriodSeconds", "enableServiceLinks", "hostname", "subdomain"),
    *("topologySpreadConstraints", "automountServiceAccountToken", "ports", "lifecycle", "stdin", "tty"),
    *("readinessProbe", "livenessProbe", "startupProbe"),
    *("terminationMessagePath", "terminationMessagePolicy"),
)


def imported_pod(
    pod: Any, container: Mapping[str, Any], config_maps: Collection[str], namespace: Any
) -> ImportedPod:
    """`pod` is a Pod's spec. Its own file's `config_maps` have become the baseline's variables."""
    pod = _without_blanks(typed(pod)) if isinstance(pod, dict) else {}
    container = _without_blanks(typed(container))
    known = (*_CARRIED, *CONTAINER_KEYS, *_READ_ELSEWHERE, *_ONLY_FOR_SERVING)
    left_out = [key for key in (*pod, *container) if key not in known]
    others = [
        at(each, "name")
        for each in listed(pod.get("containers"))
        if at(each, "name") != container.get("name")
    ]
    left_out += [f"the container {name}" for name in others]

    own = {key: container[key] for key in CONTAINER_KEYS if key in container}
    own["env"] = [each for each in listed(own.get("env")) if _stays_with_the_pod(each, config_maps)]
    own["envFrom"] = [
        each
        for each in listed(own.get("envFrom"))
        if str(at(each, "configMapRef", "name")) not in config_maps
    ]
    volumes = {str(at(each, "name")): each for each in listed(pod.get("volumes"))}
    mounts = listed(own.get("volumeMounts"))
    own["volumeMounts"] = [each for each in mounts if str(at(each, "name")) in volumes]
    left_out += [
        f"the volume at {at(each, 'mountPath')}" for each in mounts if each not in own["volumeMounts"]
    ]
    # A privileged container sees every card of its node, and the engine would take production's.
    for holder, key in (("securityContext", "privileged"), ("resources", "claims")):
        if at(own, holder, key):
            own[holder] = {name: value for name, value in own[holder].items() if name != key}
            left_out.append(f"{holder}.{key}")

    spec = {key: pod[key] for key in _CARRIED if key in pod}
    spec["volumes"] = [
        volumes[name] for name in dict.fromkeys(str(each["name"]) for each in own["volumeMounts"])
    ]
    spec["affinity"] = _affinity(pod)
    spec["containers"] = [own] if (own := _without_blanks(own)) else []
    template = {"metadata": {"namespace": str(namespace)} if namespace else {}, "spec": _without_blanks(spec)}
    return ImportedPod(_without_blanks(template), left_out)


def pod_notes(deployment: Deployment, pod: ImportedPod) -> Iterator[str]:
    if pod.left_out:
        yield f"Trials run without: {', '.join(pod.left_out)}. `tuner export --into` keeps a file's own."
    if HELM_RELEASE in references(pod.template):
        yield "Its claims and Secrets are named after the Helm release. Import it with --release NAME."
    model, template = deployment.model or "", PodTemplate(pod.template)
    if model.startswith("/") and not any(map(Path(model).is_relative_to, template.lasting_folders)):
        yield f"No lasting volume holds {model}. Unless the image has it, mount one in engine.container.pod."


def _stays_with_the_pod(entry: Any, config_maps: Collection[str]) -> bool:
    if source := at(entry, "valueFrom"):
        return str(at(source, "configMapKeyRef", "name")) not in config_maps
    return is_place_of_a_cache(str(at(entry, "name")), str(at(entry, "value")))


def _affinity(pod: Json) -> Json:
    """Only to nodes: that to other Pods would draw a trial to production, or keep it off its nodes."""
    if name := pod.get("nodeName"):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        return node_affinity([term])
    return _without_blanks({"nodeAffinity": at(pod, "affinity", "nodeAffinity")})


def node_affinity(terms: Any) -> Json:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required} if terms else {}


def _without_blanks(entries: Json) -> Json:
    return {key: value for key, value in entries.items() if value not in (None, "", [], {})}
