"""Whether repeated launches show a gain, by a t-test on logarithms that may stop early."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

FEWEST_LAUNCHES, MOST_LAUNCHES = 2, 10
# Over all rounds and finalists, this keeps false gains under 2%. benchmarks/confirmation.py checks that.
RISK_PER_LOOK = 0.0015
# A smaller gain is not worth more launches.
WORTHWHILE_GAIN = 0.05
# Two launches can agree by chance; no machine is steadier than this.
LEAST_NOISE = 0.01
_MOST_BORROWED_FREEDOM = 8
_AS_STEADY = 1.5


class Noise(NamedTuple):
    """The deviation between launches of one config, as a logarithm, and its degrees of freedom."""

    deviation: float
    freedom: int

    def helped_by(self, earlier: "Noise | None") -> "Noise":
        """Earlier launches make it surer, never smaller, and only while the machine is as steady."""
        if earlier is None or self.deviation > _AS_STEADY * earlier.deviation:
            return self
        borrowed = min(earlier.freedom, _MOST_BORROWED_FREEDOM)
        squares = self.freedom * self.deviation**2 + borrowed * earlier.deviation**2
        freedom = self.freedom + borrowed
        return Noise(max(self.deviation, math.sqrt(squares / freedom)), freedom)


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    freedom: int

    def margin(self, one_sided_risk: float = 0.025) -> float:
        return float(stdtrit(self.freedom, 1 - one_sided_risk)) * self.error

    def is_gain(self, risk: float = RISK_PER_LOOK) -> bool:
        return self.mean > self.margin(risk)


def pooled_noise(groups: Sequence[Sequence[float]]) -> Noise:
    """Each group is one config's launches."""
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
    return Noise(max(LEAST_NOISE, math.sqrt(squares / freedom)), freedom)


def difference(
    new: Sequence[float],
    old: Sequence[float],
    peers: Sequence[Sequence[float]] = (),
    earlier: Noise | None = None,
) -> Estimate | None:
    """`peers`, the launches of other configs, help to gauge the noise. None where there are too few."""
    if len(new) < FEWEST_LAUNCHES or not old:
        return None
    noise, freedom = pooled_noise([group for group in (new, old, *peers) if group]).helped_by(earlier)
    # A single launch is from a search, so it was likely a lucky one, and counts for half.
    weight = len(old) if len(old) > 1 else 0.5
    return Estimate(fmean(new) - fmean(old), noise * math.sqrt(1 / len(new) + 1 / weight), freedom)


def interval(values: Sequence[float], peers: Sequence[Sequence[float]] = ()) -> tuple[float, float]:
    """95% for the mean of `values`. `peers`, the same metric of other configs, help to gauge the noise."""
    mean = fmean(values)
    if min(values) <= 0:  # as an error rate is
        noise = math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))
        margin = Estimate(mean, noise / math.sqrt(len(values)), len(values) - 1).margin()
        return max(0.0, mean - margin), mean + margin
    noise, freedom = pooled_noise(
        [[math.log(v) for v in group] for group in (values, *peers) if min(group) > 0]
    )
    factor = math.exp(min(20, Estimate(0, noise / math.sqrt(len(values)), freedom).margin()))
    return mean / factor, mean * factor
