"""Says where one replica serves less than the spec asked for."""

from tuner.core.point import Load
from tuner.results.notice import Notice, notice
from tuner.results.result import Result
from tuner.sizing.replica_rates import ReplicaRate, offered_rate, rate_of_best, replica_rates


def shortfall(result: Result) -> Notice | None:
    """None where no rate was asked for, the best point serves it, or no number of replicas would."""
    if not (asked := _asked(result)):
        return None
    goal, best = result.goal, result.best
    rates = replica_rates(result, goal)
    own = [each for each in rates if best and each.candidate.launch.number == best.trial]
    if not (chosen := max(own or rates, key=_per_device, default=None)):
        return None
    rate = offered_rate(result, asked, chosen.candidate.point.stretch) or 0
    holders = [each.candidate.launch.number for each in rates if each.rate >= rate]
    if holders:
        return notice("below_rate", holders[0], load=str(best.load), asked=str(asked)) if best else None
    replicas = chosen.replicas_for(rate)
    return notice(
        "needs_replicas",
        chosen.candidate.launch.number,
        asked=str(asked),
        rate=rate,
        holds=chosen.rate,
        is_estimated=chosen.basis == "estimated",
        replicas=replicas,
        devices=replicas * chosen.candidate.point.devices,
    )


def too_few(picked: Result, replicas: int) -> Notice | None:
    """Where users got each replica's share of the SLO's rate, but random arrivals may not."""
    rate, own = replicas * _rate_in_the_slo(picked), rate_of_best(picked)
    if not own or (needed := own.replicas_for(rate)) <= replicas:
        return None
    return notice("too_few_replicas", rate=rate, needed=needed)


def _asked(result: Result) -> Load | None:
    """The highest rate or speed of the workload or the SLO, if the best point is below it."""
    best = result.best
    levels = result.workload.levels if result.workload else []
    loads = [load for load in levels if load.is_open_loop and not (best and best.amount >= load.amount)]
    floor = _rate_in_the_slo(result)
    return Load(request_rate=floor) if floor and not best else loads[-1] if loads else None


def _rate_in_the_slo(result: Result) -> float:
    return max(result.slo.get(name, 0) for name in ("requests_per_s", "goodput"))


def _per_device(found: ReplicaRate) -> float:
    return found.rate / found.candidate.point.devices
