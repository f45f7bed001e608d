"""What a request log of 500 MB adds to the service's memory, from its upload until its job is queued."""

import json
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.lab import Lab
from tests.support.service import Service, closed_window
from tuner.workload.filler import WORDS

SIZE_MB, TARGET_MB = 500, 100


def write_log(path: Path) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        while file.tell() < SIZE_MB * 10**6:
            print(json.dumps({"prompt": " ".join(rng.choices(WORDS, k=800))}), file=file)


def megabytes(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder)).on_ray()  # so that the service is a process like any user's
        write_log(lab.folder / "log.jsonl")
        service = Service(lab, window=closed_window())
        service.submit("warm-up")
        service.spec(workload={"prompts": "log.jsonl", "output_tokens": 4})
        process, started = psutil.Process(service.process.pid), time.monotonic()
        before = peak = megabytes(process)
        of_the_reader, client = 0.0, lab.start("submit", "job.yaml")
        while client.poll() is None:
            peak = max(peak, megabytes(process))
            of_the_reader = max([of_the_reader, *map(megabytes, process.children())])
            time.sleep(0.02)
        seconds = time.monotonic() - started
        assert client.returncode == 0, client.communicate()
        service.stop()
    print(f"Queued in {seconds:.0f} s. The service grew by {peak - before:.0f} MB (target {TARGET_MB}).")
    print(f"The process that reads the file once took {of_the_reader:.0f} MB.")
    return peak - before >= TARGET_MB


if __name__ == "__main__":
    sys.exit(main())
