"""Which settings mattered, by a regression that adds one at a time for as long as chance can't explain it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from tuner.analysis.phrases import plain
from tuner.analysis.significance import LEAST_NOISE, Estimate
from tuner.core.records import Config
from tuner.engines.registry import FLAGS

FEWEST_TRIALS = 8
_FEWEST_SPARE, _MOST_GROUPS, _RISK = 3, 4, 0.05
Columns = dict[str, NDArray[np.float64]]  # for each value but the first trial's, who has it


@dataclass(frozen=True)
class Effect:
    """What a value does to the score, against the value in the first trial."""

    setting: str
    value: str
    against: str
    trials: int
    ratio: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Effects:
    found: list[Effect]
    unproven: list[str]


def effects(configs: Sequence[Config], scores: Sequence[float]) -> Effects | None:
    """`scores` are logarithms. None where there are too few to say."""
    if len(scores) < FEWEST_TRIALS:
        return None
    labels = _varied(configs)
    columns = {name: _columns(values) for name, values in labels.items()}
    targets, chosen = np.array(scores), list[str]()
    while chances := {n: _chance(columns, chosen, n, targets) for n in columns if n not in chosen}:
        name = min(chances, key=chances.__getitem__)
        if chances[name] > _RISK / len(columns):
            break
        chosen.append(name)
    design = _design(columns, chosen, len(targets))
    weights, squares, freedom = _fit(design, targets)
    errors = np.sqrt(max(squares / freedom, LEAST_NOISE**2) * np.diag(np.linalg.pinv(design.T @ design)))
    terms = [(name, value) for name in chosen for value in columns[name]]
    found = []
    for (name, value), weight, error in zip(terms, weights[1:], errors[1:], strict=True):
        margin = Estimate(weight, error, freedom).margin()
        ends = math.exp(weight - margin), math.exp(weight + margin)
        found.append(Effect(name, value, labels[name][0], labels[name].count(value), math.exp(weight), ends))
    return Effects(found, [name for name in columns if name not in chosen])


def _varied(configs: Sequence[Config]) -> dict[str, list[str]]:
    """Settings that always changed together can't be told apart, so they count as one."""
    settings = [config.flags | config.env for config in configs]
    alike: dict[tuple[int, ...], dict[str, list[str]]] = {}
    for name in dict.fromkeys(name for each in settings for name in each):
        default = FLAGS[name].default
        labels = _labels([None if each.get(name) == default else each.get(name) for each in settings])
        if len(set(labels)) > 1:
            alike.setdefault(tuple(labels.index(label) for label in labels), {})[name] = labels
    return {
        " with ".join(group): [", ".join(row) for row in zip(*group.values(), strict=True)]
        for group in alike.values()
    }


def _labels(values: Sequence[Any]) -> list[str]:
    """Many numbers are put in a few bands."""
    numbers = sorted({value for value in values if type(value) in (int, float)})
    size = math.ceil(len(numbers) / _MOST_GROUPS) or 1
    bands = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    names = {n: " to ".join(dict.fromkeys(map(plain, (band[0], band[-1])))) for band in bands for n in band}
    return [names[value] if type(value) in (int, float) else plain(value) for value in values]


def _columns(labels: list[str]) -> Columns:
    return {value: (np.array(labels) == value).astype(float) for value in list(dict.fromkeys(labels))[1:]}


def _design(columns: dict[str, Columns], names: Sequence[str], rows: int) -> NDArray[np.float64]:
    return np.column_stack([np.ones(rows), *(each for name in names for each in columns[name].values())])


def _fit(design: NDArray[np.float64], targets: NDArray[np.float64]) -> tuple[NDArray[Any], float, int]:
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=None)
    return weights, float(((targets - design @ weights) ** 2).sum()), len(targets) - int(rank)


def _chance(columns: dict[str, Columns], chosen: list[str], name: str, targets: NDArray[np.float64]) -> float:
    """That a setting which does nothing would explain as much of what the chosen ones leave."""
    _, before, spare_before = _fit(_design(columns, chosen, len(targets)), targets)
    _, after, spare = _fit(_design(columns, [*chosen, name], len(targets)), targets)
    if spare < _FEWEST_SPARE or spare_before - spare < len(columns[name]):
        return 1.0
    explained = max(0.0, before - after) / (spare_before - spare)
    return float(fdtrc(spare_before - spare, spare, explained / max(after / spare, LEAST_NOISE**2)))
