"""Puts the stand-in's nominal speed in place of what was timed, so that a busy machine changes no verdict.

All else of a launch is real: its process, its requests, its failures and its answers.
"""

import json
import os
from pathlib import Path

from tuner.study import launcher


def install():
    real = launcher.run_launch

    def run_launch(channel, request):
        outcome = real(channel, request)
        return outcome.model_copy(update={"points": [_nominal(point, request) for point in outcome.points]})

    launcher.run_launch = run_launch


def _nominal(point, request):
    flags, timed = request.config.flags, point.metrics
    tokens = round(timed["throughput"] * point.devices / timed["requests_per_s"])
    serving_ms = _slowness(flags) * (flags.get("ttft-ms", 5) + (tokens - 1) * flags.get("token-ms", 5))
    rate = 1000 * min(point.concurrency, flags.get("max-num-seqs", point.concurrency)) / serving_ms
    exact = {name: 1000 * point.concurrency / rate for name in timed if name.startswith("e2e_")}
    exact |= {"requests_per_s": rate, "throughput": rate * tokens / point.devices}
    return point.model_copy(update={"metrics": timed | exact})


def _slowness(flags):
    """Of the build that was launched last."""
    last = json.loads(Path(os.environ["STAND_IN_DIR"], "launches.jsonl").read_text().splitlines()[-1])
    build = json.loads(last["env"].get("STAND_IN_BUILD", "{}"))
    return build.get("slowness", 1) * build.get("slow_with", {}).get(str(flags.get("token-ms")), 1)
