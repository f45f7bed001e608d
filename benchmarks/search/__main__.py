"""Runs whatever has no kept result yet, then prints the tables and draws the plot."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tuner
from benchmarks.search.kept import RESULTS, append, read
from benchmarks.search.report import draw, tables
from benchmarks.search.runs import OURS, Run, fingerprint, perform, planned, true_front
from tuner.files import digest


def main() -> None:
    package = Path(tuner.__file__).parent
    source = [
        path.read_text() for part in ("search", "memory") for path in sorted((package / part).rglob("*.py"))
    ]
    # The rivals' results are committed. The tuner's own last only until its code changes.
    files = {False: RESULTS / "rivals.jsonl", True: RESULTS / f"ours-{digest(source, 8)}.jsonl"}

    def kept() -> dict[Run, dict]:
        rows = (
            row for path in files.values() for row in read(path) if row["of"] == fingerprint(row["scene"])
        )
        return {Run(row["strategy"], row["scene"], row["seed"]): row for row in rows}

    done = kept()
    missing = [run for run in planned() if run not in done]
    for scene in {run.scene for run in missing}:
        true_front(scene)
    with ProcessPoolExecutor() as pool:
        for count, row in enumerate(pool.map(perform, missing), 1):
            append(files[row["strategy"] in OURS], row)
            print(f"\r{count} of {len(missing)} runs", end="", flush=True)
    rows = list(kept().values())
    print("", *tables(rows), sep="\n")
    draw(rows, package.parent / "docs" / "search.svg")


if __name__ == "__main__":
    main()
