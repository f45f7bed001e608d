"""Each scene's device time and answer: `python -m benchmarks.device_time [SEEDS [SCENE...]]`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.device_time.night import simulate
from benchmarks.device_time.scenes import ALL_SCENES


def row(scene: str, nights: list[dict[str, Any]]) -> str:
    """The answer is the exported config's true throughput within the SLO, as a mean. The rest are medians."""
    hours = median(night["device_s"] for night in nights) / 3600
    answer = fmean(night["answer"] for night in nights)
    trials = median(night["trials"] for night in nights)
    relaunches = median(night["relaunches"] for night in nights)
    baseline = nights[0]["baseline"]
    return f"| {scene} | {hours:.2f} | {answer:.0f} | {baseline:.0f} | {trials:g} + {relaunches:g} |"


def main(seeds: str = "20", *scenes: str) -> None:
    print("| Scene | Device hours | Answer, tok/s | Baseline, tok/s | Trials + relaunches |")
    print("|---|---|---|---|---|")
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for scene in scenes or ALL_SCENES:
            nights = list(pool.map(partial(simulate, ALL_SCENES[scene]), range(int(seeds))))
            print(row(scene, nights), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
