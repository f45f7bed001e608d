"""How often the shipped check of a retune gives each verdict, on simulated launches."""

import sys
from collections import Counter
from itertools import product
from statistics import fmean

from tests.support.checks import simulate, upgrades

RUNS = 1000
BASES = {"alternating": ("old", "new"), "stored": ("new",)}
# The true slowdown, and the launch noise.
SCENES = [(0.0, 0.05), (0.1, 0.05), (0.2, 0.05), (-0.2, 0.05), (0.0, 0.15)]


def main() -> int:
    missed = False
    for (slowdown, noise), basis, on_the_edge in product(SCENES, BASES, (True, False)):
        checks = [
            simulate(n, slowdown, noise, sides=BASES[basis], on_the_edge=on_the_edge) for n in range(RUNS)
        ]
        shares = Counter(
            {v: n / RUNS for v, n in Counter(check.verdict().verdict for check in checks).items()}
        )
        if (slowdown, noise) == (0, 0.05):
            missed |= shares["regressed"] > 0.03 or shares["inconclusive"] > 0.1
        missed |= slowdown == 0.1 and shares["regressed"] < 0.8
        missed |= slowdown == 0.2 and shares["regressed"] < 0.9
        scene = (
            f"slowdown {slowdown:4.0%}, noise {noise:3.0%}, {basis}, "
            f"{'on the edge' if on_the_edge else 'no SLO'}"
        )
        verdicts = ", ".join(f"{share:.1%} {verdict}" for verdict, share in shares.most_common())
        print(
            f"{scene}: {verdicts}; {fmean(len(check.launches) for check in checks):.1f} launches", flush=True
        )
    for slowdown, noise in product((0.0, 0.03), (0.02, 0.05)):
        series = [upgrades(seed, slowdown, 5, noise) for seed in range(RUNS)]
        endings = Counter(verdicts[-1] for verdicts in series)
        scene = f"five upgrades that each lose {slowdown:.0%}, noise {noise:.0%}"
        stopped = ", ".join(f"{endings[v] / RUNS:.1%} {v}" for v in ("regressed", "inconclusive"))
        print(f"{scene}: {stopped}, in {fmean(map(len, series)):.1f} checks", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
