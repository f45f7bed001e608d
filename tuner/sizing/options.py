"""The ways to serve a rate: how many replicas of which config, and at what cost."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.core.goal import Goal
from tuner.core.record import Record
from tuner.results.result import Result
from tuner.sizing.costs import Prices, hourly_price, per_million_tokens, tokens_per_request
from tuner.sizing.replica_rates import Basis, ReplicaRate, replica_rates

_REUSE_THAT_MATTERS = 0.1


class Option(Record):
    replicas: int  # with the spare ones
    devices: int  # of all the replicas
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    headroom: float  # the share by which the rate can grow, with the spare ones lost
    rate_per_replica: float  # that each is then given
    capacity_per_replica: float
    basis: Basis
    estimated: bool
    confirmed: bool  # its figures are means over several launches
    devices_per_replica: int
    device: str
    model: str
    result: int  # its place among those that were given
    trial: int
    is_best: bool  # of its study
    is_rejected: bool  # it was a finalist, and the confirmation did not choose it
    measured_at: str
    flags: dict[str, Any]
    env: dict[str, str]


class Sizing:
    def __init__(
        self, results: Sequence[Result], goals: Sequence[Goal], rate: float, spare: int, trial: int | None
    ) -> None:
        self.results, self.goals, self._rate, self._spare = results, goals, rate, spare
        # For each result, those of its configs that meet the SLO.
        self.rates = [replica_rates(*pair, trial) for pair in zip(results, goals, strict=True)]

    def options(self, price: Prices) -> list[Option]:
        """Cheapest first. Of equals, the one that is surest comes first."""

        def order(option: Option) -> tuple[float, ...]:
            doubts = option.estimated, option.is_rejected, not option.confirmed, not option.is_best
            return option.cost_per_hour or math.inf, option.devices, *doubts, -option.headroom

        found = (self._option(n, own, price) for n, rates in enumerate(self.rates) for own in rates)
        return sorted(found, key=order)

    def rate_behind(self, option: Option) -> ReplicaRate:
        return next(own for own in self.rates[option.result] if own.candidate.launch.number == option.trial)

    def _option(self, place: int, own: ReplicaRate, price: Prices) -> Option:
        result, candidate, needed = self.results[place], own.candidate, own.replicas_for(self._rate)
        config, devices = candidate.launch.config, (needed + self._spare) * candidate.point.devices
        is_best = bool(result.best and result.best.trial == candidate.launch.number)
        hourly = hourly_price(result, price)
        per_hour = round(hourly * devices, 6) if hourly else None
        tokens_per_s = self._rate * tokens_per_request(result, candidate.point)
        return Option(
            replicas=needed + self._spare,
            devices=devices,
            cost_per_hour=per_hour,
            cost_per_million_tokens=per_million_tokens(per_hour, tokens_per_s),
            headroom=max(0, round(needed * own.rate / self._rate - 1, 3)),
            rate_per_replica=float(f"{self._rate / needed:.4g}"),
            capacity_per_replica=float(f"{own.rate:.4g}"),
            basis=own.basis,
            estimated=own.basis == "estimated",
            confirmed=bool(candidate.samples),
            devices_per_replica=candidate.point.devices,
            device=str(result.device),
            model=result.model,
            result=place,
            trial=candidate.launch.number,
            is_best=is_best,
            is_rejected=not (is_best or candidate.launch.is_baseline) and bool(candidate.samples),
            measured_at=str(candidate.point.load),
            **config.model_dump(),
        )

    def reuses_prefixes(self, option: Option) -> bool:
        traffic, point = self.results[option.result].traffic, self.rate_behind(option).candidate.point
        shared = max(traffic.shared_prefix if traffic else 0, point.prefix_hit_rate or 0)
        return shared >= _REUSE_THAT_MATTERS
