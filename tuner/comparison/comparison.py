"""Is A better than B? Every part of the tuner asks it here, each with a policy from `policies`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from tuner.comparison.noise import FEWEST_LAUNCHES, Noise, margin, pooled_noise
from tuner.core.decision import Gain

Finding = Literal["better", "worse", "same", "unknown"]


@dataclass(frozen=True)
class Policy:
    """What it takes to call a difference. Sizes are logarithms."""

    least_gain: float = 0
    least_loss: float = 0
    # The chance of calling noise a gain, or a loss. With None, the means decide.
    gain_risk: float | None = None
    loss_risk: float | None = None
    is_obvious: Callable[["Comparison"], bool] = lambda found: False  # and so needs no test
    # Of a difference that is not called. One that is no tie either is unknown.
    is_tie: Callable[["Comparison"], bool] = lambda found: True


@dataclass(frozen=True)
class Comparison:
    """How far a new config's scores lie above an old one's. A score is a logarithm, and higher is better."""

    mean: float
    error: float = 0
    freedom: int = 0

    @classmethod
    def of(
        cls,
        new: Sequence[float],
        old: Sequence[float],
        peers: Sequence[Sequence[float]] = (),
        earlier: Noise | None = None,
    ) -> "Comparison | None":
        """`peers`, the scores of other configs, help to gauge the noise. None where there are too few."""
        noise = pooled_noise([new, old, *peers])
        if len(new) < FEWEST_LAUNCHES or not old or noise is None:
            return None
        deviation, freedom = noise.helped_by(earlier)
        # A single launch is from a search, so it was likely a lucky one, and counts for half.
        weight = len(old) if len(old) > 1 else 0.5
        return cls(fmean(new) - fmean(old), deviation * math.sqrt(1 / len(new) + 1 / weight), freedom)

    @classmethod
    def with_noise(cls, new: Sequence[float], old: Sequence[float], noise: Noise) -> "Comparison":
        """Where the noise is known from other launches, one of each side will do."""
        error = noise.deviation * math.sqrt(1 / len(new) + 1 / len(old))
        return cls(fmean(new) - fmean(old), error, noise.freedom)

    def finding(self, policy: Policy) -> Finding:
        def is_beyond_noise(risk: float | None) -> bool:
            return risk is None or abs(self.mean) > self.margin(risk) or policy.is_obvious(self)

        if self.mean > policy.least_gain and is_beyond_noise(policy.gain_risk):
            return "better"
        if -self.mean > policy.least_loss and is_beyond_noise(policy.loss_risk):
            return "worse"
        return "same" if policy.is_tie(self) else "unknown"

    def margin(self, one_sided_risk: float = 0.025) -> float:
        return margin(self.error, self.freedom, one_sided_risk)

    @property
    def ratio(self) -> float:
        return as_ratio(self.mean)

    @property
    def interval(self) -> tuple[float, float]:
        """95%, of the ratio."""
        return as_ratio(self.mean - self.margin()), as_ratio(self.mean + self.margin())

    def as_gain(self, metric: str, launches: int) -> Gain:
        return Gain(metric=metric, ratio=self.ratio, interval=self.interval, launches=launches)


def as_ratio(logarithm: float) -> float:
    return round(math.exp(min(logarithm, 50)), 4)
