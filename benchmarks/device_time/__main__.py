"""Runs every scene on today's code and on the last release: `python -m benchmarks.device_time [SEEDS]`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean, median

from benchmarks.device_time.scenes import ALL_SCENES

RELEASE = "8feb523"
ROOT = Path(__file__).parents[2]
_SHARED = ("simulator.py", "scenes.py", "predicted.py", "predicting.py", "results/aiconfigurator.jsonl")
_MOST_TIME, _LEAST_ANSWER = 0.5, 0.97
Runs = dict[str, list[dict]]


def checked_out(folder: Path) -> Path:
    """The release, with today's scenes."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    shutil.copytree(ROOT / "benchmarks/device_time", folder / "benchmarks/device_time")
    for name in _SHARED:
        shutil.copy(ROOT / "benchmarks/search" / name, folder / "benchmarks/search" / name)
    return folder


def nights(tree: Path, version: str, seeds: int) -> Runs:
    def of(scene: str) -> list[dict]:
        command = [sys.executable, "-m", "benchmarks.device_time.night", version, str(seeds), scene]
        env = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1"}
        said = subprocess.run(
            command, cwd=tree, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
        return [json.loads(line) for line in said.splitlines()]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(ALL_SCENES, pool.map(of, ALL_SCENES), strict=True))


def report(old: Runs, new: Runs) -> bool:
    """Whether the targets are met."""
    print(f"| Scene | Device hours | {RELEASE} | Ratio | Answer | Trials + relaunches | {RELEASE} |")
    print("|---" * 7 + "|")
    ratios, answers = [], []
    for scene in ALL_SCENES:
        both = new[scene], old[scene]
        hours = [median(run["device_s"] for run in runs) / 3600 for runs in both]
        answer = [fmean(run["answer"] for run in runs) for runs in both]
        counts = [
            " + ".join(f"{median(r[n] for r in runs):g}" for n in ("trials", "relaunches")) for runs in both
        ]
        ratios.append(hours[0] / hours[1])
        answers.append(answer[0] / answer[1])
        figures = (f"{figure:.2f}" for figure in (*hours, ratios[-1], answers[-1]))
        print(f"| {' | '.join([scene, *figures, *counts])} |")
    print(f"| **Median** | | | **{median(ratios):.2f}** | **{median(answers):.2f}** | | |")
    print(f"The answers' geometric mean is {geometric_mean(answers):.3f}.")
    return median(ratios) <= _MOST_TIME and median(answers) >= _LEAST_ANSWER


def main(seeds: str = "20") -> int:
    with tempfile.TemporaryDirectory() as folder:
        old = nights(checked_out(Path(folder)), "released", int(seeds))
    return not report(old, nights(ROOT, "current", int(seeds)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
