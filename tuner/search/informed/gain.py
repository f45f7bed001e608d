"""How much a config is expected to gain within the SLO: at the preferred point, and over the whole front."""

from collections.abc import Mapping

import numpy as np

from tuner.core.goal import Goal
from tuner.core.metrics import higher_is_better
from tuner.search.informed.encoding import Array
from tuner.search.informed.surrogate import OVERLOAD, OVERLOAD_LIMIT

Curves = Mapping[str, Array]  # logarithms, by config, load and draw
_DIRECTIONS = 12
_MARGIN = 0.1
# The point that `prefer` picks is the one that gets served, so the rest of the front counts for less.
_FRONT_WEIGHT = 0.4


class ExpectedGain:
    """Hypervolume is the mean, over directions, of a power of how far the front reaches in each."""

    def __init__(self, goal: Goal, launched: Curves, hoped: Curves, *, load_is_searched: bool) -> None:
        """`launched` includes those still running, so that parallel proposals aim elsewhere."""
        self._goal, self._load_is_searched = goal, load_is_searched
        self._names = [name for name in goal.objectives if name in launched] or ["throughput"]
        self._signs = np.array([_sign(name) for name in self._names], dtype=np.float32)
        fronts = np.vstack([self._mean_front(curves) for curves in (launched, hoped)])
        worst, best = (fronts.min(axis=0), fronts.max(axis=0)) if len(fronts) else (self._signs, self._signs)
        self._reference = worst - _MARGIN * np.abs(worst)
        self._span = np.maximum(best - self._reference, 1e-9)
        self._directions = _directions(len(self._names))
        reach, preferred, violation = self._merits(launched)
        self._reach, self._preferred = reach.max(axis=0), preferred.max(axis=0)
        self._violation = violation.min(axis=0)
        self._volume = max(float(self._reach.mean()), 0.2)
        self.shares = (reach[:, 0] >= self._reach[0]).mean(axis=1) + 1e-3 * np.exp(-violation[:, 0])

    def of(self, curves: Curves) -> tuple[Array, Array]:
        """By config and draw, with each config's likely lead over the best point, which may be negative."""
        reach, preferred, violation = self._merits(curves)
        # A logarithm like the other gains, or a front that is still one point would outweigh them all.
        volume = np.log1p(np.maximum(reach - self._reach, 0).mean(axis=2) / self._volume)
        ahead = np.clip(preferred - self._preferred, 0, 1)
        weight = 1 if self._goal.prefer == "balanced" else _FRONT_WEIGHT
        nearer = self._violation - violation
        lead = np.clip(preferred - self._preferred, -1, 1) + nearer
        return ahead + weight * volume + np.maximum(nearer, 0), lead[:, 0]

    def _merits(self, curves: Curves) -> tuple[Array, Array, Array]:
        points, violation = self._points(curves)
        usable = violation <= 0
        axes = zip(self._names, self._reference, self._span, strict=True)
        scaled = [np.maximum(points[name] - reference, 0) / span for name, reference, span in axes]
        scaled[0] = scaled[0] * usable
        reach = []
        for direction in self._directions:
            nearest = scaled[0] / direction[0]
            for values, length in zip(scaled[1:], direction[1:], strict=True):
                nearest = np.minimum(nearest, values / length)
            reach.append(nearest.max(axis=1))
        leading = points.get(self._goal.leading_metric, points[self._names[0]])
        preferred = np.where(usable, np.sign(leading) * np.log(np.abs(leading)), -1e3).max(axis=1)
        return np.stack(reach, axis=2) ** len(self._names), preferred, np.maximum(violation, 0).min(axis=1)

    def _points(self, curves: Curves) -> tuple[dict[str, Array], Array]:
        """Each objective, signed so that more is better, and how far the worst limit is broken."""
        excesses = [np.full_like(curves["throughput"], -1.0)]
        for name, limit in self._goal.slo.items():
            if name in curves:
                excesses.append((curves[name] - np.float32(np.log(limit))) * -_sign(name))
        if OVERLOAD in curves:
            excesses.append(curves[OVERLOAD] - np.float32(OVERLOAD_LIMIT))
        violation = np.max(excesses, axis=0)
        logs = {name: curves[name] for name in {*self._names, self._goal.leading_metric} if name in curves}
        if self._load_is_searched and violation.shape[1] > 1:
            logs, violation = _pulled_back_to_the_edge(logs, violation)
        return {name: np.exp(np.clip(log, -30, 30)) * _sign(name) for name, log in logs.items()}, violation

    def _mean_front(self, curves: Curves) -> Array:
        points, violation = self._points({name: values[..., :1] for name, values in curves.items()})
        left = np.stack([points[name][violation <= 0] for name in self._names], axis=1)
        front = []
        while len(left):
            front.append(left[np.lexsort(left.T[::-1])[-1]])
            left = left[(left > front[-1]).any(axis=1)]
        found = np.array(front).reshape(-1, len(self._names))
        # Past the knee, a hair more throughput would otherwise stretch the front without end.
        is_ample = found[:, 0] >= found[:1, 0] - 0.02 * np.abs(found[:1, 0])
        return found[max(0, is_ample.sum() - 1) :]


def _sign(metric: str) -> int:
    return 1 if higher_is_better(metric) else -1


def _pulled_back_to_the_edge(logs: dict[str, Array], violation: Array) -> tuple[dict[str, Array], Array]:
    """A load search would find the load between two of the ladder's at which the SLO is just met."""
    before, after = violation[:, :-1], violation[:, 1:]
    crosses = (before <= 0) & (after > 0)
    back = np.where(crosses, after / np.where(crosses, after - before, 1), 0)
    moved = {n: np.hstack([v[:, :1], v[:, 1:] - back * np.diff(v, axis=1)]) for n, v in logs.items()}
    return moved, np.concatenate([violation[:, :1], np.where(crosses, 0, after)], axis=1)


def _directions(objectives: int) -> Array:
    if objectives == 2:
        angles = (np.arange(_DIRECTIONS) + 0.5) * np.pi / 2 / _DIRECTIONS
        return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    count = 1 if objectives == 1 else 2 * _DIRECTIONS
    drawn = np.abs(np.random.default_rng(0).standard_normal((count, objectives)))
    return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype(np.float32)
