"""One searched flag or variable, between the spec's values and Optuna's."""

import json
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.core.config import Config
from tuner.core.flags import Flag
from tuner.core.json_keys import setting
from tuner.core.units import number_in
from tuner.spec.domains import Domain, Range, extremes

OUTSIDE = object()
NEAR_AN_END = 0.25  # of a range
# Finer steps than this make different configs that measure the same.
_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class Dimension:
    """A parameter is what Optuna stores: the value itself, or its JSON if it is a list or a mapping."""

    flag: Flag
    domain: Domain
    is_variable: bool

    @property
    def name(self) -> str:
        return self.flag.name

    @cached_property
    def key(self) -> str:
        return f"env.{self.name}" if self.is_variable else self.name

    @cached_property
    def size(self) -> float:
        domain = self.domain
        if not isinstance(domain, Range):
            return len(domain)
        if domain.step is None and not domain.whole and domain.low < domain.high:
            return math.inf
        return int((_exact(domain.high) - _exact(domain.low)) / _exact(domain.step or 1)) + 1

    def at(self, index: int) -> Any:
        domain = self.domain
        if not isinstance(domain, Range):
            return as_parameter(domain[index])
        value = _exact(domain.low) + index * _exact(domain.step or 1)
        return int(value) if domain.whole else float(value)

    def distribution(self) -> BaseDistribution:
        domain = self.domain
        if not isinstance(domain, Range):
            return CategoricalDistribution(self.landmarks())
        high = domain.high if self.size == math.inf else self.at(int(self.size) - 1)
        if domain.whole:
            return IntDistribution(int(domain.low), int(high), log=domain.log, step=int(domain.step or 1))
        return FloatDistribution(domain.low, high, log=domain.log, step=domain.step)

    def tidy(self, parameter: Any) -> Any:
        """Drops the binary dust that a sampler leaves, as in 0.8600000000000001."""
        domain = self.domain
        if not isinstance(domain, Range):
            return parameter
        if self.size == math.inf:
            rounded = float(f"{parameter:.{_SIGNIFICANT_DIGITS}g}")
            return float(min(max(rounded, domain.low), domain.high))
        index = round((parameter - domain.low) / (domain.step or 1))
        return self.at(min(max(index, 0), int(self.size) - 1))

    def draw(self, rng: random.Random) -> Any:
        domain = self.domain
        if isinstance(domain, Range) and domain.log:
            return self.tidy(math.exp(rng.uniform(math.log(domain.low), math.log(domain.high))))
        if isinstance(domain, Range) and self.size == math.inf:
            return self.tidy(rng.uniform(domain.low, domain.high))
        return self.at(rng.randrange(int(self.size)))

    def landmarks(self) -> Sequence[Any]:
        """Every choice, or a range's ends and middle."""
        domain = self.domain
        if not isinstance(domain, Range):
            return [as_parameter(choice) for choice in domain]
        middle = math.sqrt(domain.low * domain.high) if domain.log else (domain.low + domain.high) / 2
        return [self.tidy(value) for value in (domain.low, middle, domain.high)]

    def value(self, parameter: Any) -> Any:
        if not isinstance(self.domain, Range):
            return self._choices[parameter]
        return str(parameter) if self.is_variable else parameter

    @cached_property
    def _choices(self) -> dict[Any, Any]:
        return {as_parameter(choice): choice for choice in extremes(self.domain)}

    def setting_in(self, config: Config) -> Any:
        return setting(config.env if self.is_variable else config.flags, self.name)

    def parameter_of(self, config: Config) -> Any:
        """The parameter that gives this config's setting, or OUTSIDE."""
        value, default = self.setting_in(config), self.flag.default
        # Leaving a flag out and writing its default are one setting.
        spellings = [value, None, default] if value in (None, default) else [value]
        if isinstance(self.domain, Range):
            return self._in_range(self.domain, spellings)
        for spelling in spellings:
            for choice in self.domain:
                if choice == spelling:
                    return as_parameter(choice)
        return OUTSIDE

    def _in_range(self, domain: Range, spellings: Sequence[Any]) -> Any:
        number = next((each for each in map(_number, spellings) if each is not None), None)
        if number is None or not domain.low <= number <= domain.high:
            return OUTSIDE
        if self.size == math.inf:
            return number
        return self.tidy(number) if self.tidy(number) == number else OUTSIDE

    def untried(self, configs: Sequence[Config]) -> list[Any]:
        if not isinstance(self.domain, Range):
            had = [self.parameter_of(config) for config in configs]
            return [self.value(parameter) for parameter in self.landmarks() if parameter not in had]
        inside = (config for config in configs if self.parameter_of(config) is not OUTSIDE)
        positions = [each for each in map(self.position, inside) if each is not None]
        low, _, high = self.landmarks()
        ends = {low: 0, high: 1} if low < high else {}
        missed = (
            value for value, end in ends.items() if all(abs(at - end) > NEAR_AN_END for at in positions)
        )
        return [self.value(parameter) for parameter in missed]

    def distance(self, one: Config, other: Config) -> float:
        """Between their settings, from 0 to 1."""
        here, there = self.position(one), self.position(other)
        if here is not None and there is not None:
            return abs(here - there)
        own, theirs = self.setting_in(one), self.setting_in(other)
        unset = (None, self.flag.default)
        return 0 if own == theirs or (own in unset and theirs in unset) else 1

    def position(self, config: Config) -> float | None:
        """Where the config's setting lies among numeric values, from 0 to 1; None if it has no order."""
        value = self.setting_in(config)
        number = _number(self.flag.default if value is None else value)
        numbers = sorted(n for n in map(_number, self.landmarks()) if n is not None)
        if number is None or not numbers or numbers[0] == numbers[-1]:
            return None
        scale = math.log if numbers[0] > 0 and number > 0 else float
        low, high = scale(numbers[0]), scale(numbers[-1])
        return min(1.0, max(0.0, (scale(number) - low) / (high - low)))


def as_parameter(value: Any) -> Any:
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else value


def _number(value: Any) -> float | None:
    parsed = number_in(value) if isinstance(value, str) else value
    return float(parsed) if isinstance(parsed, int | float) else None


def _exact(number: float) -> Decimal:
    return Decimal(str(number))
