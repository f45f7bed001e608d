"""One point of a result, in the form that it is deployed in."""

from collections.abc import Callable
from typing import NamedTuple

from tuner.core.errors import BadInput
from tuner.core.own_files import with_checksum
from tuner.deploy.exports import kubernetes_manifest
from tuner.deploy.exports.compose_file import compose
from tuner.deploy.exports.served import best_yaml, ranks_of_point, serve_sh
from tuner.results.result import Result

_KUBERNETES = ("kubernetes", "deployment", "leaderworkerset")
FORMATS = ("yaml", "shell", "compose", *_KUBERNETES, "result")
_ALIASES = {"vllm": "yaml", "sh": "shell", "docker-compose": "compose", "json": "result"}
_ALIASES |= {"k8s": "kubernetes", "lws": "leaderworkerset"}


class Format(NamedTuple):
    name: str
    image: str | None = None
    replicas: int | None = None
    rank: int | None = None

    def check(self) -> None:
        if self.image and self.name not in ("compose", *_KUBERNETES):
            raise BadInput("an image is for --into, and for the formats compose and kubernetes.")
        if self.rank is not None and self.name not in ("yaml", "shell", "compose"):
            raise BadInput(
                f"--rank is for the formats yaml, shell and compose. {self.name} covers every rank."
            )


def format_named(typed: str) -> str:
    if (name := _ALIASES.get(typed.lower(), typed.lower())) not in FORMATS:
        raise BadInput(f"there is no format '{typed}'. Choose from: {', '.join(FORMATS)}.")
    return name


def written(picked: Result, form: Format, say: Callable[[str], None]) -> str:
    """Its best point."""
    best = picked.best
    assert best is not None
    name, image, replicas, rank = form
    nodes = len(ranks_of_point(picked, best))
    if nodes > 1 and rank is None and name in ("shell", "compose"):
        say(f"This config spans {nodes} nodes, and this is the file of rank 0. --rank gives the others.")
    if name == "result":
        return picked.as_json()
    if name in ("yaml", "shell"):
        return (best_yaml if name == "yaml" else serve_sh)(picked, best, replicas, rank)
    if name == "compose":
        return with_checksum(compose(picked, best, image, replicas, rank))
    if name == "leaderworkerset" or (name == "kubernetes" and nodes > 1):
        return with_checksum(kubernetes_manifest.leader_worker_set(picked, best, image, replicas))
    if name == "deployment" or replicas:
        return with_checksum(kubernetes_manifest.deployment(picked, best, image, replicas))
    return with_checksum(kubernetes_manifest.container(picked, best, image))
