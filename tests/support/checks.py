"""The shipped check of a retune, on simulated launches of a config that the shipped confirmation chose."""

import functools
import math
import random

from tests.support.studies import definition, point
from tuner.analysis.contests import contests
from tuner.analysis.scoring import Scorer
from tuner.core.records import Config, Launch, Outcome
from tuner.load.assignment import Assignment
from tuner.study.check import Check, Setup
from tuner.study.judging import judge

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
    study, launches = STUDIES[on_the_edge], []

    def launch(trial, purpose, **more):
        config, outcome = (
            Config(flags={"x": 1} if trial else {}),
            curve(TUNED**trial, [8, *LOADS], rng, noise),
        )
        launches.append(
            Launch(
                number=len(launches), purpose=purpose, config=config, started_at=0, outcome=outcome, **more
            )
        )

    launch(0, "baseline")
    launch(1, "search")
    while side := (contest := contests(study, launches)[-1]).next_side():
        launch(side.trial.number, "confirmation", confirms=side.trial.number, contest=contest.id)
    result = judge(study, launches, None)
    return result if result.best else committed(rng, noise, on_the_edge=on_the_edge)


def checked(result, engine, sides=("old", "new"), threshold=0.05, gate=None, accepted=None, **asked):
    """`engine` turns a side and its loads into an outcome. `asked` is the rest of each assignment."""
    scorer = Scorer(result, result.best)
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
        verdicts.append(check.verdict()[0])
        accepted = check.accepted
    return verdicts
