"""Runs the two load clients that the benchmarks compare, each as a user would."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.lab import TUNER
from tuner import load_spec
from tuner.core.channel import Channel
from tuner.engines.launching import QUIET_ENVIRONMENT
from tuner.execution.builds import find_build
from tuner.execution.fetching import fetch
from tuner.models.wanted import Wanted


@functools.cache
def example_engine() -> tuple[str, str]:
    """The `vllm` program and the model's folder of the smollm2-cpu spec, installed if need be."""
    spec, channel = load_spec("smollm2-cpu"), Channel(dict(os.environ))
    return find_build(channel, spec.engine, {}).command[0], fetch(
        channel, Wanted(model=spec.model[0]), {}
    ).path


def tuner_bench(url: str, users: int, *options: object) -> dict:
    argv = [*TUNER, "bench", url, "--model", "m", "--concurrency", users, "--json", *options]
    return json.loads(subprocess.check_output(list(map(str, argv)), stderr=subprocess.DEVNULL))["levels"][0]


def vllm_bench(url: str, users: int, requests: int, *options: object) -> dict:
    """Its figures, under the tuner's names."""
    program, model = example_engine()
    with tempfile.TemporaryDirectory() as folder:
        argv = [program, "bench", "serve", "--base-url", url, "--model", "m", "--tokenizer", model]
        argv += ["--dataset-name", "random", "--ignore-eos", "--temperature", 0, "--disable-tqdm"]
        argv += ["--max-concurrency", users, "--num-prompts", requests, *options]
        argv += ["--save-result", "--result-dir", folder, "--result-filename", "result.json"]
        subprocess.run(
            list(map(str, argv)), env=os.environ | QUIET_ENVIRONMENT, check=True, capture_output=True
        )
        result = json.loads(Path(folder, "result.json").read_text())
    return {
        "throughput": result["output_throughput"],
        "ttft_p50_ms": result["median_ttft_ms"],
        "tpot_p50_ms": result["median_tpot_ms"],
    }
