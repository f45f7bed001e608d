"""Whether watching a job moves its measurements: every other trial is watched by the page and by a script."""

import argparse
import contextlib
import math
import os
import re
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

from tests.support.lab import Lab
from tests.support.programs import browser
from tests.support.service import TOKEN, Service
from tuner import load_spec

METRICS = ("throughput", "ttft_p95_ms", "tpot_p95_ms", "e2e_p95_ms")


def watch_odd_trials(service: Service, job_id: str, count: int) -> int:
    """Which trial runs is read from the disk, so that the even ones see no request. Returns the requests."""
    log, requests, polled_at = service.out / "jobs" / job_id / "job.log", [], 0.0
    with browser() as chromium:
        page = chromium.new_page()
        page.on("request", requests.append)
        while True:
            said = log.read_text() if log.exists() else ""
            if (finished := len(re.findall(r"\] trial \d+: [\d,.]+ tok/s", said))) == count:
                return len(requests)
            if finished % 2 == 0 and page.url != "about:blank":
                page.goto("about:blank")
            elif finished % 2 and page.url == "about:blank":
                page.goto(f"{service.url}/#token={TOKEN}")
            if finished % 2 and time.monotonic() - polled_at > 1:
                polled_at = time.monotonic()
                requests += [
                    service.get(route) for route in ("jobs", f"jobs/{job_id}", f"jobs/{job_id}/progress")
                ]
            page.wait_for_timeout(250)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vllm", action="store_true", help="real vLLM on the CPU, in place of the stand-in")
    real = parser.parse_args().vllm
    count, example = 13 if real else 31, load_spec("smollm2-cpu")
    workload = {
        "input_tokens": 64,
        "output_tokens": 16,
        "concurrency": 4 if real else 32,
        "duration": 8 if real else 4,
    }
    # The seed changes nothing that is measured, so all trials are one config.
    keys = {
        "search": {"seed": list(range(1, count))},
        "workload": workload,
        "sampler": "random",
        "budget": {"trials": count},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder), uses_real_cache=real).on_ray()) as lab,
    ):
        service = Service(lab, **({"engines": {"vllm": {"install": example.engine.install}}} if real else {}))
        job_id = service.submit(
            **keys, **({"model": example.model, "flags": example.engine.flags} if real else {})
        )
        requests = watch_odd_trials(service, job_id, count)
        service.ended(job_id)
        trials = service.result(job_id)["trials"][1:]  # the first warms the caches
    print(f"{len(trials)} trials on {len(os.sched_getaffinity(0))} cores, {requests} requests")
    for metric in METRICS:
        watched, alone = ([math.log(t["points"][0]["metrics"][metric]) for t in trials[n::2]] for n in (0, 1))
        low, high = stats.ttest_ind(watched, alone).confidence_interval()
        print(
            f"{metric}: {fmean(watched) - fmean(alone):+.2%} ({low:+.2%} to {high:+.2%}); noise "
            f"{stdev(alone):.2%}"
        )


if __name__ == "__main__":
    main()
