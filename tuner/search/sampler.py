"""An Optuna sampler that never proposes a config twice."""

import random
from collections.abc import Callable
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from tuner.search.space import Parameters, Space

# Launches are dear, so TPE takes over from chance sooner than its usual ten.
_STARTUP_TRIALS = 5
_TPE_DRAWS = 3
_NEIGHBOURS = 60


class FreshSampler(BaseSampler):
    """Asks TPE. If that was launched before or can't be launched, takes a neighbour that can."""

    def __init__(self, space: Space, accepts: Callable[[Parameters], bool], fallback: Parameters, seed: int):
        self._space, self._accepts, self._fallback = space, accepts, fallback
        self._tpe = TPESampler(n_startup_trials=_STARTUP_TRIALS, multivariate=False, seed=seed % 2**32)
        self._rng = random.Random(seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        for _ in range(_TPE_DRAWS):
            proposal = {
                d.key: d.tidy(self.sample_independent(study, trial, d.key, search_space[d.key]))
                if d.size > 1
                else d.at(0)
                for d in self._space.dimensions
            }
            if self._accepts(proposal):
                return proposal
        for attempt in range(_NEIGHBOURS):
            moved = self._rng.choices(self._space.dimensions, k=1 + attempt // 20)
            neighbour = proposal | {dimension.key: dimension.draw(self._rng) for dimension in moved}
            if self._accepts(neighbour):
                return neighbour
        return self._fallback

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)
