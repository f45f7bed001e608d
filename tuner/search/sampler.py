"""The Optuna samplers that a study asks. Neither proposes a config twice."""

import random
from collections.abc import Callable
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from tuner.search.informed.advisor import Advice
from tuner.search.space import Accepts, Parameters, Space

INFORMED = "informed"
# Launches are dear, so these take over from chance sooner than they do by default.
_STARTUP_TRIALS, _POPULATION = 5, 10
_OPTUNAS: dict[str, Callable[[int], BaseSampler]] = {
    "tpe": lambda seed: TPESampler(n_startup_trials=_STARTUP_TRIALS, multivariate=False, seed=seed),
    "gp": lambda seed: GPSampler(n_startup_trials=_STARTUP_TRIALS, seed=seed),
    "nsga2": lambda seed: NSGAIISampler(population_size=_POPULATION, seed=seed),
    "random": lambda seed: RandomSampler(seed=seed),
}
_DRAWS = 3
_NEIGHBOURS = 60


class InformedSampler(BaseSampler):
    """The default. Its advice comes from whole launches, which hold more than Optuna's trials do."""

    def __init__(self, space: Space, advice: Advice) -> None:
        self._space, self._advice = space, advice

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._advice.parameters

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self.sample_relative(study, trial, {})[param_name]


class FreshSampler(BaseSampler):
    """Asks one of Optuna's. If that was launched before or can't be launched, takes a neighbour that can."""

    def __init__(self, name: str, space: Space, accepts: Accepts, fallback: Parameters, seed: int) -> None:
        self._space, self._accepts, self._fallback = space, accepts, fallback
        self._inner = _OPTUNAS[name](seed % 2**32)
        self._rng = random.Random(seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        dimensions = self._space.dimensions
        for _ in range(_DRAWS):
            joint_space = self._inner.infer_relative_search_space(study, trial)
            proposal = dict(self._inner.sample_relative(study, trial, joint_space))
            for d in dimensions:
                if d.size > 1 and d.key not in proposal:
                    proposal[d.key] = self.sample_independent(study, trial, d.key, search_space[d.key])
            proposal = {d.key: d.tidy(proposal[d.key]) if d.size > 1 else d.at(0) for d in dimensions}
            if self._accepts(proposal):
                return proposal
        for attempt in range(_NEIGHBOURS):
            moved = self._rng.choices(dimensions, k=1 + attempt // 20)
            neighbour = proposal | {dimension.key: dimension.draw(self._rng) for dimension in moved}
            if self._accepts(neighbour):
                return neighbour
        return self._fallback

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._inner.sample_independent(study, trial, param_name, param_distribution)
