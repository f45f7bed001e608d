"""`python -m benchmarks.answers [FIRST_SEED [SCENES [SAMPLER...]]]` runs a whole study on each scene.

Seeds below 1000 are for development. Keep the others for a last run, which also draws the plot.
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.answers.generated import generated
from benchmarks.answers.plot import draw
from benchmarks.answers.truth import best_capacity, capacity
from benchmarks.device_time.night import simulate

LAUNCHES = (5, 10, 20, 30)
NEAR = 0.97
HELD_OUT = 1000
PLOT = Path(__file__).parents[2] / "docs" / "answers.svg"


def study(seed: int, sampler: str) -> dict[str, Any]:
    """Each config's true throughput is given as a share of the best."""
    scene = generated(seed)
    night = simulate(scene, seed, sampler=sampler)
    exported = capacity(scene, night["flags"]) if night["flags"] is not None else 0
    leaders = [capacity(scene, flags) if flags is not None else 0 for flags, _ in night["leaders"]]
    best = max(best_capacity(seed), exported, *leaders)
    progress = [
        (device_s / 3600, each / best) for (_, device_s), each in zip(night["leaders"], leaders, strict=True)
    ]
    return {
        "seed": seed,
        "share": exported / best,
        "is_false_gain": night["verdict"] == "improved" and exported <= capacity(scene, scene.baseline),
        "progress": progress,
        "leaders": [leaders[min(count, len(leaders)) - 1] / best for count in LAUNCHES],
        "hours_to_near": next((hours for hours, share in progress if share >= NEAR), None),
        "hours": night["device_s"] / 3600,
        "trials": night["trials"],
    }


def row(sampler: str, studies: list[dict[str, Any]]) -> str:
    shares = [each["share"] for each in studies]
    leaders = [f"{fmean(each['leaders'][place] for each in studies):.0%}" for place in range(len(LAUNCHES))]
    cells = [
        sampler,
        *leaders,
        f"{fmean(shares):.1%}",
        f"{fmean(share >= NEAR for share in shares):.0%}",
        f"{min(shares):.0%}",
        f"{median(each['trials'] for each in studies):g}",
        f"{median(each['hours'] for each in studies):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(first: str = "0", scenes: str = "40", *samplers: str) -> None:
    seeds = range(int(first), int(first) + int(scenes))
    titles = [f"After {count}" for count in LAUNCHES]
    print(f"| Sampler | {' | '.join(titles)} | Exported | Within 3% | Worst | Trials | Device hours |")
    print("|---" * (len(titles) + 6) + "|")
    found = {}
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for sampler in samplers or ("informed", "tpe", "gp"):
            found[sampler] = list(pool.map(study, seeds, [sampler] * len(seeds)))
            print(row(sampler, found[sampler]), flush=True)
    for sampler, studies in found.items():
        false_gains = sum(each["is_false_gain"] for each in studies)
        hours = median(each["hours_to_near"] or math.inf for each in studies)
        print(f"{sampler}: {false_gains} false gains; a median of {hours:.1f} device hours to come within 3%")
    if seeds[0] >= HELD_OUT and not samplers:
        draw({name: [each["progress"] for each in studies] for name, studies in found.items()}, PLOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
