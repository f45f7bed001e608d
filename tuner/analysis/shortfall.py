"""Says where one replica serves less than the spec asked for."""

from tuner.analysis import unpack
from tuner.analysis.replica_rates import ReplicaRate, offered_rate, rate_of_best, replica_rates
from tuner.analysis.result import Result
from tuner.core.metrics import figure
from tuner.core.records import Load


def shortfall(result: Result) -> str | None:
    """None where no rate was asked for, the best point serves it, or no number of replicas would."""
    if not (asked := _asked(result)):
        return None
    goal, best = unpack.goal_of(result), result.best
    rates = replica_rates(result, goal)
    own = [each for each in rates if best and each.candidate.launch.number == best.trial]
    if not (chosen := max(own or rates, key=_per_device, default=None)):
        return None
    rate = offered_rate(result, asked, chosen.candidate.point.stretch) or 0
    holders = [f"trial {each.candidate.launch.number}" for each in rates if each.rate >= rate]
    if best and holders:
        return f"The best point is at {best.load}, below the {asked} asked for, which {holders[0]} holds."
    if holders:
        return None
    replicas, trial = chosen.replicas_for(rate), chosen.candidate.launch.number
    estimated = "an estimated " * (chosen.basis == "estimated")
    return (
        f"No config holds {asked} within the SLO. Trial {trial} holds {estimated}{figure(chosen.rate)} "
        f"requests/s, so that takes {replicas} replicas, on {replicas * chosen.candidate.point.devices} "
        f"devices; see `tuner size --rate {rate:.4g}`."
    )


def too_few(picked: Result, replicas: int) -> str | None:
    """Where users got each replica's share of the SLO's rate, but random arrivals may not."""
    rate, own = replicas * _rate_in_the_slo(picked), rate_of_best(picked)
    if not own or (needed := own.replicas_for(rate)) <= replicas:
        return None
    return f"At random arrivals, {rate:g} requests/s may take {needed} replicas. See tuner size."


def _asked(result: Result) -> Load | None:
    """The highest rate or speed of the workload or the SLO, if the best point is below it."""
    best = result.best
    levels = unpack.workload_of(result).levels if result.workload else []
    loads = [load for load in levels if load.is_open_loop and not (best and best.amount >= load.amount)]
    floor = _rate_in_the_slo(result)
    return Load(request_rate=floor) if floor and not best else loads[-1] if loads else None


def _rate_in_the_slo(result: Result) -> float:
    return max(result.slo.get(name, 0) for name in ("requests_per_s", "goodput"))


def _per_device(found: ReplicaRate) -> float:
    return found.rate / found.candidate.point.devices
