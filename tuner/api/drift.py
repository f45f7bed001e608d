"""`tuner drift`: whether a result still suits production's traffic."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, overload
from urllib.parse import urlsplit

from tuner.api.capture import window_seconds
from tuner.api.results import one_result, result_files
from tuner.core.errors import BadInput, NoTraffic
from tuner.core.files import Folder
from tuner.engines.served_names import names_served
from tuner.production.drift import (
    FEWEST_REQUESTS,
    Check,
    Drift,
    DriftRow,
    FleetDrift,
    Tuned,
    checks_of,
    likely_peak,
)
from tuner.production.observed import Observed
from tuner.production.source import Source
from tuner.results.result import Result
from tuner.sizing.replica_rates import rate_of_best, stretch_of
from tuner.workload.files.selection import ServedNames

_DAY_S = 86400.0
_TRACE = "traffic.jsonl"


@overload
def drift(result: Result | Folder, source: Folder, **options: Any) -> Drift: ...
@overload
def drift(result: list[Any] | tuple[Folder, ...], source: Folder, **options: Any) -> FleetDrift: ...
def drift(  # type: ignore[misc]
    result: Result | Folder | Sequence[Folder],
    source: Folder,
    *,
    window: float | str | None = None,
    model: str | None = None,
    labels: Mapping[str, str] | None = None,
    token: str | None = None,
    replicas: int | None = None,
    time_unit: str | None = None,
    prompt_field: str | None = None,
    engine_version: str | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> Drift | FleetDrift:
    """`source` is as for `capture`. `engine_version` is production's, which only vLLM itself can tell.

    A list of results, or of folders that hold them, gives a `FleetDrift`.
    """
    chosen = Source(
        os.fspath(source),
        window_seconds(window),
        _DAY_S,
        model=model,
        labels=labels or {},
        token=token,
        replicas=replicas,
        time_unit=time_unit,
        prompt_field=prompt_field,
        on_progress=on_progress,
    )
    if not isinstance(result, list | tuple):
        found = result if isinstance(result, Result) else _named(result)
        _tuned(found)  # before an engine is watched for nothing
        with chosen.opened() as observe:
            return _drift_of(found, chosen, observe(_names_of(found), False), engine_version, _TRACE)
    return _of_a_fleet(result, chosen, engine_version)


def _of_a_fleet(paths: Sequence[Folder], source: Source, engine_version: str | None) -> FleetDrift:
    files, results, rows = result_files(paths), dict[Path, Result](), {}

    def row_of(file: Path, **ending: Any) -> DriftRow:
        found = results.get(file)
        return DriftRow(
            path=str(file), model=found and found.model, device=found and str(found.device), **ending
        )

    @contextmanager
    def errors_kept_in_the_row_of(file: Path) -> Iterator[None]:
        try:
            yield
        except (BadInput, NoTraffic) as error:
            why = error.cause if "--model" in error.advice else str(error)  # which would be every result's
            rows[file] = row_of(file, error=why, exit_status=error.exit_status)

    for file in files:
        with errors_kept_in_the_row_of(file):
            results[file] = _named(file)
    has_several_models = len({found.model for found in results.values()}) > 1
    if source.model and has_several_models:
        raise BadInput("--model names one model's traffic, and these results are of several.")
    with source.opened() as observe:
        for file, found in results.items():
            with errors_kept_in_the_row_of(file):
                today = observe(_names_of(found), has_several_models)
                trace = os.path.relpath(Path(found.folder or "", _TRACE))
                own = _drift_of(found, source, today, engine_version, trace)
                rows[file] = row_of(file, drift=own, exit_status=own.exit_status)
    return FleetDrift(results=[rows[file] for file in files])


def _named(result: Any) -> Result:
    return one_result(os.fspath(result), Path(), None, None, None)


def _names_of(result: Result) -> ServedNames:
    return names_served(result.engine.kind, result.model, result.baseline_config.flags | result.serving.flags)


def _drift_of(
    found: Result, source: Source, today: Observed, engine_version: str | None, trace: str
) -> Drift:
    """`trace` is where its commands would capture the traffic."""
    tuned = _tuned(found)
    if today.inputs.count < FEWEST_REQUESTS:
        problem = f"{today.inputs.count:.0f} requests are too few to judge by. It takes {FEWEST_REQUESTS}."
        raise NoTraffic(problem, "Give a longer --window.")
    today.engine_version = engine_version or today.engine_version
    today.notes += _notes_on_capacity(found)
    checks = list(checks_of(tuned, today))
    return Drift(
        model=found.model,
        device=str(found.device),
        checks=checks,
        headroom=tuned.capacity and round(tuned.capacity / likely_peak(today) - 1, 3),
        traffic=today.figures(),
        commands=_commands(found, source, today, checks, trace),
    )


def _tuned(result: Result) -> Tuned:
    best, traffic = result.best, result.traffic
    if best is None or traffic is None:
        raise BadInput("that result holds no working config, so there is nothing to hold traffic against.")
    own = [each for each in result.launches if best.trial in (each.number, each.confirms)]
    points = [point for launch in own for point in launch.points if point.stretch != "peak"]
    counted = [point.prompt_tokens for point in points if point.prompt_tokens]
    hit_rates = [
        each.prefix_hit_rate for each in points if each.load == best.load and each.prefix_hit_rate is not None
    ]
    whole, rate = traffic.trace, rate_of_best(result)
    inputs = whole.input_tokens if whole else traffic.input_tokens.mean * traffic.inputs
    if traffic.is_estimated and counted:  # the server's own count is better than one by the text's size
        inputs *= fmean(counted) / (traffic.input_tokens.mean * traffic.inputs)
    outputs: float | None = traffic.output_tokens.mean if traffic.output_tokens else None
    if traffic.natural_stops and best.metrics.get("requests_per_s"):
        outputs = best.metrics["throughput"] * best.devices / best.metrics["requests_per_s"]
    elif whole and outputs and not result.workload.output_tokens:
        outputs = whole.output_tokens or outputs
    return Tuned(
        input_tokens=inputs,
        output_tokens=outputs,
        requests=whole.requests if whole else traffic.sent,
        hit_rate=round(fmean(hit_rates), 3) if hit_rates else None,
        shared_prefix=whole.shared_prefix if whole and whole.shared_prefix else traffic.shared_prefix,
        capacity=rate and float(f"{rate.rate:.3g}"),
        engine_version=result.engine.version,
        slo=result.slo,
    )


def _notes_on_capacity(result: Result) -> list[str]:
    rate = rate_of_best(result)
    if rate and rate.basis == "measured":
        key = "speed" if stretch_of(result, None) else "request_rate"
        return [
            f"The capacity is only the load that was tried, and it may hold more. `{key}: auto` finds out."
        ]
    return ["The capacity is estimated from a number of users."] if rate and rate.basis == "estimated" else []


def _commands(result: Result, source: Source, today: Observed, checks: list[Check], trace: str) -> list[str]:
    moved = {check.name for check in checks if check.state == "moved"}
    if not moved:
        return []
    retune = ["tuner", "retune", os.path.relpath(Path(result.folder or "", "result.json"))]
    if "engine_version" in moved:
        version = str(today.engine_version).partition("+")[0]
        retune += ["--image", "NEW_IMAGE"] if result.engine.image else ["--install", f"vllm=={version}"]
    if moved == {"engine_version"}:
        return [shlex.join(retune)]
    retune += ["--set", f"workload={{trace: {_as_yaml(trace)}, speed: auto}}"]
    return [shlex.join(["tuner", "capture", *_words_for(source, today), "-o", trace]), shlex.join(retune)]


def _as_yaml(path: str) -> str:
    return path if re.fullmatch(r"[\w./-]+", path) else json.dumps(path, ensure_ascii=False)


def _words_for(source: Source, today: Observed) -> list[str]:
    """Without its token or its password."""
    where = source.where
    if not source.is_log:
        parts = urlsplit(source.url)
        where = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    options = {
        "--model": today.model,
        "--window": source.window_s and f"{source.window_s:.0f}s",
        "--replicas": source.replicas,
        "--time-unit": source.time_unit,
        "--prompt-field": source.prompt_field,
    }
    words = [word for name, value in options.items() if value for word in (name, str(value))]
    return [where, *words, *(word for pair in source.labels.items() for word in ("--label", "=".join(pair)))]
