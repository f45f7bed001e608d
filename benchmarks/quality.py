"""How often the quality gate passes a true drop, and refuses a config that has none, on simulated answers."""

import sys
from itertools import product

from tests.support.answers import share_passed

RUNS = 10_000


def main() -> int:
    missed = False
    for flips, questions in product((0.04, 0.01), (100, 300, 1000, 3000)):
        worse, same = (share_passed(questions=questions, flips=flips, drop=d, runs=RUNS) for d in (0.03, 0))
        missed |= questions >= 300 and worse > 0.2
        scene = f"{flips:.0%} flip each way, {questions:,} questions"
        print(f"{scene}: a drop of 3 points passes {worse:.1%}, none is refused {1 - same:.1%}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
