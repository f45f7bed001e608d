"""Holds today's traffic against what a result was tuned for. docs/traffic.md states the rules."""

import math
from collections.abc import Iterator
from typing import Literal

from packaging.version import InvalidVersion, Version
from pydantic import computed_field

from tuner.core import errors
from tuner.core.metrics import latency_limits
from tuner.core.record import Record
from tuner.production.histogram import Histogram
from tuner.production.observed import Observed, Traffic

State = Literal["holds", "moved", "unknown"]
FEWEST_REQUESTS = 50
_LENGTHS_MAY_MOVE, _REUSE_MAY_MOVE = 1.25, 0.15
_DEVIATIONS = 2.5  # of chance, beyond which a difference counts
_CHANCE_OF_A_FALSE_PEAK = 0.01  # at each length of stretch
_DRAWN = 2_000


class Tuned(Record):
    """What the result was measured on, and what it held."""

    input_tokens: float
    output_tokens: float | None
    requests: int | None  # that those means are of. None where they were asked for.
    hit_rate: float | None  # as its engine counted
    shared_prefix: float
    capacity: float | None  # one replica's, in requests a second
    engine_version: str
    slo: dict[str, float]


class Check(Record):
    name: str  # input_tokens, output_tokens, prefix_hit_rate, peak_rate, engine_version, or a limit's metric
    state: State
    tuned: float | str | None
    today: float | str | None


class Drift(Record):
    model: str
    device: str
    checks: list[Check]
    headroom: float | None  # the share by which the peak may still grow. Below 0 it is past the capacity.
    traffic: Traffic
    commands: list[str] = []  # that retune it, where that is due

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_due(self) -> bool:
        return any(check.state == "moved" for check in self.checks)

    @property
    def exit_status(self) -> int:
        return errors.REGRESSION if self.is_due else errors.DONE


class DriftRow(Record):
    """It has a `drift`, or else an `error`."""

    path: str  # of its result.json
    model: str | None = None
    device: str | None = None
    drift: Drift | None = None
    error: str | None = None
    exit_status: int


class FleetDrift(Record):
    results: list[DriftRow]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        return errors.worst_exit_status(each.exit_status for each in self.results)


def checks_of(tuned: Tuned, today: Observed) -> Iterator[Check]:
    yield _lengths("input_tokens", tuned.input_tokens, tuned.requests, today.inputs)
    if tuned.output_tokens and not today.has_answers:
        yield Check(name="output_tokens", state="unknown", tuned=round(tuned.output_tokens), today=None)
    elif tuned.output_tokens:
        yield _lengths("output_tokens", tuned.output_tokens, tuned.requests, today.outputs)
    yield _reuse(tuned, today)
    yield _peak(tuned.capacity, today)
    version = today.engine_version
    is_other = version and _release(version) != _release(tuned.engine_version)
    state: State = "unknown" if version is None else "moved" if is_other else "holds"
    yield Check(name="engine_version", state=state, tuned=tuned.engine_version, today=version)
    for metric, limit in latency_limits(tuned.slo).items():
        yield _latency(metric, limit, today)


def _lengths(name: str, tuned: float, tuned_requests: int | None, today: Histogram) -> Check:
    drawn = today.lengths(_DRAWN)
    error = float(drawn.std() / drawn.mean()) * math.sqrt(1 / today.count + 1 / (tuned_requests or math.inf))
    has_moved = abs(math.log(max(1, today.mean) / tuned)) > max(
        math.log(_LENGTHS_MAY_MOVE), _DEVIATIONS * error
    )
    return Check(
        name=name, state="moved" if has_moved else "holds", tuned=round(tuned), today=round(today.mean)
    )


def _reuse(tuned: Tuned, today: Observed) -> Check:
    """An engine's hits are held against an engine's, and what a log could reuse against what could be."""
    before = tuned.shared_prefix if today.is_of_a_log or tuned.hit_rate is None else tuned.hit_rate
    if today.hit_rate is None:
        return Check(name="prefix_hit_rate", state="unknown", tuned=before, today=None)
    has_moved = abs(today.hit_rate - before) > max(
        _REUSE_MAY_MOVE, _DEVIATIONS / math.sqrt(2 * today.inputs.count)
    )
    state: State = "moved" if has_moved else "holds"
    return Check(name="prefix_hit_rate", state=state, tuned=before, today=round(today.hit_rate, 3))


def likely_peak(today: Observed) -> float:
    return today.rates.peak_beyond_chance(0.5)


def _peak(capacity: float | None, today: Observed) -> Check:
    state: State = "unknown"
    if capacity:
        state = "moved" if today.rates.peak_beyond_chance(_CHANCE_OF_A_FALSE_PEAK) > capacity else "holds"
    return Check(name="peak_rate", state=state, tuned=capacity, today=float(f"{likely_peak(today):.3g}"))


def _latency(metric: str, limit_ms: float, today: Observed) -> Check:
    """A limit inside a bucket may be met or missed, and only what is sure counts."""
    name, statistic, _ = metric.split("_")
    now_ms = today.latency_ms(metric)
    if now_ms is None:
        return Check(name=metric, state="unknown", tuned=limit_ms, today=None)
    found = today.latencies[name]
    if statistic == "mean":
        is_missed = now_ms > limit_ms * (1 + _DEVIATIONS / math.sqrt(found.count))
    else:
        allowed = 1 - int(statistic[1:]) / 100
        by_chance = _DEVIATIONS * math.sqrt(allowed * (1 - allowed) / found.count)
        is_missed = found.share_surely_over(limit_ms / 1000) > allowed + by_chance
    state: State = "moved" if is_missed else "holds" if now_ms <= limit_ms else "unknown"
    return Check(name=metric, state=state, tuned=limit_ms, today=float(f"{now_ms:.3g}"))


def _release(version: str) -> object:
    """Without the suffix of its build, such as +cu129."""
    try:
        return Version(Version(version).public)
    except InvalidVersion:
        return version
