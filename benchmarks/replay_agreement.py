"""Whether `tuner bench --trace` and AIPerf agree on real vLLM, taking turns to replay one trace."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.clients import aiperf, install_aiperf, served
from tests.support.lab import TUNER
from tests.support.traffic import trace_row, write_lines

ROUNDS, REQUESTS, RATE, BLOCK = 2, 30, 0.45, 128


def rows(turn: int) -> list[dict]:
    """The same times and lengths in each turn, but other blocks, since AIPerf's would still be cached."""
    rng, at, found = random.Random(0), 0.0, []
    for number in range(REQUESTS):
        blocks = [1000 * turn + block for block in (rng.randrange(3), 10 + number)]
        found.append(trace_row(at, BLOCK + rng.randint(10, 60), rng.randint(8, 24), hash_ids=blocks))
        at += rng.expovariate(RATE)
    return found


def ours(url: str, trace: str) -> dict:
    argv = [*TUNER, "bench", url, "--trace", trace, "--json"]
    return json.loads(subprocess.check_output(argv, stderr=subprocess.DEVNULL))["levels"][0]


def theirs(url: str, trace: str, folder: Path, turn: int) -> dict:
    replay = ["--input-file", trace, "--fixed-schedule", "--custom-dataset-type", "mooncake_trace"]
    return aiperf(url, folder, *replay, "--isl-block-size", BLOCK, "--random-seed", turn)


def compare(url: str, folder: Path) -> bool:
    runs = []
    for turn in range(ROUNDS):
        trace = write_lines(folder / "trace.jsonl", rows(turn))
        runs.append((theirs(url, trace, folder, turn), ours(url, trace)))
    agree = True
    for metric in ("throughput", "e2e_p50_ms", "ttft_p50_ms"):
        one, other = ([run[side][metric] for run in runs] for side in (1, 0))
        difference = fmean(one) / fmean(other) - 1
        agree &= abs(difference) <= 0.1
        spreads = [f"{fmean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in (one, other)]
        print(f"{metric}: tuner {spreads[0]}, AIPerf {spreads[1]}, {difference:+.1%}", flush=True)
    return agree


def main() -> int:
    flags = {"enforce-eager": True, "max-model-len": 2048, "kv-cache-memory-bytes": 10**9, "dtype": "float32"}
    with tempfile.TemporaryDirectory() as name:
        install_aiperf(Path(name))
        with served(flags) as url:
            return not compare(url, Path(name))


if __name__ == "__main__":
    sys.exit(main())
