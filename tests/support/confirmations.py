"""The shipped confirmation procedure, on simulated launches."""

import asyncio
import math
import random
from functools import partial
from types import SimpleNamespace

from tests.support.studies import NoStore, definition, fails, judged, point, result_so_far, works
from tuner.core.config import Config
from tuner.core.launch import Launch, Outcome
from tuner.engines.monitor import Monitor
from tuner.execution.measurement import Findings, Measuring
from tuner.search.space import Space
from tuner.study.experiments.confirmation import ConfirmationExperiment
from tuner.study.experiments.study import Study
from tuner.study.journal import Journal

STUDY = definition(confirm=True, search={"flags": {"x": list(range(1, 30))}}, workload={"concurrency": 8})


def study(store, choices=(1, 2), **keys):
    keys = {"search": {"flags": {"x": list(choices)}}, "workload": {"concurrency": 1}} | keys
    return Study(definition(confirm=True, **keys), store)


def scripted(**throughputs):
    """Each config's launches in turn, the last repeating. A word is a failure."""
    left = {name: list(values) for name, values in throughputs.items()}

    def engine(flags):
        values = left[f"x{flags.get('x', 0)}"]
        value = values.pop(0) if len(values) > 1 else values[0]
        return (
            fails(value) if isinstance(value, str) else value if isinstance(value, Outcome) else works(value)
        )

    return engine


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def recorded(number, confirms, comparison, speed):
    trial = number if confirms is None else confirms
    return Launch(
        number=number,
        purpose="confirmation" if comparison else "search" if trial else "baseline",
        config=Config(flags={"x": trial} if trial else {}),
        started_at=0,
        outcome=at_speed(speed),
        confirms=confirms,
        comparison=comparison,
    )


def simulate(seed, speeds, noise=0.05):
    """`speeds` are the true throughputs of the baseline and of each config that the search tried."""
    rng = random.Random(seed)
    launches = [
        recorded(n, None, None, speed * math.exp(rng.gauss(0, noise))) for n, speed in enumerate(speeds)
    ]
    return confirmed(STUDY, launches, lambda trial: at_speed(speeds[trial] * math.exp(rng.gauss(0, noise))))


def at_speed(speed):
    return Outcome(points=[point(speed, 1e5 / speed, users=8)])


def confirmed(study, launches, engine):
    """The result once the trials are confirmed. `engine` turns a trial's number into an outcome."""
    journal = Journal(study.flags)
    journal.launches = launches
    experiment = ConfirmationExperiment(study, Space(study), journal)
    while launch := experiment.ask():
        experiment.tell(launch, engine(launch.confirms))
    return judged(study, journal.launches, None, journal.confirmations)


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
    return result_so_far(study)


def _measured(assignment, slowness):
    async def measure(load, *_, **__):
        latency = slowness * (2000 + 5 * load.concurrency)
        return point(1e5 * load.concurrency / latency, latency, load.concurrency)

    tester = SimpleNamespace(measure=measure, warm_up=partial(asyncio.sleep, 0))
    measuring = Measuring(None, Monitor(), tester, assignment, Findings(), lambda _: None)
    asyncio.run(measuring.measure())
    return Outcome(**dict(measuring.findings))
