"""Whether the scores of two sides differ, by a sequential t-test with a threshold."""

import math
from collections.abc import Sequence
from statistics import fmean

from tuner.analysis.retuning import Verdict
from tuner.analysis.significance import FEWEST_LAUNCHES, Estimate, pooled_noise

# `unchanged` must rule out a loss this far beyond the threshold: the first early on, the second at last.
_EARLY_SLACK, _LAST_SLACK = 0.05, 0.10
_SLACK_RISK = 0.1


def change(new: Sequence[float], old: Sequence[float], peers: Sequence[float] = ()) -> Estimate | None:
    if len(new) < FEWEST_LAUNCHES or not old:
        return None
    noise, freedom = pooled_noise([group for group in (new, old, peers) if group])
    # A single launch was the best of a search, so it was likely a lucky one, and counts for half.
    weight = len(old) if len(old) > 1 else 0.5
    return Estimate(fmean(new) - fmean(old), noise * math.sqrt(1 / len(new) + 1 / weight), freedom)


def verdict_on(found: Estimate | None, threshold: float, *, is_last: bool) -> Verdict | None:
    """None asks for another launch."""
    undecided: Verdict | None = "inconclusive" if is_last else None
    if found is None:
        return undecided
    limit = math.log1p(-threshold)
    if found.mean < limit:
        return "regressed" if Estimate(-found.mean, found.error, found.freedom).is_gain(1) else undecided
    if found.mean > math.log1p(threshold):
        if found.is_gain(1):
            return "faster"
        if not is_last:
            return None
    slack = _LAST_SLACK if is_last else _EARLY_SLACK
    return "unchanged" if found.mean - found.margin(_SLACK_RISK) > limit - slack else undecided
