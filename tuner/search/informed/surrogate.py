"""Predicts a config's whole load curve.

Limits are not learnt but computed: a config runs as many requests at once as they allow, and the rest
queue. What is learnt is the time that a running request takes, as a curve over the batch size that each
setting bends, and each latency's ratio to that time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.core.bottlenecks import has_queue
from tuner.core.launch import Launch
from tuner.core.metrics import LATENCIES, is_rate
from tuner.core.point import Point
from tuner.search.informed.capacity import Limits
from tuner.search.informed.encoding import Array, Axis, Encoded
from tuner.search.informed.regression import Regression

TIME = "time"
# Failed requests and a growing queue, as one logarithm that is above this where a point is unusable.
OVERLOAD, OVERLOAD_LIMIT = "overload", np.log(2.5)
_DRAWS = 40
# Of the posterior's spread. At full width, the doubts of twenty settings outweigh a known gain.
_BOLDNESS = 0.8
_PAIRS, _PAIR_SCALE = 64, 1.0
_CROWD_DOUBLINGS = 7
_BENDS, _KNOTS = np.array([0.0, 3, 6, 9]), np.arange(0.0, 12, 1.5)
_USUAL_KNEE = 5.0
_PREEMPTION_COST = 0.08
_EASING = 3.0  # how much more a setting may move a latency that it is known to ease
# How much settings move each kind of figure, next to the time itself, and how noisy it is.
_SENSITIVITY = {
    TIME: (1.0, 0.022),
    "e2e": (0.12, 0.025),
    "tpot": (0.3, 0.03),
    "ttft": (1.5, 0.08),
    "itl": (2.0, 0.1),
    OVERLOAD: (3.0, 0.3),
}


class WeightPrior(NamedTuple):
    """What an earlier study adds to the weights' prior: a mean, and a factor on their deviation."""

    mean: Array
    spread: Array


@dataclass(frozen=True)
class SurrogateInputs:
    """Configs to learn from or to predict."""

    encoded: Encoded
    limits: Limits
    devices: Array


@dataclass(frozen=True)
class _Rows:
    owner: Array
    asking: Array
    running: Array
    points: list[Point]


class Surrogate:
    def __init__(self, axes: Sequence[Axis], origin: Array, metrics: Sequence[str]) -> None:
        """`origin` is the baseline's features, and `metrics` are those to predict."""
        self._origin, self._metrics = origin, metrics
        self._sketch = np.random.default_rng(0).standard_normal((2, len(origin), _PAIRS))
        axis_of = np.repeat(np.arange(len(axes)), [axis.width for axis in axes])
        self._effects = len(origin) + _PAIRS
        self._bends = 2 + len(_BENDS)
        self._groups = np.repeat(np.concatenate([axis_of, np.full(_PAIRS, -1)]), self._bends)
        self._easing = {  # by latency, the groups of the settings that are known to ease it
            latency: [group for group, axis in enumerate(axes) if latency in axis.flag.eases]
            for latency in LATENCIES
        }
        self._weights: dict[str, Array] = {}
        self._shapes: dict[str, tuple[float, float]] = {}
        self._ms_per_time = self._tokens_per_request = 0.0
        self._is_open_loop = False
        self._per_load: dict[str, float] = {}  # each rate, per unit of an open loop's load

    def fit(
        self,
        launches: Sequence[Launch],
        inputs: SurrogateInputs,
        rng: np.random.Generator,
        prior: WeightPrior | None,
    ) -> None:
        rows = self._rows(launches, inputs)
        tokens_per_s = _values(rows.points, "throughput") * inputs.devices[rows.owner]
        time = np.log(rows.running / np.maximum(tokens_per_s, 1e-9))
        if self._is_open_loop:
            self._tokens_per_request = max(1e-9, float(np.median(tokens_per_s / rows.asking)))
            time = np.log(np.nan_to_num(_values(rows.points, "e2e_p95_ms"), nan=1e6))
        ratios = _values(rows.points, "e2e_p95_ms") / np.exp(time) * rows.running / rows.asking
        self._ms_per_time = float(np.nanmedian(ratios)) if np.isfinite(ratios).any() else 0.0
        design, expected = self._design(inputs, rows)
        self._weights = {}
        scales = np.ones(design.shape[1])
        for name in (TIME, *self._metrics):
            targets, doubt = (time - expected, 0.0) if name == TIME else self._ratio(name, rows, time)
            regression = self._regression(name, design, targets, doubt, rows, scales)
            if regression is None:
                continue
            prior_mean = np.zeros(design.shape[1])
            if name == TIME:
                if prior:
                    prior_mean[: len(prior.mean)] = prior.mean
                    regression.scales[: len(prior.mean)] *= prior.spread
                    regression.targets -= regression.design @ prior_mean
                regression.adapt(np.append(self._groups, np.full(design.shape[1] - len(self._groups), -1)))
                self._time = regression
                scales = regression.scales  # the settings that move the time are likely to move the rest
            draws = regression.sample(_DRAWS, rng) + prior_mean[:, None]
            self._weights[name] = (draws[:, :1] + _BOLDNESS * (draws - draws[:, :1])).astype(np.float32)

    def prior(self) -> WeightPrior:
        mean, known = (part[: len(self._groups)] for part in self._time.posterior())
        return WeightPrior(mean, known)

    def predict(self, inputs: SurrogateInputs, loads: Array) -> dict[str, Array]:
        """The logarithm of each metric, by config, load and draw. The first draw is the mean."""
        asking = np.broadcast_to(loads, (len(inputs.devices), len(loads)))
        running = asking if self._is_open_loop else np.minimum(asking, inputs.limits.requests[:, None])
        each = np.log2(self._per_replica(running, inputs.limits.replicas[:, None]))
        preempts = (inputs.limits.cache < inputs.limits.batch)[:, None] & (running < asking)
        effects = self._effect_features(inputs.encoded)
        bends, common = _bend_basis(each), _curve_basis(each, preempts)

        def curve(name: str) -> Array:
            weights, split = self._weights[name], len(self._groups)
            bent = effects @ weights[:split].reshape(self._effects, -1)
            bent = bent.reshape(len(effects), self._bends, -1)
            level, knee = self._shapes[name]
            return bends @ bent + common @ weights[split:] + _column(level + _growth(each, knee))

        expected = _expected(inputs.encoded.expected[:, None], each) + _PREEMPTION_COST * preempts
        time = curve(TIME) + _column(expected)
        found = {"throughput": _column(np.log(running / inputs.devices[:, None])) - time}
        if self._is_open_loop:
            served = np.log(self._tokens_per_request * asking / inputs.devices[:, None])
            found["throughput"] = np.zeros_like(time) + _column(served)
        for name in (name for name in self._weights if name != TIME):
            found[name] = self._from_ratio(name, curve(name), time, _column(asking), _column(running))
        return found

    def _rows(self, launches: Sequence[Launch], inputs: SurrogateInputs) -> _Rows:
        owned = [(index, point) for index, launch in enumerate(launches) for point in launch.curve]
        owner = np.array([index for index, _ in owned])
        points = [point for _, point in owned]
        asking = np.array([point.amount for point in points], dtype=float)
        self._is_open_loop = points[0].is_open_loop
        running = asking if self._is_open_loop else np.minimum(asking, inputs.limits.requests[owner])
        gauged = map(_running_by_gauge, points)
        running = np.array([seen or usual for seen, usual in zip(gauged, running, strict=True)])
        return _Rows(owner, asking, running, points)

    def _per_replica(self, running: Array, replicas: Array) -> Array:
        # Rates are on the same scale as users, with 1 for one request in eight seconds.
        return np.maximum(1, running / replicas * (8 if self._is_open_loop else 1))

    def _effect_features(self, encoded: Encoded) -> Array:
        """Each setting's own, and a sketch of the products of every two."""
        own = encoded.features - self._origin
        pairs = (own @ self._sketch[0]) * (own @ self._sketch[1]) * _PAIR_SCALE / np.sqrt(_PAIRS)
        damped = pairs / (1 + 3 * np.linalg.norm(own, axis=1, keepdims=True))
        return np.hstack([own, damped]).astype(np.float32)

    def _design(self, inputs: SurrogateInputs, rows: _Rows) -> tuple[Array, Array]:
        limits = inputs.limits
        self._each = each = np.log2(self._per_replica(rows.running, limits.replicas[rows.owner]))
        preempts = (limits.cache < limits.batch)[rows.owner] & (rows.running < rows.asking)
        bent = self._effect_features(inputs.encoded)[rows.owner, :, None] * _bend_basis(each)[:, None, :]
        expected = _expected(inputs.encoded.expected[rows.owner], each) + _PREEMPTION_COST * preempts
        return np.hstack([bent.reshape(len(each), -1), _curve_basis(each, preempts)]).astype(float), expected

    def _regression(
        self, name: str, design: Array, targets: Array, doubt: Array | float, rows: _Rows, scales: Array
    ) -> Regression | None:
        has = np.isfinite(targets)
        if not has.any():
            return None
        each, targets = self._each[has], targets[has]
        knee = _knee(name, each, targets)
        level = float(np.mean(targets - _growth(each, knee)))
        self._shapes[name] = level, knee
        sensitivity, noise = _SENSITIVITY.get(name.partition("_")[0], (0.02, 0.02))
        is_of_a_setting = np.arange(len(scales)) < len(self._groups)
        scales = scales * np.where(is_of_a_setting, sensitivity, min(1, 2 * sensitivity))
        eases_it = np.isin(self._groups, self._easing.get(name.partition("_")[0], []))
        eased = np.flatnonzero(eases_it)
        scales[eased] = np.maximum(scales[eased], _EASING * sensitivity)
        point_noise = (noise + doubt * np.ones(len(has)))[has]
        residuals = targets - level - _growth(each, knee)
        launch_noise = 0.03 if name == TIME else 0.01
        return Regression(design[has], residuals, rows.owner[has], point_noise, scales, launch_noise)

    def _ratio(self, name: str, rows: _Rows, time: Array) -> tuple[Array, Array | float]:
        """What is learnt of a metric, and the doubt that a queue adds to it."""
        if name == OVERLOAD:
            errors, growth = (np.nan_to_num(_values(rows.points, n)) for n in ("error_rate", "queue_growth"))
            return np.log1p(100 * errors + 30 * growth), 0.0
        # Within the SLO, where it counts, goodput is nearly every request.
        measured = _values(rows.points, "requests_per_s" if name == "goodput" else name)
        values, crowding = np.maximum(measured, 1e-6), rows.asking / rows.running
        if is_rate(name):
            self._per_load[name] = float(np.nanmedian(values / rows.asking))
            return np.log(values / rows.running) + time, 0.0
        if name.startswith("ttft"):
            own = np.maximum(values - self._ms_per_time * np.exp(time) * (crowding - 1), 0.02 * values)
            return np.log(own) - time, np.minimum(2, 0.15 * (values / own - 1))
        return np.log(values / (crowding if name.startswith("e2e") else 1)) - time, 0.0

    def _from_ratio(self, name: str, ratio: Array, time: Array, asking: Array, running: Array) -> Array:
        if name == OVERLOAD:
            return ratio
        if is_rate(name):
            offered = np.log(asking * self._per_load[name]) + 0 * time
            return offered if self._is_open_loop else ratio + np.log(running) - time
        if name.startswith("ttft"):
            return time + np.log(np.exp(ratio) + self._ms_per_time * (asking / running - 1))
        return time + ratio + (np.log(asking / running) if name.startswith("e2e") else 0)


def _running_by_gauge(point: Point) -> int | None:
    """With no queue, every user has a request running."""
    if not point.most_running:
        return None
    return point.most_running if has_queue(point) else point.concurrency


def _knee(name: str, doublings: Array, targets: Array) -> float:
    """A request's time is flat up to some batch size, and then grows with it. A ratio to it has no knee."""
    if name != TIME:
        return np.inf
    if np.ptp(doublings) <= 1:  # the loads are too alike to show it
        return _USUAL_KNEE
    return float(min(np.arange(0.0, 10), key=lambda knee: np.var(targets - _growth(doublings, knee))))


def _values(points: Sequence[Point], name: str) -> Array:
    return np.array([point.metrics.get(name, np.nan) for point in points])


def _column(values: Array) -> Array:
    return values[..., None].astype(np.float32)


def _growth(doublings: Array, knee: float) -> Array:
    return np.log1p(2 ** (doublings - knee))


def _crowdedness(doublings: Array) -> Array:
    return np.minimum(doublings / _CROWD_DOUBLINGS, 1.2)


def _expected(effects: Array, doublings: Array) -> Array:
    crowded = np.minimum(_crowdedness(doublings), 1)
    return effects[..., 0] * (1 - crowded) + effects[..., 1] * crowded


def _bend_basis(doublings: Array) -> Array:
    bumps = 0.12 * np.exp(-(((doublings[..., None] - _BENDS) / 2.5) ** 2))
    slope = 0.55 * (_crowdedness(doublings) - 0.5)
    trend = np.stack([np.full_like(slope, 0.9), slope], axis=-1)
    return np.concatenate([trend, bumps], axis=-1).astype(np.float32)


def _curve_basis(doublings: Array, preempts: Array) -> Array:
    bumps = 0.15 * np.exp(-(((doublings[..., None] - _KNOTS) / 2) ** 2))
    trend = np.stack([np.ones_like(doublings), 0.12 * (doublings - 4), _PREEMPTION_COST * preempts], axis=-1)
    return np.concatenate([trend, bumps], axis=-1).astype(np.float32)
