"""A config as numbers: its settings as codes and sizes, and as the features that the surrogate weighs."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config
from tuner.core.units import number_in
from tuner.engines.problem import TuningProblem
from tuner.search.dimension import NEAR_AN_END, Dimension
from tuner.spec.domains import Range

Array = NDArray[Any]
_BUMPS = np.linspace(0, 1, 5)
# A default space's first guesses are worth a launch or two.
_GUESSED_GAIN = -0.08
_IDLE = 0.002


@dataclass(frozen=True)
class Encoded:
    """A row per config."""

    codes: Array  # equal where a setting is
    sizes: Array  # NaN where a setting has no order
    features: Array  # each scaled to its prior deviation
    expected: Array  # the prior effect with one user, and in a crowd


class _EncodedValue(NamedTuple):
    code: int
    size: float
    features: Array
    alone: float  # its prior effect with one user
    crowded: float


class Axis:
    """One searched setting."""

    def __init__(
        self,
        study: TuningProblem,
        dimension: Dimension,
        usual: Any,
        guesses: Sequence[Any],
        *,
        is_idle: bool,
        surprise: float = 0,
    ) -> None:
        """`usual` is what leaving it out is likely to mean. It is idle if it relieves what no gauge shows.

        `surprise` is how much any of its values may do that its prior knows nothing of.
        """
        self._study, self.dimension, self.name = study, dimension, dimension.name
        self.flag = dimension.flag
        prior, is_lever = self.flag.prior, self.name in study.search.levers
        self.prior = prior.scaled(prior.weight(study)) if prior.weight and is_lever else prior
        if is_idle:  # but what the user listed may matter in ways that no gauge shows
            self.prior = replace(prior, alone=0, crowded=0, spread=_IDLE if is_lever else prior.spread)
        self.awaits_gauges = is_idle and is_lever and not self.flag.is_limit
        self._surprise = 0 if self.awaits_gauges or self.flag.is_limit else surprise
        self._usual = next((v for v in (usual, self.flag.usual, self.flag.default) if v is not None), None)
        values = [dimension.value(parameter) for parameter in dimension.landmarks()]
        self._guesses = [self._key(dimension.value(parameter)) for parameter in guesses]
        self._choices = [] if isinstance(dimension.domain, Range) else [self._key(value) for value in values]
        sizes = [size for value in values if not math.isnan(size := self._size(value))]
        self.is_ordered = len(set(sizes)) > 1 and not any(isinstance(value, bool) for value in values)
        self._low, self._high = (min(sizes), max(sizes)) if sizes else (0.0, 0.0)
        self._known: dict[Any, _EncodedValue] = {}
        # One feature for each choice, one for any other value, and a slope. An ordered setting may also bend.
        self.width = len(self._choices) + 2 + (len(_BUMPS) if self.is_ordered else 0)

    def encode(self, config: Config) -> _EncodedValue:
        value = None if config.flags.get(self.prior.idle_under) else self.dimension.setting_in(config)
        key = self._key(value)
        if key not in self._known:
            features, amount = self._features(key, value)
            alone, crowded = self._prior_effects(key, value, amount)
            self._known[key] = _EncodedValue(len(self._known), self._size(value), features, alone, crowded)
        return self._known[key]

    def _prior_effects(self, key: Any, value: Any, amount: float) -> tuple[float, float]:
        meant = self._usual if value is None else value
        if self.flag.effect and meant is not None:
            return self.flag.effect(self._study, meant)
        guessed = _GUESSED_GAIN if key in self._guesses and not self.flag.is_limit else 0
        return amount * self.prior.alone + guessed, amount * self.prior.crowded + guessed

    def is_unseen_end(self, sizes: Array, seen: Array) -> Array:
        """Whether each lies at an end of the range that no launch has come near."""
        if self.flag.is_limit or self.flag.multiplies_devices:  # the gauges and the widths show these
            return np.zeros(len(sizes), bool)
        positions, seen_positions = self.positions(sizes), self.positions(seen)
        near = 0 if self._choices else NEAR_AN_END  # a list's ends are tried themselves
        is_new_low = np.less_equal(positions, near) & (min(seen_positions) > near)
        is_new_high = np.greater_equal(positions, 1 - near) & (max(seen_positions) < 1 - near)
        return is_new_low | is_new_high

    def positions(self, sizes: Array) -> list[float]:
        """From 0 at the lowest to 1 at the highest. A size that is not known lies in the middle."""
        span = self._doublings(self._high)
        return [np.nan_to_num(self._doublings(size) / span, nan=0.5) for size in sizes]

    def _features(self, key: Any, value: Any) -> tuple[Array, float]:
        """With the amount of the setting: how many times its prior effect applies."""
        size, choices = self._size(value), len(self._choices)
        features = np.zeros(self.width)
        place = self._choices.index(key) if key in self._choices else choices
        if not self.is_ordered or math.isnan(size):
            features[place] = max(self.prior.spread, self._surprise) / math.sqrt(2)
            if value is None or self.is_ordered:
                return features, 0
            return features, -1 if value is False else 1
        span = self._doublings(self._high)
        # For a flag that is not known, the spread is of its whole range.
        is_known = self.prior.alone or self.prior.crowded
        per_doubling = self.prior.spread if is_known else 1.5 * self.prior.spread / span
        if key in self._choices or value is None:
            features[place] = max(0.3 * self.prior.spread, self._surprise / math.sqrt(2))
        features[choices + 1] = per_doubling * (self._doublings(size) - span / 2)
        position = self._doublings(size) / span
        features[choices + 2 :] = 0.25 * per_doubling * span * np.exp(-(((position - _BUMPS) / 0.3) ** 2))
        return features, self._doublings(size)

    def _doublings(self, size: float) -> float:
        if self._low > 0 and size > 0:
            return math.log2(size / self._low)
        return math.copysign(math.log2(1 + abs(size - self._low)), size - self._low)

    def _size(self, value: Any) -> float:
        if value is None:
            value = self._usual
        elif isinstance(value, str):
            value = number_in(value)
        return float(value) if isinstance(value, int | float) else math.nan

    def _key(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            return json.dumps(value, sort_keys=True)
        return None if value == self.flag.default else value


def encode(axes: Sequence[Axis], configs: Sequence[Config]) -> Encoded:
    columns = [[axis.encode(config) for config in configs] for axis in axes]

    def table(field: str) -> Array:
        """By config and axis."""
        values = [[getattr(value, field) for value in column] for column in columns]
        return np.array(values).reshape(len(axes), -1).T

    features = [
        np.array([value.features for value in column]).reshape(-1, axis.width)
        for axis, column in zip(axes, columns, strict=True)
    ]
    expected = np.stack([table("alone").sum(axis=1), table("crowded").sum(axis=1)], axis=1)
    return Encoded(table("code"), table("size"), np.hstack(features), expected)
