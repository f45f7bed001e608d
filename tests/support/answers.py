"""The shipped quality gate, on simulated answers."""

import random

from tuner.core.quality_sample import QualitySample
from tuner.quality.gate import Gate
from tuner.quality.scores import scores

RIGHT = 0.8  # the baseline's share


def share_passed(*, questions, flips, drop, runs):
    """Each answer is gained with the chance `flips`, and lost with that chance plus `drop`."""
    rng, gate = random.Random(0), Gate(basis="", questions=questions, max_drop=0.01, min_agreement=0)
    chances = {"10": flips + drop, "01": flips, "11": RIGHT - flips - drop, "00": 1 - RIGHT - flips}
    passed = 0
    for _ in range(runs):
        pairs = "".join(rng.choices(list(chances), list(chances.values()), k=questions))
        theirs, ours = (QualitySample(basis="", right=pairs[side::2]) for side in (0, 1))
        passed += scores(gate, ours, theirs, is_lossy=True)[0].passed
    return passed / runs
