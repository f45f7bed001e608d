"""Carries out a launch's assignment on a server that is ready."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from tuner.core.launch import Answer, Soak, Stress
from tuner.core.metrics import figure
from tuner.core.point import Load, Point
from tuner.core.quality_sample import QualitySample
from tuner.core.units import duration_text
from tuner.engines.monitor import Monitor, Observation
from tuner.execution.assignment import AnySearch, Assignment
from tuner.execution.gauges import gauged
from tuner.load.caveats import SHORT_OUTPUT
from tuner.load.client import Client
from tuner.load.curve import BackingOff, FixedLevels
from tuner.load.early_stop import has_lost, is_out_of_reach
from tuner.load.prompt_counts import Truncated
from tuner.load.tester import LoadTester
from tuner.quality import output_check

# How far above its highest level a load search is assumed to be able to climb.
_HEADROOM = 8
# A context that is fitted to the free memory varies a little from launch to launch.
_SAME_CONTEXT = 0.98
# More than these would only wait in the queue.
_MOST_STRESS_USERS, _MOST_STRESS_TOKENS = 1024, 8_000_000


class Findings(BaseModel):
    """Filled in as the launch goes, so that a failure keeps what came before it."""

    points: list[Point] = []
    probes: list[Point] = []
    answers: list[Answer] = []
    quality_sample: QualitySample | None = None
    stress: Stress | None = None
    soak: Soak | None = None
    stopped_early: bool = False


@dataclass
class Measuring:
    client: Client
    monitor: Monitor
    tester: LoadTester
    assignment: Assignment
    findings: Findings
    phase: Callable[[str], None]
    observed: Observation = field(default_factory=Observation)
    _context: dict[str, float] = field(default_factory=dict)

    async def check_context(self, context: int | None) -> str | None:
        """Returns why the context falls short. One that is asked for counts only once it is served."""
        least = self.assignment.least_context
        if context and context < _SAME_CONTEXT * least:
            return f"the engine cut the context to {context:,} tokens, from the baseline's {least:,}"
        if not (context and self.assignment.goal.needs_context):
            return None
        self.phase(f"sending a request of {context:,} tokens")
        self._context = {"context": context}
        return await self.tester.refusal_of(context)

    async def check_output(self) -> str | None:
        """What shows its output to be garbage, if anything does."""
        if self.assignment.asks_probes:
            self.phase("checking its output")
            tokens, api = self.assignment.probe_tokens, self.tester.prompts.api
            self.findings.answers = await output_check.ask(self.client, tokens, api)
        return output_check.garbage(self.findings.answers, self.assignment.reference)

    async def measure(self) -> None:
        assignment, findings = self.assignment, self.findings
        self.phase("warming up")
        await self.tester.warm_up()
        levels = assignment.levels
        if search := assignment.search:
            searched = findings.probes if assignment.confirms else findings.points
            await self._follow(search, searched, is_brief=assignment.is_brief or assignment.confirms)
            searched[:] = search.curve(searched)
            if assignment.confirms and not levels:
                levels = search.around(searched)
        if levels and assignment.soak_s:
            soaked = assignment.soak_load if assignment.soak_load in levels else levels[-1]
            await self._soak(soaked, assignment.soak_s)
        if levels:
            plan: BackingOff | FixedLevels
            if assignment.backs_off:
                plan = BackingOff(levels[0], assignment.goal.slo)
            else:
                plan = FixedLevels(levels, assignment.spared, assignment.goal.slo)
            await self._follow(plan, findings.points, is_brief=assignment.is_brief)
            findings.points.sort(key=lambda point: point.amount)

    @property
    def has_lost(self) -> bool:
        return has_lost(self.findings.points, self.assignment.rivals, self.assignment.goal)

    async def _soak(self, load: Load, seconds: float) -> None:
        """It is the first of the levels, so that its start shows the engine as fresh as may be."""
        self.phase(f"soaking it for {duration_text(seconds)} at {load}")
        async with gauged(self.client, self.monitor, load) as gauges:
            point, self.findings.soak = await self.tester.soak(load, seconds, gauges.on_start)
        self._keep(gauges.added_to(point), self.findings.points)

    async def stress(self, batch_limit: int, context: int | None) -> None:
        if self.assignment.stress_s and context:
            busiest = max(map(_requests_in_flight, self.findings.points))
            users = min(max(busiest, batch_limit), _MOST_STRESS_USERS, max(2, _MOST_STRESS_TOKENS // context))
            self.phase(f"driving it with {users} prompts that fill its context")
            self.findings.stress = await self.tester.stress(users, context, self.assignment.stress_s)

    async def _follow(
        self,
        plan: AnySearch | FixedLevels | BackingOff,
        points: list[Point],
        *,
        is_brief: bool,
    ) -> None:
        while load := plan.next(points):
            if isinstance(plan, FixedLevels):
                highest = plan.levels[-1].concurrency or 0
            else:
                highest = _HEADROOM * max((point.concurrency or 0 for point in points), default=0)
            is_higher = any(load.amount > point.amount for point in points)
            if is_higher and is_out_of_reach(points, highest, self.assignment.rivals, self.assignment.goal):
                self.findings.stopped_early = True
                return
            self.phase(_level_phase(load, points))
            compilations = self.observed.late_compilations
            point = await self._measure_level(load, is_brief)
            if self.observed.late_compilations > compilations:  # which a deployment pays for only once
                self.phase(f"measuring {load} again, since the engine compiled a kernel during it")
                point = await self._measure_level(load, is_brief)
            self._keep(point, points)

    async def _measure_level(self, load: Load, is_brief: bool) -> Point:
        async with gauged(self.client, self.monitor, load) as gauges:
            point = await self.tester.measure(load, gauges.on_start, is_brief=is_brief)
        return gauges.added_to(point)

    def _keep(self, point: Point, points: list[Point]) -> None:
        points.append(point.model_copy(update={"metrics": point.metrics | self._context}))
        if self.assignment.needs_whole_answers and SHORT_OUTPUT in point.caveats:
            cause = f"at {point.load} it ended answers before their length, which the baseline does not"
            raise Truncated(cause, "Give each request more context.")


def _level_phase(load: Load, earlier: list[Point]) -> str:
    if not earlier:
        return f"measuring {load}"
    last = earlier[-1]
    return f"measuring {load} ({figure(last.metrics['throughput'])} tok/s at {last.load})"


def _requests_in_flight(point: Point) -> int:
    rate = point.request_rate or point.metrics.get("requests_per_s", 0)
    return point.concurrency or max(1, math.ceil(rate * point.metrics.get("e2e_mean_ms", 0) / 1000))
