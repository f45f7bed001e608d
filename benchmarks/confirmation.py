"""How often the shipped confirmation procedure says `improved`, on simulated launches."""

import sys
from statistics import fmean

from tests.support.confirmations import simulate, simulate_an_edge

STUDIES, CONFIGS = 1000, 30
# The true gain, how many configs have it, the launch noise, and the bounds on the share called improved.
SCENES = [
    (0.0, 0, 0.05, (0, 0.02)),
    (0.0, 0, 0.15, (0, 0.03)),
    (0.1, 1, 0.05, (0.5, 1)),
    (0.2, 1, 0.05, (0.85, 1)),
    (0.2, 29, 0.05, (0.85, 1)),
    (1.0, 1, 0.05, (0.85, 1)),
]


def main() -> int:
    missed = False
    for gain, better, noise, (least, most) in SCENES:
        speeds = [100] * (CONFIGS - better) + [100 * (1 + gain)] * better
        results = [simulate(seed, speeds, noise) for seed in range(STUDIES)]
        share = fmean(result.verdict == "improved" for result in results)
        launches = fmean(len(result.confirmations) for result in results)
        missed |= not least <= share <= most
        scene = f"gain {gain:4.0%} in {better:>2} configs, noise {noise:3.0%}"
        print(f"{scene}: {share:6.1%} improved, {launches:.1f} launches", flush=True)
    results = [simulate_an_edge(seed, 8) for seed in range(STUDIES)]
    share = fmean(result.verdict == "improved" for result in results)
    launches = fmean(len(result.confirmations) for result in results)
    print(f"no gain in 8 configs at an SLO's edge, noise 5%: {share:.1%} improved, {launches:.1f} launches")
    return missed or share > 0.02


if __name__ == "__main__":
    sys.exit(main())
