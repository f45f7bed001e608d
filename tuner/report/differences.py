"""What keeps the figures of several studies from being like for like."""

from collections.abc import Callable, Sequence
from typing import Any

from tuner.core.units import plain
from tuner.results.result import Result
from tuner.spec.workload import FILES, LOADS

_DIGEST_SHOWN = 8
_CONDITIONS = {
    "input_tokens": "tokens in",
    "output_tokens": "tokens out",
    "prefix_tokens": "shared tokens",
    "duration": "seconds at each load",
    "api": "API",
}


def labels(results: Sequence[Result]) -> list[str]:
    """For each, only as much as tells it from the others."""
    facets: list[Callable[[Result], str]] = [
        lambda result: result.model,
        lambda result: str(result.device),
        lambda result: f"{result.engine.kind} {result.engine.version}",
        lambda result: result.name,
        lambda result: result.folder or "",
        lambda result: str(result.fingerprint),
    ]
    chosen: list[list[str]] = [[] for _ in results]
    for facet in facets:
        longer = [[*words, facet(result)] for words, result in zip(chosen, results, strict=True)]
        if len(set(map(tuple, longer))) > len(set(map(tuple, chosen))):
            chosen = longer
    return [", ".join(words) or result.name for words, result in zip(chosen, results, strict=True)]


def conditions(result: Result) -> dict[str, Any]:
    """What it was sent and held to. A file counts by its content, not by where it lies."""
    sent = {f"workload.{key}": value for key, value in result.workload.items() if key not in (*FILES, *LOADS)}
    loads = (f"{key} {plain(result.workload[key])}" for key in LOADS if key in result.workload)
    own = result.prompts_digest and f"a file with the digest {result.prompts_digest[:_DIGEST_SHOWN]}"
    limits = {f"slo.{name}": limit for name, limit in result.slo.items()}
    return {"the requests": own or "made up", **sent, "the load": ", ".join(loads), **limits}


def differences(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each condition that is not the same in all, with each study's value."""
    return _unequal([conditions(result) for result in results])


def baseline_differences(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each study's changes are counted from its own baseline, so they don't show these."""
    return _unequal([result.baseline_config.settings for result in results])


def _unequal(each: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    names = dict.fromkeys(name for own in each for name in own)
    columns = {name: [own.get(name) for own in each] for name in names}
    return [
        {"what": n, "values": values} for n, values in columns.items() if values.count(values[0]) < len(each)
    ]


def condition_name(key: str) -> str:
    section, _, name = key.partition(".")
    if section == "slo":
        return f"limit on {name.replace('_ms', ', ms').replace('_', ' ')}"
    return _CONDITIONS.get(name, name.replace("_", " ")) or key


def difference_text(difference: dict[str, Any], names: Sequence[str]) -> str:
    values = ("none" if value is None else plain(value) for value in difference["values"])
    return f"{condition_name(difference['what'])}: " + "; ".join(
        f"{v} for {n}" for v, n in zip(values, names, strict=True)
    )
