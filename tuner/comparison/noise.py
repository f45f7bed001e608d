"""How much launches of one config differ. All figures are logarithms, so that a difference is a ratio."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

FEWEST_LAUNCHES = 2  # that show any noise
# Two launches can agree by chance; no machine is steadier than this.
LEAST_NOISE = 0.01
_MOST_BORROWED_FREEDOM = 8
_AS_STEADY = 1.5


class Noise(NamedTuple):
    deviation: float
    freedom: int  # its degrees of freedom

    def helped_by(self, earlier: "Noise | None") -> "Noise":
        """Earlier launches make it surer, never smaller, and only while the machine is as steady."""
        if earlier is None or self.deviation > _AS_STEADY * earlier.deviation:
            return self
        together = combined([self, Noise(earlier.deviation, min(earlier.freedom, _MOST_BORROWED_FREEDOM))])
        return Noise(max(self.deviation, together.deviation), together.freedom)


def combined(estimates: Sequence[Noise]) -> Noise:
    freedom = sum(each.freedom for each in estimates)
    return Noise(math.sqrt(sum(each.freedom * each.deviation**2 for each in estimates) / freedom), freedom)


def pooled_noise(groups: Sequence[Sequence[float]]) -> Noise | None:
    """Each group is one config's launches. None where no config was launched twice."""
    repeated = [group for group in groups if len(group) > 1]
    if not repeated:
        return None
    freedom = sum(len(group) - 1 for group in repeated)
    squares = sum((value - fmean(group)) ** 2 for group in repeated for value in group)
    return Noise(max(LEAST_NOISE, math.sqrt(squares / freedom)), freedom)


def margin(error: float, freedom: int, one_sided_risk: float = 0.025) -> float:
    """How far chance may have moved a mean that has this standard error."""
    return float(stdtrit(freedom, 1 - one_sided_risk)) * error


def interval(values: Sequence[float], peers: Sequence[Sequence[float]] = ()) -> tuple[float, float]:
    """95% for the mean of plain `values`. `peers`, of other configs, help to gauge the noise."""
    mean, count = fmean(values), len(values)
    if min(values) <= 0:  # as an error rate is
        width = margin(stdev(values) / math.sqrt(count), count - 1)
        return max(0.0, mean - width), mean + width
    noise = pooled_noise(
        [[math.log(value) for value in group] for group in (values, *peers) if min(group) > 0]
    )
    assert noise is not None
    factor = math.exp(min(20, margin(noise.deviation / math.sqrt(count), noise.freedom)))
    return mean / factor, mean * factor
