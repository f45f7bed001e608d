"""The shipped confirmation procedure, on simulated launches."""

import asyncio
import math
import random
from functools import partial
from types import SimpleNamespace

from benchmarks.search.runs import NoStore
from tests.support.studies import definition, point
from tuner.analysis.contests import contests
from tuner.core.records import Config, Launch, Outcome
from tuner.engines.monitor import Monitor
from tuner.execution.measuring import Findings, Measuring
from tuner.study.judging import judge
from tuner.study.study import Study

STUDY = definition(confirm=True, search={"flags": {"x": list(range(1, 30))}}, workload={"concurrency": 8})


def recorded(number, confirms, contest, speed):
    trial = number if confirms is None else confirms
    return Launch(
        number=number,
        purpose="confirmation" if contest else "search" if trial else "baseline",
        config=Config(flags={"x": trial} if trial else {}),
        started_at=0,
        outcome=Outcome(points=[point(speed, 1e5 / speed, users=8)]),
        confirms=confirms,
        contest=contest,
    )


def simulate(seed, speeds, noise=0.05):
    """`speeds` are the true throughputs of the baseline and of each config that the search tried."""
    rng = random.Random(seed)
    launches = [
        recorded(n, None, None, speed * math.exp(rng.gauss(0, noise))) for n, speed in enumerate(speeds)
    ]
    while side := (contest := contests(STUDY, launches)[-1]).next_side():
        speed = speeds[side.trial.number] * math.exp(rng.gauss(0, noise))
        launches.append(recorded(len(launches), side.trial.number, contest.id, speed))
    return judge(STUDY, launches, None)


def simulate_an_edge(seed, configs, noise=0.05, first_slowness=1.0):
    """Equal configs under `concurrency: auto`. Latency rises slowly, so noise moves the edge far."""
    keys = {
        "search": {"flags": {"x": list(range(1, configs))}},
        "slo": {"e2e_p95_ms": 2500},
        "sampler": "random",
    }
    rng, study = random.Random(seed), Study(definition(confirm=True, workload={}, **keys), NoStore())
    while launch := study.ask():
        slowness = math.exp(rng.gauss(0, noise)) * (1 if launch.number else first_slowness)
        study.tell(launch, _measured(study.assignment(launch), slowness))
    return study.verdict()


def _measured(assignment, slowness):
    async def measure(load, *_, **__):
        latency = slowness * (2000 + 5 * load.concurrency)
        return point(1e5 * load.concurrency / latency, latency, load.concurrency)

    tester = SimpleNamespace(measure=measure, warm_up=partial(asyncio.sleep, 0))
    measuring = Measuring(None, Monitor(), tester, assignment, Findings(), lambda _: None)
    asyncio.run(measuring.measure())
    return Outcome(**dict(measuring.findings))
