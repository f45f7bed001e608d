"""The memory arithmetic as a cloud of hypotheses, corrected by what launches logged and by how they ended."""

import math
from collections.abc import Hashable, Iterator, Sequence
from statistics import median

import numpy as np

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch, Outcome
from tuner.engines.memory import Correction, Terms
from tuner.search.informed.encoding import Array
from tuner.storage.definition import StudyDefinition

_HYPOTHESES = 800
# How likely each is where a hypothesis says otherwise. A failure may have a cause outside the arithmetic.
_UNEXPECTED_START, _UNEXPECTED_FAILURE = 1e-9, 0.05
_FAILURES = ("kv_cache_too_small", "out_of_memory", "device_busy")
# What a device holds besides weights and cache: the prior mean and deviation of each term's factor.
_OVERHEADS = {
    "runtime": (0.5, 0.5),
    "sampler": (0.8, 0.4),
    "layer": (0.9, 0.7),
    "split": (1.5, 0.7),
    "graphs": (0.3, 0.4),
    "drafts": (0.4, 0.5),
}


class MemoryTerms:
    """The arithmetic's terms for each config, as rows."""

    def __init__(self, study: StudyDefinition) -> None:
        self.study, self._memory = study, study.engine.memory
        self.checkpoints = [None, *study.alternatives]
        self.is_known = self._memory.terms(study, study.baseline) is not None
        self._rows: dict[Hashable, list[float]] = {}

    def of(self, configs: Sequence[Config]) -> dict[str, Array]:
        names = ("checkpoint", *Terms.__dataclass_fields__)
        table = np.array([self._row(config) for config in configs], dtype=float).reshape(-1, len(names))
        return dict(zip(names, table.T, strict=True))

    def _row(self, config: Config) -> list[float]:
        if (key := self._memory.relevant_settings(config)) not in self._rows:
            named, terms = config.flags.get(CHECKPOINT), self._memory.terms(self.study, config)
            index = self.checkpoints.index(named) if named in self.checkpoints else 0
            self._rows[key] = [index, *vars(terms).values()]
        return self._rows[key]


class MemoryModel:
    def __init__(self, terms: MemoryTerms, launches: Sequence[Launch], rng: np.random.Generator) -> None:
        self._terms, study = terms, terms.study
        self._memory_gib, self.has_shapes = study.device.memory_gib, study.checkpoint.has_known_shape
        seen = terms.of([launch.config for launch in launches])
        token_factor, token_doubt = self._token_factor(launches, seen)
        mean, covariance = self._fit_budget(launches, seen, token_factor, token_doubt)
        self._factors = rng.multivariate_normal(mean, covariance, _HYPOTHESES, method="cholesky").T
        self._token = token_factor * rng.lognormal(0, token_doubt, _HYPOTHESES)
        # What comes on top of the budget: the driver, graphs, and more of each for larger batches.
        size = math.sqrt(self._memory_gib)
        typical = np.array([0.5, 0.08 * size, 0.06 * size, 0.25, 0.1])
        self._on_top = typical[:, None] * rng.lognormal(0, 0.9, (len(typical), _HYPOTHESES))
        self._weight = self._weigh(launches, seen)
        self.correction = Correction(float(mean[: len(terms.checkpoints)].min()), token_factor)

    def judge(self, configs: Sequence[Config]) -> tuple[Array, Array]:
        """For each config, the chance that its memory suffices, and the tokens that its cache then holds."""
        terms = self._terms.of(configs)
        cache, *failures = self._endings(terms)
        starts = ~np.any(failures, axis=0) * self._weight
        chance = starts.sum(axis=1)
        tokens = (starts * cache / self._token).sum(axis=1) / np.maximum(chance, 1e-12) / terms["token"]
        return chance, tokens

    def _design(self, terms: dict[str, Array]) -> Array:
        weights = [terms["weights"] * (terms["checkpoint"] == n) for n in range(len(self._terms.checkpoints))]
        columns = terms | {"runtime": np.ones_like(terms["weights"]), "graphs": terms["has_graphs"]}
        return np.stack([*weights, *(columns[name] for name in _OVERHEADS)], axis=1)

    def _endings(self, terms: dict[str, Array]) -> tuple[Array, Array, Array, Array]:
        """By config and hypothesis: the cache's GiB, and whether each of `_FAILURES` would happen."""
        column = {name: values[:, None] for name, values in terms.items()}
        design, checkpoints = self._design(terms), len(self._terms.checkpoints)
        used = design @ self._factors - column["offloaded"]
        weights = design[:, :checkpoints] @ self._factors[:checkpoints] - column["offloaded"]
        by_blocks = column["fixed_tokens"] * column["token"] * self._token
        fixed = np.where(column["fixed_cache"] == 0, by_blocks, column["fixed_cache"])
        cache = np.where(fixed > 0, fixed, column["budget"] - used)
        graphs, crowd, batch = terms["has_graphs"], terms["sequences"] / 512, terms["batched_tokens"] / 16384
        extras = np.stack([np.ones_like(crowd), graphs, graphs * crowd, crowd, batch], axis=1)
        too_small = cache < column["request"] * self._token
        is_sized_first = (column["is_sized_last"] == 0) & (column["fixed_cache"] == 0)
        peak = used + np.where(column["is_sized_last"], 0, cache) + extras @ self._on_top
        overflows = (weights > self._memory_gib) | (~too_small & (peak > self._memory_gib))
        is_busy = is_sized_first & (column["budget"] + self._on_top[0] > self._memory_gib)
        return cache, too_small, overflows, is_busy

    def _token_factor(self, launches: Sequence[Launch], seen: dict[str, Array]) -> tuple[float, float]:
        """A token's real size over the computed one, and the doubt about that."""
        ratios = []
        for launch, token, request in zip(launches, seen["logged_token"], seen["request"], strict=True):
            outcome, sizes = launch.outcome, launch.failure.sizes if launch.failure else {}
            if outcome and outcome.kv_cache_tokens and outcome.memory.get("kv_gib", 0) > 0.2:
                ratios.append(outcome.memory["kv_gib"] / outcome.kv_cache_tokens / token)
            elif sizes.get("kv_needed_gib", 0) > 0.2:
                ratios.append(sizes["kv_needed_gib"] / request)
        if ratios:
            return median(ratios), 0.03
        return 1.0, 0.25 if self.has_shapes else 0.9

    def _fit_budget(
        self, launches: Sequence[Launch], seen: dict[str, Array], token_factor: float, token_doubt: float
    ) -> tuple[Array, Array]:
        """What a device holds is linear in the factors, so each logged size is one Gaussian update."""
        checkpoints, design = len(self._terms.checkpoints), self._design(seen)
        doubt = 0.22 if self._terms.study.checkpoint.weights_gib or self.has_shapes else 0.6
        mean, deviation = np.array([*[(1.0, doubt)] * checkpoints, *_OVERHEADS.values()]).T
        precision = np.diag(deviation**-2.0)
        evidence = precision @ mean
        for index, launch in enumerate(launches):
            terms = {name: column[index] for name, column in seen.items()}
            readings = self._readings(launch, design[index], terms, token_factor, token_doubt)
            for weights, value, error in readings:
                precision += np.outer(weights, weights) / error**2
                evidence += weights * value / error**2
        covariance = np.linalg.inv(precision)
        return covariance @ evidence, covariance

    def _readings(
        self, launch: Launch, row: Array, terms: dict[str, float], token_factor: float, token_doubt: float
    ) -> Iterator[tuple[Array, float, float]]:
        """Each size that it logged: the weight of each factor in it, its GiB, and their error."""
        outcome = launch.outcome or Outcome()
        error = 0.1 + 0.005 * terms["weights"]
        if "weights_gib" in outcome.memory:
            of_weights = np.where(np.arange(len(row)) < len(self._terms.checkpoints), row, 0)
            yield of_weights, outcome.memory["weights_gib"] + terms["offloaded"], error
        stated = outcome.failure.sizes if outcome.failure else {}
        cache = outcome.memory.get("kv_gib", stated.get("kv_available_gib"))
        if cache is None and outcome.kv_cache_tokens:
            cache = outcome.kv_cache_tokens * terms["logged_token"] * token_factor
            error += min(token_doubt, 0.1) * cache
        if cache is not None and not (terms["fixed_cache"] or terms["fixed_tokens"]):
            yield row, terms["budget"] - cache + terms["offloaded"], error

    def _weigh(self, launches: Sequence[Launch], seen: dict[str, Array]) -> Array:
        _, *failures = self._endings(seen)
        fails = np.any(failures, axis=0)
        log_weight = np.zeros(_HYPOTHESES)
        for index, launch in enumerate(launches):
            if launch.failure is None:
                log_weight += math.log(_UNEXPECTED_START) * fails[index]
            elif launch.failure.kind in _FAILURES:
                fails_so = failures[_FAILURES.index(launch.failure.kind)][index]
                log_weight += math.log(_UNEXPECTED_FAILURE) * ~fails_so
        weight = np.exp(log_weight - log_weight.max())
        return weight / weight.sum()
