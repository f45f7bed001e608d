"""One point of a result, in the form that it is deployed in."""

from tuner.analysis.result import Result
from tuner.core.errors import BadInput
from tuner.exports.containers import compose, kubernetes
from tuner.exports.deployment import best_yaml, serve_sh

FORMATS = ("yaml", "shell", "compose", "kubernetes", "result")
_ALIASES = {"vllm": "yaml", "sh": "shell", "docker-compose": "compose", "k8s": "kubernetes", "json": "result"}


def format_named(typed: str) -> str:
    if (name := _ALIASES.get(typed.lower(), typed.lower())) not in FORMATS:
        raise BadInput(f"there is no format '{typed}'. Choose from: {', '.join(FORMATS)}.")
    return name


def written(picked: Result, name: str, image: str | None) -> str:
    """Its best point, in the format of that name."""
    assert picked.best is not None
    if name == "result":
        return picked.model_dump_json(indent=1) + "\n"
    if name in ("yaml", "shell"):
        return (best_yaml if name == "yaml" else serve_sh)(picked, picked.best)
    return (compose if name == "compose" else kubernetes)(picked, picked.best, image)
