"""Whether one replica holds a rate, as an experiment of one launch."""

from typing import Literal

from tuner.comparison.turns import Side
from tuner.core.config import Config
from tuner.core.flag_table import FlagTable
from tuner.core.goal import Goal, broken_limits
from tuner.core.launch import Launch, Stop
from tuner.core.metrics import latency_limits
from tuner.core.point import Load
from tuner.core.record import Record
from tuner.execution.assignment import Assignment
from tuner.results.notice import Notice, notice
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.journal import Journal


class RateFinding(Record):
    verdict: Literal["holds", "misses", "fails", "inconclusive"]
    reason: Notice
    load: str
    metrics: dict[str, float] = {}
    broken_limits: list[str] = []
    requests: int = 0
    caveats: list[Notice] = []
    log: str = ""


class RateCheck(Experiment[RateFinding]):
    def __init__(
        self, flags: FlagTable, config: Config, goal: Goal, load: Load, seconds: float, *, at_the_peak: bool
    ) -> None:
        self._config, self._goal, self._load = config, goal, load
        self._assignment = Assignment(goal, [load], soak_s=seconds, is_repeat=at_the_peak)
        self.journal = Journal(flags)

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        side = Side(self.journal.launches)
        if side.measured or side.fatal or side.machine_fault:
            self.journal.end(Stop(reason="converged", message="it has its verdict"))
        if self.journal.stop or self.journal.is_waiting:
            return None
        return self.journal.add("confirmation", self._config, comparison="size")

    def assignment(self, launch: Launch) -> Assignment:
        return self._assignment

    def verdict(self) -> RateFinding:
        side, stop = Side(self.journal.launches), self.journal.stop
        load, log = str(self._load), side.launches[-1].log if side.launches else ""
        if side.fatal:
            reason = notice("rate_launch_failed", kind=side.fatal.kind, cause=side.fatal.cause)
            return RateFinding(verdict="fails", reason=reason, load=load, log=log)
        if not side.measured:
            why = side.machine_fault.cause if side.machine_fault else stop and stop.message
            return RateFinding(
                verdict="inconclusive", reason=notice("rate_not_measured", why=why), load=load, log=log
            )
        launch = side.measured[0]
        point, soak = launch.curve[0], launch.outcome and launch.outcome.soak
        broken = list(broken_limits(point.as_offered, self._goal.slo))
        telling = broken or latency_limits(self._goal.slo) or ["e2e_p95_ms"]
        seen = {name: point.metrics[name] for name in telling if name in point.metrics}
        caveats = [notice("text", text=text) for text in point.caveats.values()]
        if soak and soak.slowdown:
            caveats.insert(0, notice("slowed_in_check", slowdown=soak.slowdown))
        return RateFinding(
            verdict="misses" if broken else "holds",
            reason=notice(
                "rate_measured", holds=not broken, load=load, metrics=seen, requests=point.requests
            ),
            metrics=point.metrics,
            broken_limits=broken,
            requests=point.requests,
            caveats=caveats,
            load=load,
            log=log,
        )
