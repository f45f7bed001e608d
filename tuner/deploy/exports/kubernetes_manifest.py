"""A config for Kubernetes: one container of a pod, a Deployment, or a LeaderWorkerSet."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.files import as_comments
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import references
from tuner.deploy.exports.container_yaml import dumped, escaped, without_blanks
from tuner.deploy.exports.served import ServedConfig
from tuner.engines.registry import ENGINES
from tuner.engines.serve_command import ServedContainer, ranks_of
from tuner.models.hub_cache import CACHES_IN_IMAGES
from tuner.results.result import OperatingPoint, Result
from tuner.runtimes.kubernetes.manifest import CACHE_VOLUME, with_cards
from tuner.spec.container import Volume
from tuner.spec.pod import SHARED_MEMORY_PATH

# A LeaderWorkerSet gives each of its pods these.
_LEADER, _INDEX = "LWS_LEADER_ADDRESS", "LWS_WORKER_INDEX"
_LONGEST_NAME = 40  # of 63, which its pods' names and labels must keep within


def container(result: Result, best: OperatingPoint, header: Sequence[str], image: str | None) -> str:
    box = ServedConfig(result, best.config, best.devices).container(None, image, is_pod=True)
    mounts = [*box.paths, *(box.build.image.container.volumes if box.build.image else ())]
    notes = [*header, "", "This is one entry of a pod's `containers`.", *_left_to_do(box)]
    if mounts:
        notes.append(f"Mount {', '.join(mounts)}.")
    if box.hub_cache:
        notes.append(
            f"Mount a volume at {CACHES_IN_IMAGES[box.hub_cache]}, or each Pod downloads the weights."
        )
    if best.devices > 1 and not box.container.template.shared_memory:
        notes.append("Mount an emptyDir with `medium: Memory` at /dev/shm: its workers talk through it.")
    return as_comments(notes) + dumped(_container(box))


def deployment(
    result: Result, best: OperatingPoint, header: Sequence[str], image: str | None, replicas: int | None
) -> str:
    served = ServedConfig(result, best.config, best.devices)
    name = _name(result)
    if served.ranks[0]:
        problem = f"this config spans {len(served.ranks)} nodes, and a Deployment's pod runs on one."
        raise BadInput(problem, "Use --format leaderworkerset.")
    box = served.container(None, image, is_pod=True)
    labels = {"app": name}
    spec = {"replicas": replicas or 1, "selector": {"matchLabels": labels}, "template": _pod(box, labels)}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": _metadata(box, name), "spec": spec}
    return _with_notes(manifest, box, labels, header)


def leader_worker_set(
    result: Result, best: OperatingPoint, header: Sequence[str], image: str | None, replicas: int | None
) -> str:
    served = ServedConfig(result, best.config, best.devices)
    name = _name(result)
    ranks = ranks_of(served.build, served.config, _LEADER)
    leader, *workers = (served.container(rank, image, is_pod=True) for rank in ranks)
    labels = {"app": name, "role": "leader"}
    if len(workers) > 1:
        _count_by_index(workers[0], workers[1])
    if workers:
        pods = {
            "leaderTemplate": _pod(leader, labels, _own_address(leader)),
            "workerTemplate": _pod(
                workers[0], labels | {"role": "worker"}, _own_address(leader), serves=False
            ),
        }
    else:
        pods = {"workerTemplate": _pod(leader, labels)}
    group = {"size": len(served.ranks), "restartPolicy": "RecreateGroupOnPodRestart", **pods}
    manifest = {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": _metadata(leader, name),
        "spec": {"replicas": replicas or 1, "leaderWorkerTemplate": group},
    }
    return _with_notes(manifest, leader, labels, header)


def _count_by_index(worker: ServedContainer, second: ServedContainer) -> None:
    """All workers share a template, so a flag that goes up with the rank is computed from the pod's index."""
    for name, step in list(worker.flags.items()):
        if second.flags[name] != step and step == 1:
            worker.flags[name] = f"${{{_INDEX}}}"
        elif second.flags[name] != step:
            del worker.flags[name]
            worker.wrapper = ["sh", "-c", f'exec "$0" "$@" --{name} $(({_INDEX} * {step}))']


def _name(result: Result) -> str:
    """A DNS label."""
    words = re.findall(r"[a-z0-9]+", result.model.rstrip("/").rpartition("/")[2].lower())
    return "-".join([result.engine.kind.replace(".", ""), *words])[:_LONGEST_NAME].rstrip("-")


def _pod(
    box: ServedContainer, labels: dict[str, str], env: Sequence[dict[str, Any]] = (), *, serves: bool = True
) -> dict[str, Any]:
    template = box.container.template
    volumes: list[dict[str, Any]] = [
        each for each in template.spec.get("volumes", ()) if each.get("name") != CACHE_VOLUME
    ]
    mounts: list[dict[str, Any]] = [mount for mount, volume in template.mounts if volume in volumes]
    if not template.shared_memory:
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory"}})
        mounts.append({"name": "shm", "mountPath": SHARED_MEMORY_PATH})
    if cache := _cache_on_the_node(box):
        volumes.append({"name": "weights", "hostPath": {"path": cache, "type": "DirectoryOrCreate"}})
        mounts.append({"name": "weights", "mountPath": CACHES_IN_IMAGES[box.hub_cache or ""]})
    for number, volume in enumerate(each for each in _volumes(box) if each.source.startswith("/")):
        volumes.append({"name": f"host-{number}", "hostPath": {"path": volume.source}})
        is_read_only = "ro" in str(volume).rpartition(":")[2].split(",")
        mounts.append(
            without_blanks({"name": f"host-{number}", "mountPath": volume.target, "readOnly": is_read_only})
        )
    entry = _container(box, env, serves=serves) | {"volumeMounts": mounts}
    entry["image"] = box.image or "ENGINE_IMAGE"
    # A Service named vllm would set VLLM_PORT, which vLLM takes for a setting.
    spec = {"enableServiceLinks": False, **template.spec, "containers": [entry], "volumes": volumes}
    spec.pop("priorityClassName", None)  # which is for trials, and may let anything preempt them
    annotations = template.metadata.get("annotations")
    metadata = {"labels": template.metadata.get("labels", {}) | labels, "annotations": annotations}
    return {"metadata": without_blanks(metadata), "spec": spec}


def _cache_on_the_node(box: ServedContainer) -> str | None:
    """It needs no storage class, and suits any number of replicas. The user's own Pod stays as it is."""
    if box.hub_cache is None or box.container.is_pod:
        return None
    return f"/var/cache/{Path(CACHES_IN_IMAGES[box.hub_cache]).name}"


def _metadata(box: ServedContainer, name: str) -> dict[str, Any]:
    """Its claims and Secrets are those of one namespace."""
    return without_blanks({"name": name, "namespace": box.container.template.metadata.get("namespace")})


def _volumes(box: ServedContainer) -> list[Volume]:
    own = box.build.image.container.volumes if box.build.image else []
    return [Volume.read(text) for text in (*own, *(f"{path}:{path}:ro" for path in box.paths))]


def _container(
    box: ServedContainer, more_env: Sequence[dict[str, Any]] = (), *, serves: bool = True
) -> dict[str, Any]:
    text = partial(escaped, "$(%s)")
    given = {entry["name"] for entry in more_env}
    own = {name: value for name, value in box.env.items() if value != f"${{{name}}}" and name not in given}
    # Kubernetes expands a variable only after the entry that defines it.
    template = box.container.template
    token = {"secretKeyRef": {"name": box.name, "key": box.hub_token, "optional": True}}
    env = [
        *(entry for entry in template.container.get("env", ()) if entry.get("name") not in own),
        *({"name": n, "valueFrom": {"secretKeyRef": {"name": box.name, "key": n}}} for n in _secrets(box)),
        *({"name": name, "value": text(value)} for name, value in own.items()),
        *more_env,
        *([{"name": box.hub_token, "valueFrom": token}] if box.hub_token else ()),
    ]
    entry: dict[str, Any] = {
        "name": box.name,
        "image": box.image,
        "command": [text(word) for word in (*box.wrapper, *box.program)],
        "args": [text(word) for word in box.arguments],
        "env": env,
    }
    entry |= {key: value for key, value in template.container.items() if key not in entry}
    if serves:
        entry["ports"] = [{"containerPort": box.port}]
        path = ENGINES[box.build.kind].exports.health_path
        entry["readinessProbe"] = {"httpGet": {"path": path, "port": box.port}}
    entry["resources"] = _resources(box)
    return without_blanks(entry)


def _own_address(box: ServedContainer) -> list[dict[str, Any]]:
    """The variable that tells a rank its pod's address, if the engine has one."""
    name = ENGINES[box.build.kind].variables.address
    return [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}] if name else []


def _resources(box: ServedContainer) -> dict[str, Any]:
    own = box.container.template.container.get("resources", {})
    if box.kind.is_cpu:
        return dict(own) if box.container.is_pod else {"limits": {"cpu": box.kind.cores}}
    return with_cards(own, _card_resource(box), len(box.devices))


def _card_resource(box: ServedContainer) -> str | None:
    described = box.kind.resource if "/" in (box.kind.resource or "") else None
    return box.container.template.card_resource or described or box.access.resource or None


def _secrets(box: ServedContainer) -> list[str]:
    known = (_LEADER, _INDEX, *box.container.template.variables)
    return [name for name in references([box.arguments, box.env]) if name not in known]


def _with_notes(
    manifest: dict[str, Any], box: ServedContainer, labels: dict[str, str], header: Sequence[str]
) -> str:
    selector = ", ".join(f"{name}: {value}" for name, value in labels.items())
    on_hosts = [each.source for each in _volumes(box) if each.source.startswith("/")]
    others = [str(each) for each in _volumes(box) if not each.source.startswith("/")]
    notes = [*header, "", f"Point a Service at port {box.port} of the pods with the labels {selector}."]
    notes += _left_to_do(box, image="Replace ENGINE_IMAGE with")
    if on_hosts:
        notes.append(f"Each node needs {', '.join(on_hosts)}, or else a volume in its place.")
    if cache := _cache_on_the_node(box):
        notes.append(f"Each node keeps the weights in {cache}. Where hostPath is not allowed, use a claim.")
    if others:
        notes.append(f"Add volumes for {', '.join(others)}.")
    return as_comments(notes) + dumped(manifest)


def _left_to_do(box: ServedContainer, image: str = "Add") -> Iterator[str]:
    if not box.image:
        yield f"{image} an image that holds the engine build named above."
    if not (box.kind.is_cpu or _card_resource(box)):
        yield f"Add the resource that gives it {len(box.devices)} x {box.kind}."
    if secrets := _secrets(box):
        yield f"It reads {', '.join(secrets)} from the Secret '{box.name}'."
    if box.hub_token:
        yield f"A gated model needs {box.hub_token} in the Secret '{box.name}'."
    if is_loopback_host(str(box.flags.get("host", "0.0.0.0"))):
        yield "It listens on loopback, as yours does, where no probe or Service reaches it."
    if box.container.args:
        yield f"Trials also ran with these options: {' '.join(box.container.args)}"
