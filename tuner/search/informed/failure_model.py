"""What failed launches rule out: what breaks their bounds, needs more still, or shares their culprit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.config import Config
from tuner.core.failure import MEMORY_KINDS, Failure
from tuner.search.informed.encoding import Array, Axis, Encoded, encode

_MOST_FAILURES = 60
_NAMED, _PAIR, _ALSO_EXPLAINS = 15.0, 0.3, 6.0
# The weight of there being no culprit among the settings: chance, or for memory, the arithmetic.
_NO_CULPRIT, _NO_MEMORY_CULPRIT = 0.01, 1.0
_SECOND_CULPRIT = 0.02  # an error that names one value and no other setting rarely has one
_UNTRIED_RISK = 0.05
_LEAST_UNTRIED_CHANCE = 0.5  # however many values are new, since only a failure rules anything out
_EMPTY_WORDS = re.compile(r"parallel|size|enable|disable|config|max|num|vllm|use|true|false|none|mode")


@dataclass(frozen=True)
class FailedConfig:
    config: Config
    failure: Failure
    trust: float = 1.0  # less for one of an earlier study


class FailureModel:
    def __init__(
        self, axes: Sequence[Axis], started: Sequence[Config], failures: Sequence[FailedConfig]
    ) -> None:
        self._axes, self._failures = axes, failures[-_MOST_FAILURES:]
        self._started = encode(axes, started)
        self._failed = encode(axes, [failed.config for failed in self._failures])
        self._suspects = [self._suspects_of(index) for index in range(len(self._failures))]

    def chance(self, candidates: Encoded) -> Array:
        """That each avoids every failure so far, and new ones from settings that have never started."""
        chance = np.ones(len(candidates.codes))
        for index, (failed, suspects) in enumerate(zip(self._failures, self._suspects, strict=True)):
            shares = self._shares(index, candidates)
            shared = ((shares @ suspects) * shares).sum(axis=1)
            guilt = np.maximum(shared, self._is_bounded(index, candidates))
            chance *= 1 - failed.trust * np.minimum(guilt, 1)
        untried = np.ones_like(chance)
        for column, axis in enumerate(self._axes):
            is_new = ~np.isin(candidates.codes[:, column], self._started.codes[:, column])
            untried *= 1 - _UNTRIED_RISK * axis.prior.risk * is_new
        return chance * np.maximum(untried, _LEAST_UNTRIED_CHANCE)

    def _frees(self, index: int) -> Array:
        """For each setting, the direction that would have helped."""
        return np.sign([axis.flag.relief_from(self._failures[index].failure.kind) for axis in self._axes])

    def _shares(self, index: int, others: Encoded) -> Array:
        """Whether each has the failed config's setting, or one that takes more memory still."""
        is_worse = (others.sizes - self._failed.sizes[index]) * self._frees(index) < 0
        return ((others.codes == self._failed.codes[index]) | is_worse).astype(float)

    def _is_bounded(self, index: int, candidates: Encoded) -> Array:
        failure, frees = self._failures[index].failure, self._frees(index)
        shares = self._shares(index, candidates)
        matters = (frees != 0) | [axis.flag.changes_memory for axis in self._axes]
        ruled_out: Array = np.asarray(shares[:, matters].all(axis=1) & bool(frees.any()))
        for column, axis in enumerate(self._axes):
            limits, sizes = failure.bounds.get(axis.name, {}), candidates.sizes[:, column]
            # A bound on what the cache can hold moves with the cache.
            others = np.delete(shares, column, axis=1)[:, np.delete(matters, column)].all(axis=1)
            holds = others | (failure.kind not in ("kv_cache_too_small", "out_of_memory"))
            ruled_out |= holds & ((sizes > limits.get("max", np.inf)) | (sizes < limits.get("min", -np.inf)))
        return ruled_out

    def _suspects_of(self, index: int) -> Array:
        """The chance that each setting (on the diagonal) or each pair of settings caused this failure."""
        failed = self._failures[index]
        is_memory = failed.failure.kind in MEMORY_KINDS
        suspicion = np.array([_suspicion(axis, failed) for axis in self._axes])
        pair = _PAIR * (_SECOND_CULPRIT if _names_one_value(self._axes, failed) else 1)
        weights = np.triu(pair * np.outer(suspicion, suspicion), 1) + np.diag(suspicion)
        cleared = self._shares(index, self._started)
        weights *= cleared.T @ cleared == 0
        failed_alike = self._shares(index, self._failed)
        for other, shares in enumerate(failed_alike):
            if other != index and self._failures[other].failure.signature == failed.failure.signature:
                weights *= np.where(np.outer(shares, shares), _ALSO_EXPLAINS, 1)
        return weights / (weights.sum() + (_NO_MEMORY_CULPRIT if is_memory else _NO_CULPRIT))


def _suspicion(axis: Axis, failed: FailedConfig) -> float:
    flag, kind = axis.flag, failed.failure.kind
    is_set = axis.dimension.setting_in(failed.config) is not None
    if kind == "low_quality":
        if not (is_set and flag.can_change_output):
            return 0
        return _NAMED if flag.quantizes else 1
    if kind in MEMORY_KINDS:
        if flag.frees or flag.changes_memory:
            return 0.15
        return 0.1 * axis.prior.spread if is_set else 0
    naming = _NAMED if _is_named(axis, failed) else 1
    return naming * axis.prior.risk * (1 if is_set else 0.4)


def _is_named(axis: Axis, failed: FailedConfig) -> bool:
    setting = f"{axis.name} {axis.dimension.setting_in(failed.config)}"
    words = re.findall(r"[a-z][a-z0-9]{2,}", setting.lower())
    return any(word in failed.failure.cause.lower() for word in words if not _EMPTY_WORDS.fullmatch(word))


def _names_one_value(axes: Sequence[Axis], failed: FailedConfig) -> bool:
    named = [axis.dimension.setting_in(failed.config) for axis in axes if _is_named(axis, failed)]
    return len(named) == 1 and str(named[0]).lower() in re.findall(r"\w+", failed.failure.cause.lower())
