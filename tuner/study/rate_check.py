"""Whether one replica holds a rate, as an experiment of one launch."""

from typing import Literal

from tuner.analysis.comparison import Side
from tuner.analysis.phrases import quantity
from tuner.core.goal import Goal, broken_limits
from tuner.core.metrics import latency_limits
from tuner.core.record import Record
from tuner.core.records import Config, Launch, Load, Stop
from tuner.load.assignment import Assignment
from tuner.study.experiment import UNLIMITED, Allowance, Experiment
from tuner.study.journal import Journal


class RateFinding(Record):
    verdict: Literal["holds", "misses", "fails", "inconclusive"]
    holds: bool = False
    reason: str
    load: str
    metrics: dict[str, float] = {}
    broken_limits: list[str] = []
    requests: int = 0
    caveats: list[str] = []
    log: str = ""


class RateCheck(Experiment[RateFinding]):
    def __init__(self, config: Config, goal: Goal, load: Load, seconds: float, *, at_the_peak: bool) -> None:
        self._config, self._goal, self._load = config, goal, load
        self._assignment = Assignment(goal, [load], soak_s=seconds, is_repeat=at_the_peak)
        self.journal = Journal()

    def ask(self, allowance: Allowance = UNLIMITED) -> Launch | None:
        side = Side(self.journal.launches)
        if side.measured or side.fatal or side.machine_fault:
            self.journal.end(Stop(reason="converged", message="it has its verdict"))
        if self.journal.stop or self.journal.is_waiting:
            return None
        return self.journal.add("confirmation", self._config, contest="size")

    def assignment(self, launch: Launch) -> Assignment:
        return self._assignment

    def verdict(self) -> RateFinding:
        side, stop = Side(self.journal.launches), self.journal.stop
        known = {"load": str(self._load), "log": side.launches[-1].log if side.launches else ""}
        if failure := side.fatal:
            reason = f"Its launch failed with {failure.kind}: {failure.cause}"
            return RateFinding.model_validate(known | {"verdict": "fails", "reason": reason})
        if not side.measured:
            why = side.machine_fault.cause if side.machine_fault else stop and stop.message
            reason = f"Nothing was measured: {why}."
            return RateFinding.model_validate(known | {"verdict": "inconclusive", "reason": reason})
        launch = side.measured[0]
        point, soak = launch.curve[0], launch.outcome and launch.outcome.soak
        broken = list(broken_limits(point.as_offered, self._goal.slo))
        shown = [
            name
            for name in broken or latency_limits(self._goal.slo) or ["e2e_p95_ms"]
            if name in point.metrics
        ]
        seen = ", ".join(quantity(name, point.metrics[name]) for name in shown) or "no answers"
        slowed = [f"It slowed down {soak.slowdown:.1f}x during the check."] if soak and soak.slowdown else []
        return RateFinding(
            verdict="misses" if broken else "holds",
            holds=not broken,
            reason=f"One replica {'misses the SLO at' if broken else 'holds'} {self._load}, with {seen} "
            f"over {point.requests:,} requests.",
            metrics=point.metrics,
            broken_limits=broken,
            requests=point.requests,
            caveats=[*slowed, *point.caveats.values()],
            load=known["load"],
            log=known["log"],
        )
