"""The shipped check of a retune, on simulated launches of a config that the shipped confirmation chose."""

import functools
import math
import random

from tests.support.confirmations import confirmed
from tests.support.studies import definition, point
from tuner.core.config import Config
from tuner.core.launch import Launch, Outcome
from tuner.execution.assignment import Assignment
from tuner.study.retune.capacity import CapacityScorer
from tuner.study.retune.check import Check, Setup

LOADS, TUNED = [24, 28, 32], 1.4


def curve(speed, loads, rng=None, noise=0.0):
    """All of a launch is off by one factor, and each latency by 0.4 of that again."""
    speed *= math.exp(rng.gauss(0, noise)) if rng else 1
    rates = {users: 1000 * speed * users / (users + 16) for users in loads}
    jitters = (math.exp(rng.gauss(0, 0.4 * noise)) if rng else 1 for _ in loads)
    return Outcome(points=[point(rate, 1e5 * n / rate * next(jitters), users=n) for n, rate in rates.items()])


EDGE = curve(TUNED, [32]).points[0].metrics["e2e_p95_ms"]
KEYS = {"confirm": True, "search": {"flags": {"x": [1]}}, "workload": {"concurrency": [8, *LOADS]}}
STUDIES = {False: definition(**KEYS), True: definition(**KEYS, slo={"e2e_p95_ms": EDGE})}


def committed(rng=None, noise=0.0, *, on_the_edge=True):
    def engine(trial):
        return curve(TUNED**trial, [8, *LOADS], rng, noise)

    baseline = Launch(number=0, purpose="baseline", config=Config(), started_at=0, outcome=engine(0))
    tuned = Launch(number=1, purpose="search", config=Config(flags={"x": 1}), started_at=0, outcome=engine(1))
    result = confirmed(STUDIES[on_the_edge], [baseline, tuned], engine)
    return result if result.best else committed(rng, noise, on_the_edge=on_the_edge)


def checked(result, engine, sides=("old", "new"), threshold=0.05, gate=None, accepted=None, **asked):
    """`engine` turns a side and its loads into an outcome. `asked` is the rest of each assignment."""
    scorer = CapacityScorer(result, result.best)
    setup = Setup(Config(), Assignment(scorer.goal, **{"levels": scorer.loads} | asked))
    check = Check(scorer, dict.fromkeys(sides, setup), threshold, gate, accepted)
    while launch := check.ask():
        check.tell(launch, engine(check.side_of[launch.number], [load.concurrency for load in scorer.loads]))
    return check


@functools.cache
def _seeded(seed, noise, on_the_edge):
    rng = random.Random(seed)
    return committed(rng, noise, on_the_edge=on_the_edge), rng.getstate()


def simulate(seed, slowdown, noise=0.05, *, sides=("old", "new"), on_the_edge=True):
    rng, (result, state) = random.Random(), _seeded(seed, noise, on_the_edge)
    rng.setstate(state)
    speeds = {"old": TUNED**result.best.trial, "new": TUNED**result.best.trial * (1 - slowdown)}
    return checked(result, lambda side, loads: curve(speeds[side], loads, rng, noise), sides)


def upgrades(seed, slowdown, count, noise=0.05):
    """The verdicts of upgrades in a row, each beside the engine before it, until one does not pass."""
    rng, (result, state) = random.Random(), _seeded(seed, noise, True)
    rng.setstate(state)
    speeds = {"old": TUNED**result.best.trial, "new": TUNED**result.best.trial * (1 - slowdown)}
    verdicts, accepted = [], None
    while len(verdicts) < count and {*verdicts} <= {"unchanged", "faster"}:
        check = checked(result, lambda side, loads: curve(speeds[side], loads, rng, noise), accepted=accepted)
        verdicts.append(check.verdict().verdict)
        accepted = check.accepted
    return verdicts
