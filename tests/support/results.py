"""Results made from a formula, for whatever reads one."""

import math
import random

from tests.support.studies import definition, fails, judged, point
from tuner.core.config import Config
from tuner.core.launch import Launch, Outcome, Stop

HOSTILE = '</script><img src=x onerror="document.title=1">&amp; [a](b) `|` @all \x1b ]]> %{x}'
DONE = Stop(reason="trials", message="the budget of trials is used up")
SPACE = {
    "max-num-seqs": [8, 32, 128, 512],
    "async-scheduling": [None, True],
    "swap-space": {"low": 1, "high": 999},
}


def result_of(study, trials, stop=DONE, confirmations=()):
    """`trials` are flags with their outcomes, the baseline first. `confirmations` name a trial instead."""
    launches = [
        Launch(
            number=n,
            purpose="search" if n else "baseline",
            config=Config(flags=study.baseline.flags | flags, env=study.baseline.env),
            started_at=300 * n,
            ended_at=300 * n + 280,
            outcome=outcome,
        )
        for n, (flags, outcome) in enumerate(trials)
    ]
    for trial, outcome in confirmations:
        again = {"number": len(launches), "purpose": "confirmation", "confirms": trial, "outcome": outcome}
        launches.append(launches[trial].model_copy(update=again))
    return judged(study, launches, stop)


def curve(*points):
    """Each is users, throughput and latency."""
    return Outcome(points=[point(rate, latency, users) for users, rate, latency in points])


def searched(count, seed=0, **keys):
    """async-scheduling gains 30%, 8 sequences cap the load and 512 fail, and swap-space does nothing."""
    rng = random.Random(seed)
    study = definition(**{"search": {"flags": SPACE}, "slo": {"e2e_p95_ms": 6000}} | keys)

    def trial(number):
        flags = {"max-num-seqs": rng.choice(SPACE["max-num-seqs"]), "swap-space": number} if number else {}
        flags |= {"async-scheduling": True} if number and rng.random() < 0.5 else {}
        if flags.get("max-num-seqs") == 512:
            return flags, fails(
                "out_of_memory", f"Tried to allocate {number} GiB. {HOSTILE}", advice="Use less."
            )
        speed = (1.3 if "async-scheduling" in flags else 1) * math.exp(rng.gauss(0, 0.03))
        running = {users: min(users, flags.get("max-num-seqs", 256)) for users in (1, 4, 16, 64)}
        rates = {users: 1000 * speed * n / (n + 10) for users, n in running.items()}
        return flags, curve(*((users, rate, 1e5 * users / rate) for users, rate in rates.items()))

    return result_of(study, [trial(number) for number in range(count)])
