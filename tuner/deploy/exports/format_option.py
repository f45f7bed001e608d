"""`tuner export --format`: which new file a point of a result is written as."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.core.errors import BadInput
from tuner.core.own_files import with_checksum
from tuner.deploy.exports import kubernetes_manifest
from tuner.deploy.exports.compose_file import compose
from tuner.deploy.exports.serve_sh import serve_sh
from tuner.deploy.exports.served import best_yaml, ranks_of_point
from tuner.results.result import Result

_KUBERNETES = ("kubernetes", "deployment", "leaderworkerset")
FORMAT_NAMES = ("yaml", "shell", "compose", *_KUBERNETES, "result")
_ALIASES = {"vllm": "yaml", "sh": "shell", "docker-compose": "compose", "json": "result"}
_ALIASES |= {"k8s": "kubernetes", "lws": "leaderworkerset"}


class FormatOption(NamedTuple):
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
    if (name := _ALIASES.get(typed.lower(), typed.lower())) not in FORMAT_NAMES:
        raise BadInput(f"there is no format '{typed}'. Choose from: {', '.join(FORMAT_NAMES)}.")
    return name


def written(picked: Result, form: FormatOption, header: Sequence[str], say: Callable[[str], None]) -> str:
    """Its best point, under the comments in `header`."""
    best = picked.best
    assert best is not None
    name, image, replicas, rank = form
    nodes = len(ranks_of_point(picked, best))
    if nodes > 1 and rank is None and name in ("shell", "compose"):
        say(f"This config spans {nodes} nodes, and this is the file of rank 0. --rank gives the others.")
    if name == "result":
        return picked.as_json()
    if name == "yaml":
        return best_yaml(picked, best, header, rank)
    if name == "shell":
        return serve_sh(picked, best, header, rank)
    if name == "compose":
        return with_checksum(compose(picked, best, header, image, replicas, rank))
    if name == "leaderworkerset" or (name == "kubernetes" and nodes > 1):
        return with_checksum(kubernetes_manifest.leader_worker_set(picked, best, header, image, replicas))
    if name == "deployment" or replicas:
        return with_checksum(kubernetes_manifest.deployment(picked, best, header, image, replicas))
    return with_checksum(kubernetes_manifest.container(picked, best, header, image))
