"""How soon an oversized input is refused under a cap of 1 GB, and how a log of a million rows is read."""

import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.traces import plan
from tests.support.lab import TUNER, make_model
from tuner.workload.filler import WORDS

ROWS, MOST_S, MOST_MB = 1_000_000, 30, 300
REFUSED_WITHIN_S, CAP_BYTES = 5, 10**9


def write_log(path: Path) -> None:
    """As a gateway logs a chat, with about 900 bytes a row."""
    rng = random.Random(0)
    with path.open("w") as file:
        for row in range(ROWS):
            asked = " ".join(rng.choices(WORDS, k=80))
            messages = [{"role": "system", "content": "You help. " * 10}, {"role": "user", "content": asked}]
            answer = {"message": {"role": "assistant", "content": "word " * 40}}
            record = {
                "id": f"r{row}",
                "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_790_000_000 + row / 10)),
                "request": {"model": "m", "messages": messages, "temperature": 0.7, "max_tokens": 512},
                "response": {"choices": [answer], "usage": {"prompt_tokens": 120, "completion_tokens": 40}},
            }
            file.write(json.dumps(record) + "\n")


def write_oversized(folder: Path) -> None:
    from tests.support.oversized import OVERSIZED

    for name, (write, _) in OVERSIZED.items():
        write(folder / name)
    (folder / "flags.sh").write_text("vllm serve m " + "".join(f"--a{number} 1 " for number in range(80_000)))


def apart(write: Callable[[Path], None], path: Path) -> None:
    """A child's peak memory starts from its parent's."""
    process = multiprocessing.Process(target=write, args=[path])
    process.start()
    process.join()


def is_refused(file: Path, model: Path) -> bool:
    words = ["import", file] if file.suffix == ".sh" else ["plan", "/dev/stdin"]
    spec = json.dumps({"model": str(model), "workload": {"prompts": str(file)}})
    started = time.monotonic()
    done = subprocess.run(
        [*TUNER, *map(str, words)],
        input=spec,
        text=True,
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
    )
    seconds, said = time.monotonic() - started, done.stderr.strip().replace(str(file.parent), "")
    print(f"{file.stat().st_size:>12,} bytes, {seconds:.1f} s: {said[-160:]}", flush=True)
    return done.returncode == 2 and "over" in said and seconds < REFUSED_WITHIN_S


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, met = Path(name), []
        apart(write_log, log := folder / "log.jsonl")
        for key in ("prompts", "trace"):
            seconds, megabytes = plan({key: str(log)}, folder)
            print(
                f"`plan` on {ROWS:,} rows with text as {key}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True
            )
            met.append(seconds < MOST_S and megabytes < MOST_MB)
        (oversized := folder / "oversized").mkdir()
        apart(write_oversized, oversized)
        met += [is_refused(file, make_model(folder / "m")) for file in sorted(oversized.iterdir())]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
