"""How the load client's time and memory grow with its requests, and with a prompt file of 1 GB."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timed_server import timed_server
from tests.support.lab import TUNER

FILE_BYTES = 10**9
TEXT = "a fairly ordinary sentence, " * 40
RECORDS = {
    "jsonl": ("", json.dumps({"prompt": TEXT}) + "\n", ""),
    "json": (
        "[",
        json.dumps({"conversations": [{"from": "human", "value": TEXT}]}, indent=1) + ",\n",
        '"end"]',
    ),
    "csv": ("id,prompt\n", f'1,"{TEXT}"\n', ""),
}


def cost(url: str, *options: object) -> tuple[float, float]:
    """CPU seconds and peak MB of one `tuner bench`."""
    argv = [*TUNER, "bench", url, "--model", "m", "--output-tokens", 10, "--processes", 1, *options]
    with subprocess.Popen(
        list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    with timed_server() as url, tempfile.TemporaryDirectory() as folder:
        few, many = (cost(url, "--input-tokens", 128, "--batch", requests) for requests in (5000, 50_000))
        print(f"5,000 requests: {few[0]:.1f} s, {few[1]:.0f} MB; 50,000: {many[0]:.1f} s, {many[1]:.0f} MB")
        missed = any(large > 10 * small for small, large in zip(few, many, strict=True))
        for suffix, (start, record, end) in RECORDS.items():
            path = Path(folder, f"prompts.{suffix}")
            with path.open("w") as file:
                file.write(start)
                file.writelines(record for _ in range(FILE_BYTES // len(record)))
                file.write(end)
            seconds, megabytes = cost(url, "--prompts", path, "--api", "completions", "--batch", 100)
            print(f"1 GB of {suffix}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)
            missed |= megabytes >= 300
            path.unlink()
    return missed


if __name__ == "__main__":
    sys.exit(main())
