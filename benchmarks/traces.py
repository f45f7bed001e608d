"""How faithfully traces are replayed, and how a trace of a million rows loads.

With no arguments it makes its own traces. Given Mooncake's JSONL or Azure's CSV, it replays those.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from benchmarks.timed_server import timed_server
from tests.support.lab import TUNER, make_model

REPLAY_S, BLOCK = 200, 512
ROWS, MOST_S, MOST_MB = 1_000_000, 10, 300


def write_mooncake(path: Path, rows: int) -> Path:
    """Bursts of nine every 3 s, of about 27 blocks. Many continue an earlier prompt."""
    rng, recent, unused = random.Random(0), [[0]], 1
    with path.open("w") as file:
        for row in range(rows):
            start = rng.choice(recent)[:-1] if rng.random() < 0.4 else [0]
            blocks = [*start[:60], *range(unused, unused := unused + 1 + int(rng.expovariate(1 / 16)))]
            recent = [*recent[-500:], blocks] if row % 3 == 0 else recent
            lengths = {
                "input_length": len(blocks) * BLOCK - rng.randrange(500),
                "output_length": rng.randint(1, 600),
            }
            file.write(json.dumps({"timestamp": row // 9 * 3000, **lengths, "hash_ids": blocks}) + "\n")
    return path


def write_azure(path: Path, rows: int) -> Path:
    rng, now = random.Random(0), datetime.fromisoformat("2026-01-01")
    with path.open("w") as file:
        file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
        for _ in range(rows):
            now += timedelta(seconds=rng.expovariate(3))
            file.write(f"{now:%Y-%m-%d %H:%M:%S.%f}0,{rng.randint(10, 7000)},{rng.randint(1, 50)}\n")
    return path


def rows_of(path: Path) -> list[tuple[float, int, int, list[int]]]:
    """Seconds, tokens in and out, and blocks. Read here, so that the tuner's reader is checked too."""
    with path.open() as file:
        if path.suffix == ".csv":
            _, *rows = csv.reader(file)
            return [(datetime.fromisoformat(at[:26]).timestamp(), int(n), int(m), []) for at, n, m in rows]
        records = map(json.loads, file)
        return [
            (r["timestamp"] / 1000, r["input_length"], r["output_length"], r["hash_ids"]) for r in records
        ]


def replay(path: Path, folder: Path) -> bool:
    rows, notes = rows_of(path), folder / "arrivals"
    speed = round((rows[-1][0] - rows[0][0]) / REPLAY_S)
    with timed_server(notes) as url:
        argv = [*TUNER, "bench", url, "--model", "m", "--trace", str(path), "--speed", str(speed)]
        subprocess.run(argv, check=True, capture_output=True)
    arrived = {}
    with notes.open("rb") as file:
        for line in list(file)[1:]:  # after the warm-up
            at, _, body = line.partition(b" ")
            request = json.loads(body)
            prompt = np.array(request["prompt"], dtype=np.int32)
            arrived.setdefault((len(prompt), request["max_tokens"]), []).append((float(at), prompt))
    late, blocks, text_of = [], 0, {}
    for due, tokens_in, tokens_out, ids in rows:
        at, prompt = arrived[tokens_in, tokens_out].pop(0)
        late.append(at - due / speed)
        for place, block in enumerate(ids[: tokens_in // BLOCK]):
            text, blocks = hash(prompt[place * BLOCK :][:BLOCK].tobytes()), blocks + 1
            assert text_of.setdefault(block, text) == text, "equal blocks have different text"
    assert len(set(text_of.values())) == len(text_of), "different blocks have equal text"
    assert not any(arrived.values()), "more arrived than the trace holds"
    late_ms = 1000 * (np.array(late) - min(late))
    print(
        f"{path.name} at {speed}x: {len(rows):,} requests with exact lengths, {blocks:,} exact blocks; "
        f"{np.mean(late_ms <= 20):.2%} within 20 ms (median {np.median(late_ms):.1f}, "
        f"p99 {np.percentile(late_ms, 99):.1f})",
        flush=True,
    )
    return bool(np.mean(late_ms <= 20) >= 0.99)


def plan(workload: dict, folder: Path) -> tuple[float, float]:
    """The seconds and the peak MB of `tuner plan`."""
    model = make_model(folder / "m", max_position_embeddings=2**20)
    (folder / "spec.yaml").write_text(json.dumps({"model": str(model), "workload": workload}))
    started = time.monotonic()
    with subprocess.Popen([*TUNER, "plan", str(folder / "spec.yaml")], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6


def load(path: Path, folder: Path) -> bool:
    """The time is what the trace adds to a plan, and the memory is all of it. Each is a median of three."""
    with_it, without = (
        np.median([plan(w, folder) for _ in range(3)], axis=0) for w in ({"trace": str(path)}, {})
    )
    seconds, megabytes = with_it[0] - without[0], with_it[1]
    print(
        f"{ROWS:,} rows as {path.name}: {seconds:.1f} s of {with_it[0]:.1f}, {megabytes:.0f} MB", flush=True
    )
    return bool(seconds < MOST_S and megabytes < MOST_MB)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, writers = Path(name), {"mooncake.jsonl": write_mooncake, "azure.csv": write_azure}
        # First, since a child's peak memory starts from its parent's.
        met = [load(write(folder / name, ROWS), folder) for name, write in writers.items()]
        traces = [Path(each) for each in sys.argv[1:]] or [
            write(folder / n, 3000) for n, write in writers.items()
        ]
        met += [replay(path, folder) for path in traces]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
