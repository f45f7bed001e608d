"""Launches to the front after a change: a retune from result.json, against a cold start."""

import random
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import fmean, median
from typing import Any

from benchmarks.search.kept import RESULTS, append, read, source_digest
from benchmarks.search.landscapes import MOST_LAUNCHES
from benchmarks.search.report import DEFAULTS_BEST
from benchmarks.search.runs import by_default, drive, landscape, to_the_front, true_front
from benchmarks.search.scenes import CHANGES, SCENES
from benchmarks.search.scoring import Tally
from tests.support.studies import NoStore, result_so_far
from tuner import Result, load_spec
from tuner.api.retune.successor import USUAL_TRIALS, successor_of
from tuner.study.experiments.study import Study

SEEDS = 5
NAMES = [name for name in SCENES if name != DEFAULTS_BEST]


def perform(scene: str, seed: int) -> dict[str, Any]:
    before = Study(by_default(landscape(scene).definition(seed=seed)), NoStore())
    drive(before, Tally(landscape(scene), true_front(scene)), seed)
    exported = result_so_far(before).model_dump_json()
    result, row = Result.model_validate_json(exported), {"scene": scene, "seed": seed}
    for change in CHANGES:
        changed = f"{scene}+{change}"
        now = to_the_front(landscape(changed).definition(seed=seed))
        successor, earlier = successor_of(
            result, {}, result.best, load_spec(now.spec), now, result.best.config, now.budget
        )
        for start, study in (
            ("cold", Study(now, NoStore())),
            ("warm", Study(successor, NoStore(), [earlier])),
        ):
            tally, rng = Tally(landscape(changed), true_front(changed)), random.Random(f"{changed}/{seed}")
            while not tally.has_arrived and (launch := study.ask()):
                outcome = tally.landscape.launch(launch.config, rng)
                study.tell(launch, outcome)
                tally.add(launch.config, outcome)
            row[f"{change}/{start}"] = tally.summary()["launches"]
    return row


def main() -> None:
    kept = RESULTS / f"ours-retuning-{source_digest('search', 'engines', 'core')}.jsonl"
    done = {(row["scene"], row["seed"]) for row in read(kept)}
    missing = [pair for pair in product(NAMES, range(SEEDS)) if pair not in done]
    with ProcessPoolExecutor() as pool:
        list(pool.map(true_front, [f"{scene}+{change}" for scene in NAMES for change in CHANGES]))
        for row in pool.map(perform, *zip(*missing, strict=True)) if missing else ():
            append(kept, row)
    rows = read(kept)
    for change in CHANGES:
        medians = {
            scene: [median(r[f"{change}/{s}"] for r in rows if r["scene"] == scene) for s in ("cold", "warm")]
            for scene in NAMES
        }
        print(
            *(f"{change}, {scene}: cold {c:g}, retune {w:g}" for scene, (c, w) in medians.items()), sep="\n"
        )
        cold, warm = (median(pair[n] for pair in medians.values()) for n in (0, 1))
        print(
            f"{change}: cold {cold:g}, retune {warm:g}, ratio "
            f"{median(w / c for c, w in medians.values()):.2f}"
        )
        for start, limit in product(("cold", "warm"), (1, USUAL_TRIALS, MOST_LAUNCHES - 1)):
            print(f"  {start}: {fmean(r[f'{change}/{start}'] <= limit for r in rows):.0%} by launch {limit}")


if __name__ == "__main__":
    main()
