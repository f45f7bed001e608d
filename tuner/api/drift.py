"""`tuner drift`: whether a result still suits production's traffic."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

from tuner.api.capture import window_seconds
from tuner.api.results import one_result
from tuner.core.errors import BadInput, NoTraffic
from tuner.core.files import Folder
from tuner.engines.served_names import names_served
from tuner.production.drift import FEWEST_REQUESTS, Check, Drift, Tuned, checks_of
from tuner.production.observed import Observed
from tuner.production.source import Source
from tuner.results.result import Result
from tuner.sizing.replica_rates import rate_of_best, stretch_of

_DAY_S = 86400.0
_TRACE = "traffic.jsonl"


def drift(
    result: Result | Folder,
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
) -> Drift:
    """`source` is as for `capture`. `engine_version` is production's, which only vLLM itself can tell."""
    found = result if isinstance(result, Result) else one_result(os.fspath(result), Path(), None, None, None)
    tuned = _tuned(found)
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
    flags = found.baseline_config.flags | found.serving.flags
    today = chosen.read(None, names_served(found.engine.kind, found.model, flags))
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
        headroom=tuned.capacity and round(tuned.capacity / today.rates.peak - 1, 3),
        traffic=today.figures(),
        commands=_commands(found, chosen, today, checks),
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


def _commands(result: Result, source: Source, today: Observed, checks: list[Check]) -> list[str]:
    moved = {check.name for check in checks if check.state == "moved"}
    if not moved:
        return []
    retune = ["tuner", "retune", os.path.relpath(Path(result.folder or "", "result.json"))]
    if "engine_version" in moved:
        version = str(today.engine_version).partition("+")[0]
        retune += ["--image", "NEW_IMAGE"] if result.engine.image else ["--install", f"vllm=={version}"]
    if moved == {"engine_version"}:
        return [shlex.join(retune)]
    retune += ["--set", f"workload={{trace: {_TRACE}, speed: auto}}"]
    return [shlex.join(["tuner", "capture", *_words_for(source, today), "-o", _TRACE]), shlex.join(retune)]


def _words_for(source: Source, today: Observed) -> list[str]:
    """Without its token or its password."""
    where = source.where
    if not source.is_log and "://" in where:
        parts = urlsplit(where)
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
