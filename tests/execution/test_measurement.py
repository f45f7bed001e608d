"""The order in which an assignment's levels are measured."""

import asyncio

from tests.support.launch_requests import GOAL
from tests.support.studies import point
from tuner.core.point import Load
from tuner.engines.monitor import Monitor, Observation
from tuner.engines.registry import DEFAULT_ENGINE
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


def test_a_level_in_which_the_engine_compiled_a_kernel_is_measured_again():
    observed, findings, latencies = Observation(), Findings(), [900, 200, 210]

    class CompilesOnce(OneAtATime):
        async def measure(self, load, on_start, *, is_brief):
            if len(latencies) == 3:
                said = (
                    "Triton kernel JIT compilation during inference: _topk. This causes a latency spike; ..."
                )
                DEFAULT_ENGINE.monitor.read_line(said, observed)
            return point(20, latencies.pop(0), load.concurrency)

    assignment = Assignment(GOAL, [Load(concurrency=1), Load(concurrency=2)])
    asyncio.run(Measuring(None, Monitor(), CompilesOnce(), assignment, findings, print, observed).measure())
    assert [each.metrics["e2e_p95_ms"] for each in findings.points] == [200, 210]
