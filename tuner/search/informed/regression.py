"""Bayesian linear regression on the points of launches, where a launch's points share its luck."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tuner.search.informed.encoding import Array

_LAUNCH_NOISES = (0.02, 0.04, 0.08)
# How many observations' worth of evidence it takes to move a group's scale.
_INERTIA = 2.0
_MOST_MISSED = 4.0  # a ratio of variances


@dataclass
class Regression:
    """Each weight has a normal prior around 0, with the deviation in `scales`."""

    design: Array
    targets: Array
    launches: Array
    point_noise: Array
    scales: Array
    launch_noise: float = 0.03

    def adapt(self, groups: Array) -> None:
        """Chooses the launch noise, and widens the groups of weights that have proved to matter (MacKay)."""
        prior, member = self.scales, groups >= 0
        for _ in range(2):
            weights, known = self.posterior()
            shown = np.bincount(groups[member], ((weights / prior) ** 2)[member])
            evidence = np.bincount(groups[member], known[member])
            # Where the priors have missed on the groups that were tried, they may miss as far on the rest.
            missed = np.clip((_INERTIA + shown.sum()) / (_INERTIA + evidence.sum()), 1, _MOST_MISSED)
            factors = np.clip(np.sqrt((_INERTIA * missed + shown) / (_INERTIA + evidence)), 0.8, 30)
            self.scales = prior * np.where(member, factors[groups], 1)
        self.launch_noise = max(_LAUNCH_NOISES, key=self._likelihood)

    def posterior(self) -> tuple[Array, Array]:
        """The mean of each weight, and the share of its prior variance that the data took away."""
        scaled = self.design * self.scales
        solved = cho_solve(self._factor(self.launch_noise), scaled, check_finite=False)
        return self.scales * (solved.T @ self.targets), (solved * scaled).sum(axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draws of the weights, as columns, in mirrored pairs. The first column is the mean."""
        half, scaled = count // 2, self.design * self.scales
        prior = rng.standard_normal((len(self.scales), half))
        luck = self.launch_noise * rng.standard_normal((self.launches.max() + 1, half))[self.launches]
        noise = luck + self.point_noise[:, None] * rng.standard_normal((len(self.targets), half))
        residuals = np.column_stack([self.targets, scaled @ prior + noise])
        pulled = scaled.T @ cho_solve(self._factor(self.launch_noise), residuals, check_finite=False)
        mean, spread = pulled[:, :1], prior - pulled[:, 1:]
        return self.scales[:, None] * np.hstack([mean, mean + spread, mean - spread])

    def _factor(self, launch_noise: float) -> tuple[Array, bool]:
        scaled = self.design * self.scales
        shared = launch_noise**2 * (self.launches[:, None] == self.launches)
        return cho_factor(scaled @ scaled.T + shared + np.diag(self.point_noise**2), check_finite=False)

    def _likelihood(self, launch_noise: float) -> float:
        factor = self._factor(launch_noise)
        fit = self.targets @ cho_solve(factor, self.targets, check_finite=False)
        surprise = (np.log(launch_noise / 0.035) / 0.6) ** 2 / 2
        return float(-fit / 2 - np.log(np.diag(factor[0])).sum() - surprise)
