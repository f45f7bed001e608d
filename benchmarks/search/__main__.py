"""Runs whatever has no kept result yet, then prints the tables and draws the plot."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.search.kept import RESULTS, append, read, source_digest
from benchmarks.search.report import draw, tables
from benchmarks.search.runs import OURS, Run, fingerprint, perform, planned, true_front


def main() -> None:
    # Only the rivals' results are committed.
    files = {
        False: RESULTS / "rivals.jsonl",
        True: RESULTS / f"ours-{source_digest('search', 'engines', 'core')}.jsonl",
    }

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
    draw(rows, Path(__file__).parents[2] / "docs" / "search.svg")


if __name__ == "__main__":
    main()
