"""One point of a result, in the form that it is deployed in."""

from collections.abc import Mapping
from typing import Any

from tuner.analysis.result import Result
from tuner.core.errors import BadInput
from tuner.exports.containers import compose, kubernetes
from tuner.exports.deployment import best_yaml, serve_sh
from tuner.exports.picking import pick

FORMATS = ("yaml", "shell", "compose", "kubernetes", "result")
_ALIASES = {"vllm": "yaml", "sh": "shell", "docker-compose": "compose", "k8s": "kubernetes", "json": "result"}


def format_named(typed: str) -> str:
    if (name := _ALIASES.get(typed.lower(), typed.lower())) not in FORMATS:
        raise BadInput(f"there is no format '{typed}'. Choose from: {', '.join(FORMATS)}.")
    return name


def export_point(
    result: Result,
    format: str = "yaml",
    *,
    prefer: str | None = None,
    slo: Mapping[str, Any] | None = None,
    trial: int | None = None,
    load: float | None = None,
    image: str | None = None,
) -> str:
    """The text of a file that serves the best point, or the one that the arguments pick."""
    name = format_named(format)
    if image and name not in ("compose", "kubernetes"):
        raise BadInput("an image is for the formats compose and kubernetes.")
    picked = pick(result, prefer=prefer, slo=slo, trial=trial, load=load)
    assert picked.best is not None
    if name == "result":
        return picked.model_dump_json(indent=1) + "\n"
    if name in ("yaml", "shell"):
        return (best_yaml if name == "yaml" else serve_sh)(picked, picked.best)
    return (compose if name == "compose" else kubernetes)(picked, picked.best, image)
