"""The order in which an assignment's levels are measured."""

import asyncio

from tests.support.launch_requests import GOAL
from tests.support.studies import point
from tuner.engines.monitor import Monitor
from tuner.execution.assignment import Assignment
from tuner.execution.measurement import Findings, Measuring
from tuner.load.curve import FINE, LoadSearch


class OneAtATime:
    """Gives the figures of a server that takes 200 ms for a request, and serves one at a time."""

    async def warm_up(self):
        pass

    async def measure(self, load, on_start, *, is_brief):
        latency = 200 * load.concurrency
        return point(20, latency, load.concurrency, e2e_p50_ms=latency)


def test_a_confirmation_searches_for_the_edge_and_then_measures_afresh():
    search = LoadSearch({"e2e_p50_ms": 720}, start=2, precision=FINE, with_single_user=False)
    assignment = Assignment(GOAL, search=search, confirms=True)
    findings = Findings()
    asyncio.run(Measuring(None, Monitor(), OneAtATime(), assignment, findings, print).measure())
    assert {3, 4} <= {probe.concurrency for probe in findings.probes}
    assert [each.concurrency for each in findings.points] == [2, 3]
