"""Lists the ways to serve a rate, from results alone."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.api.point import goal_with, pick
from tuner.core import units
from tuner.core.errors import BadInput, NoSuchPoint
from tuner.core.goal import Goal
from tuner.core.metrics import ADDED_UP_OVER_REPLICAS
from tuner.engines.specs import checked_keys
from tuner.report import phrases
from tuner.report.differences import labels
from tuner.report.size import sizing_notes
from tuner.results.result import Result
from tuner.sizing.costs import Prices, check_names
from tuner.sizing.options import Option, Sizing

_MOST_RATE = 1e9


@dataclass(frozen=True)
class Demand:
    """What the fleet has to serve."""

    rate: float | str
    price: Prices = None
    spare: int = 0
    slo: Mapping[str, Any] = field(default_factory=dict)
    trial: int | None = None


class Fleet:
    def __init__(self, results: Sequence[Result], demand: Demand) -> None:
        self.results, self._demand, self._rate = results, demand, _rate(demand.rate)
        if type(demand.spare) is not int or demand.spare < 0:
            raise BadInput("--spare: expected how many replicas may be lost, 0 or more.")
        if demand.trial is not None and len(results) > 1:
            raise BadInput("--trial names a config of one study, and there are several. Give one result.")
        price = checked_keys({"price": demand.price}).price
        check_names(price, results)
        self.goals: list[Goal] = [goal_with(result, None, demand.slo).of_a_fleet for result in results]
        self.sizing = Sizing(results, self.goals, self._rate, demand.spare, demand.trial)
        self.options = self.sizing.options(price)
        if not self.options:
            pick(results[0], slo=self._limits(results[0]), trial=demand.trial)  # which says what is missed
            raise NoSuchPoint("no measured point served a request within the SLO.")

    def described(self) -> dict[str, Any]:
        names, options = labels(self.results), []
        for option in self.options:
            more = {
                "study": names[option.result],
                "changes": phrases.changes(self.results[option.result], option.flags, option.env),
                "result": self._path(option),
                "export": self._export_command(option),
            }
            options.append(option.model_dump() | more)
        notes = list(sizing_notes(self.sizing, self.options))
        return {"rate": self._rate, "spare": self._demand.spare, "options": options, "notes": notes}

    def _limits(self, result: Result) -> dict[str, Any]:
        return {name: None for name in result.slo if name in ADDED_UP_OVER_REPLICAS} | dict(self._demand.slo)

    def _path(self, option: Option) -> str:
        return str(Path(self.results[option.result].folder or "", "result.json"))

    def _export_command(self, option: Option) -> str:
        limits = self._limits(self.results[option.result]).items()
        words = ["tuner", "export", self._path(option), "--trial", str(option.trial)]
        words += [word for name, limit in limits for word in ("--slo", f"{name}={limit or 'none'}")]
        return shlex.join([*words, "--replicas", str(option.replicas), "--format", "kubernetes"])


def _rate(typed: float | str) -> float:
    try:
        if 0 < (rate := units.number(typed)) <= _MOST_RATE:
            return float(rate)
    except ValueError:
        pass
    raise BadInput(f"--rate: expected requests per second, above 0, but found {units.describe(typed)}.")
