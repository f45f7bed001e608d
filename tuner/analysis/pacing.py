"""How long launches take, from those that have ended."""

from collections.abc import Sequence
from statistics import fmean

from tuner.core.records import Launch
from tuner.engines.situation import Situation

# Two rounds are the fewest, and a third decides most of the rest.
RESERVED_LAUNCHES = 6


def trial_seconds(launches: Sequence[Launch]) -> float:
    return _mean_length([launch for launch in launches if launch.is_trial])


def confirmation_seconds(definition: Situation, launches: Sequence[Launch]) -> float:
    """Until one has run: a start, and a trial's load or, of fixed levels, half of it."""
    if measured := _mean_length([launch for launch in launches if launch.purpose == "confirmation"]):
        return measured
    loads = [each.outcome.load_s for each in launches if each.outcome and each.outcome.load_s and each.curve]
    spared = fmean(loads) / 2 if loads and len(definition.workload.levels) > 1 else 0
    return trial_seconds(launches) - spared


def _mean_length(launches: Sequence[Launch]) -> float:
    lengths = [e.ended_at - e.started_at for e in launches if e.ended_at and e.state == "complete"]
    return fmean(lengths) if lengths else 0.0
