"""The shipped confirmation procedure, on simulated launches."""

import math
import random

from tests.support.studies import definition, point
from tuner.analysis.contest import contests
from tuner.core.records import Config, Launch, Outcome
from tuner.study.judging import judge

STUDY = definition(confirm=True, search={"flags": {"x": list(range(1, 30))}}, workload={"concurrency": 8})


def simulate(seed, speeds, noise=0.05):
    """`speeds` are the true throughputs of the baseline and of each config that the search tried."""
    rng, launches = random.Random(seed), []

    def launch(trial, purpose, **more):
        speed = speeds[trial] * math.exp(rng.gauss(0, noise))
        outcome = Outcome(points=[point(speed, 1e5 / speed, users=8)])
        config = Config(flags={"x": trial} if trial else {})
        launches.append(
            Launch(
                number=len(launches), purpose=purpose, config=config, started_at=0, outcome=outcome, **more
            )
        )

    for trial in range(len(speeds)):
        launch(trial, "search" if trial else "baseline")
    while side := (contest := contests(STUDY, launches)[-1]).next_side():
        launch(side.trial.number, "confirmation", confirms=side.trial.number, contest=contest.id)
    return judge(STUDY, launches, None)
