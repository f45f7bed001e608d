"""Whether repeated launches show a gain, by a t-test on logarithms that may stop early."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import stdtrit

FEWEST_LAUNCHES, MOST_LAUNCHES = 2, 5
FALSE_POSITIVE_RATE = 0.02
# A smaller gain is not worth more launches.
WORTHWHILE_GAIN = 0.05
# Two launches can agree by chance; no machine is steadier than this.
LEAST_NOISE = 0.01
_LOOKS = MOST_LAUNCHES - FEWEST_LAUNCHES + 1


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    freedom: int

    def margin(self, one_sided_risk: float = 0.025) -> float:
        return float(stdtrit(self.freedom, 1 - one_sided_risk)) * self.error

    def is_gain(self, contenders: int) -> bool:
        """The risk is split over every look and every finalist, so that their sum is within the rate."""
        return self.mean > self.margin(FALSE_POSITIVE_RATE / _LOOKS / contenders)

    @property
    def is_futile(self) -> bool:
        return self.mean + self.error < math.log1p(WORTHWHILE_GAIN)


def pooled_noise(groups: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The deviation between launches of one config, pooled over configs, and its degrees of freedom."""
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
    return max(LEAST_NOISE, math.sqrt(squares / freedom)), freedom


def difference(new: Sequence[float], old: Sequence[float], peers: Sequence[float] = ()) -> Estimate | None:
    """`peers` help to gauge the noise. None where there are too few launches."""
    if len(new) < FEWEST_LAUNCHES or not old:
        return None
    noise, freedom = pooled_noise([group for group in (new, old, peers) if group])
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
