"""The time and memory that `tuner diagnose` takes on logs of 1 GB that end in an OOM."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.lab import TUNER

LOG_BYTES = 10**9
PREFIX = "llm-1  | \x1b[1;36m(APIServer pid=1)\x1b[0;0m "
ROUTINE = PREFIX + "INFO 01-02 03:04:05 [loggers.py:1] Avg prompt throughput: {n} tokens/s, Running: 3 reqs\n"
REFUSAL = PREFIX + "ERROR 01-02 03:04:05 [chat.py:1] ValueError: request {n} asks for an image\n"
DEATH = "\n" + PREFIX + "ERROR 01-02 03:04:06 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.\n"
LOGS = {
    "routine lines, and an error in every 100": ROUTINE * 99 + REFUSAL,
    "a single line": "loading shard {n} " * 1000,
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for title, block in LOGS.items():
            log = Path(folder, "log")
            with log.open("w") as file:
                while file.tell() < LOG_BYTES:
                    file.write(block.replace("{n}", str(file.tell())))
                file.write(DEATH)
            started = time.monotonic()
            with subprocess.Popen([*TUNER, "diagnose", log, "--json"], stdout=subprocess.PIPE) as process:
                kind = json.load(process.stdout)["kind"]
                peak_mb = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
            print(f"{title}: {kind}, {time.monotonic() - started:.0f} s, {peak_mb:.0f} MB (target 200)")


if __name__ == "__main__":
    main()
