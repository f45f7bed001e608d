"""A config as numbers: its settings as codes and sizes, and as the features that the surrogate weighs."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config
from tuner.core.units import number_in
from tuner.engines.problem import TuningProblem
from tuner.search.dimension import Dimension
from tuner.spec.domains import Range

Array = NDArray[Any]
_BUMPS = np.linspace(0, 1, 5)
# A default space's first guesses are worth a launch or two.
_GUESSED_GAIN = -0.08
_IDLE = 0.002
_RANGE_MATTERS, _END = 0.1, 0.25


@dataclass(frozen=True)
class Encoded:
    """A row per config."""

    codes: Array  # equal where a setting is
    sizes: Array  # NaN where a setting has no order
    features: Array  # each scaled to its prior deviation
    expected: Array  # the prior effect with one user, and in a crowd


class Axis:
    """One searched setting."""

    def __init__(
        self, study: TuningProblem, dimension: Dimension, usual: Any, guesses: Sequence[Any], *, is_idle: bool
    ) -> None:
        """`usual` is what leaving it out is likely to mean. It is idle if it relieves what no gauge shows."""
        self._study, self.dimension, self.name = study, dimension, dimension.name
        self.flag = dimension.flag
        prior, is_lever = self.flag.prior, self.name in study.search.levers
        self.prior = prior.scaled(prior.weight(study)) if prior.weight and is_lever else prior
        if is_idle:  # but what the user listed may matter in ways that no gauge shows
            self.prior = replace(prior, alone=0, crowded=0, spread=_IDLE if is_lever else prior.spread)
        self.awaits_gauges = is_idle and is_lever and not self.flag.is_limit
        self._usual = next((v for v in (usual, self.flag.usual, self.flag.default) if v is not None), None)
        values = [dimension.value(parameter) for parameter in dimension.landmarks()]
        self._guesses = [self._key(dimension.value(parameter)) for parameter in guesses]
        self._choices = [] if isinstance(dimension.domain, Range) else [self._key(value) for value in values]
        sizes = [size for value in values if not math.isnan(size := self._size(value))]
        self.is_ordered = len(set(sizes)) > 1 and not any(isinstance(value, bool) for value in values)
        self._low, self._high = (min(sizes), max(sizes)) if sizes else (0.0, 0.0)
        self._known: dict[Any, tuple[int, float, Array, float, float]] = {}
        self.width = len(self._choices) + 2 + len(_BUMPS) * self.is_ordered

    def encode(self, config: Config) -> tuple[int, float, Array, float, float]:
        value = None if config.flags.get(self.prior.idle_under) else self.dimension.setting_in(config)
        if (key := self._key(value)) not in self._known:
            features, amount = self._features(key, value)
            guessed = _GUESSED_GAIN * (key in self._guesses and not self.flag.is_limit)
            effects = iter([amount * effect + guessed for effect in (self.prior.alone, self.prior.crowded)])
            if self.flag.effect and (meant := self._usual if value is None else value) is not None:
                effects = iter(self.flag.effect(self._study, meant))
            self._known[key] = (len(self._known), self._size(value), features, next(effects), next(effects))
        return self._known[key]

    def is_unseen_end(self, sizes: Array, seen: Array) -> Array:
        """Whether each lies at an end of the range that no launch has come near, and that may matter."""
        span = self._doublings(self._high)
        reach = self.prior.spread * (span if self.prior.alone or self.prior.crowded else 1)
        if self.flag.is_limit or self.flag.multiplies_devices or reach < _RANGE_MATTERS:
            return np.zeros(len(sizes), bool)
        ends, were = (
            [np.nan_to_num(self._doublings(size) / span, nan=0.5) for size in each] for each in (sizes, seen)
        )
        is_low, is_high = np.less(ends, _END), np.greater(ends, 1 - _END)
        return (is_low & (min(were) >= _END)) | (is_high & (max(were) <= 1 - _END))

    def _features(self, key: Any, value: Any) -> tuple[Array, float]:
        size, features, choices = self._size(value), np.zeros(self.width), len(self._choices)
        place = self._choices.index(key) if key in self._choices else choices
        if not self.is_ordered or math.isnan(size):
            features[place] = self.prior.spread / math.sqrt(2)
            return features, 0 if value is None or self.is_ordered else -1 if value is False else 1
        span = self._doublings(self._high)
        # For a flag that is not known, the spread is of its whole range.
        is_known = self.prior.alone or self.prior.crowded
        per_doubling = self.prior.spread if is_known else 1.5 * self.prior.spread / span
        features[place] = 0.3 * self.prior.spread * (key in self._choices or value is None)
        features[choices + 1] = per_doubling * (self._doublings(size) - span / 2)
        position = self._doublings(size) / span
        features[choices + 2 :] = 0.25 * per_doubling * span * np.exp(-(((position - _BUMPS) / 0.3) ** 2))
        return features, self._doublings(size)

    def _doublings(self, size: float) -> float:
        if self._low > 0 and size > 0:
            return math.log2(size / self._low)
        return math.copysign(math.log2(1 + abs(size - self._low)), size - self._low)

    def _size(self, value: Any) -> float:
        meant = self._usual if value is None else number_in(value) if isinstance(value, str) else value
        return float(meant) if isinstance(meant, int | float) else math.nan

    def _key(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            return json.dumps(value, sort_keys=True)
        return None if value == self.flag.default else value


def encode(axes: Sequence[Axis], configs: Sequence[Config]) -> Encoded:
    columns = [[axis.encode(config) for config in configs] for axis in axes]

    def part(index: int) -> Array:
        return np.array([[entry[index] for entry in column] for column in columns]).reshape(len(axes), -1).T

    features = [np.array([e[2] for e in columns[n]]).reshape(-1, axis.width) for n, axis in enumerate(axes)]
    expected = np.stack([part(3).sum(axis=1), part(4).sum(axis=1)], axis=1)
    return Encoded(part(0), part(1), np.hstack(features), expected)
