"""Runs real vLLM, and the load clients that the benchmarks compare, each as a user would."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from uv import find_uv_bin

from tests.support.lab import TUNER, free_port, wait_until
from tuner import load_spec
from tuner.core.channel import Channel
from tuner.engines.command import command_groups, quiet_environment
from tuner.execution.builds import find_build
from tuner.execution.checkpoints import fetch
from tuner.models.wanted import Wanted
from tuner.runtimes.native.process import GuardedProcess


@functools.cache
def example_engine() -> tuple[str, str]:
    """The `vllm` program and the model's folder of the smollm2-cpu spec, installed if need be."""
    spec, channel = load_spec("smollm2-cpu"), Channel(dict(os.environ))
    return find_build(channel, spec.engine, {}).command[0], fetch(
        channel, Wanted(model=spec.model[0]), {}
    ).path


@contextlib.contextmanager
def served(flags: dict, env: dict[str, str] | None = None) -> Iterator[str]:
    """Gives its URL. The model is named `m`."""
    (program, model), port, log = example_engine(), free_port(), list[str]()
    flags = flags | {"served-model-name": "m", "host": "127.0.0.1", "port": port}
    argv = list(chain(*command_groups("vllm", [program, "serve"], model, flags)))
    server = GuardedProcess(argv, os.environ | (env or {}) | quiet_environment("vllm"), log.append)
    try:
        wait_until(lambda: any("startup complete" in line for line in log), 600)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


def install(requirement: str, environment: Path, *options: str) -> None:
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    command = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", environment]
    subprocess.run([*command, *options, requirement], check=True)


def install_aiperf(folder: Path) -> None:
    install("aiperf==0.13.0", folder / "aiperf")
    # It takes a tokenizer only from a hub's cache.
    repository, commit = folder / "hub/models--local--m", "0" * 40
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).symlink_to(example_engine()[1])


def aiperf(url: str, folder: Path, *options: object) -> dict:
    """Its figures, under the tuner's names. It has been installed in `folder`."""
    argv = [folder / "aiperf/bin/aiperf", "profile", "--url", url, "--model", "m", "--tokenizer", "local/m"]
    argv += ["--endpoint-type", "completions", "--streaming", "--use-server-token-count", *options]
    argv += ["--extra-inputs", "ignore_eos:true", "--extra-inputs", "temperature:0"]
    argv += ["--no-gpu-telemetry", "--no-server-metrics", "--ui", "none", "--artifact-dir", folder / "out"]
    env = os.environ | quiet_environment("vllm") | {"HF_HUB_CACHE": str(folder / "hub")}
    done = subprocess.run(list(map(str, argv)), env=env, cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-3000:]
    found = json.loads((folder / "out/profile_export_aiperf.json").read_text())
    return {
        "throughput": found["output_token_throughput"]["avg"],
        "e2e_p50_ms": found["request_latency"]["p50"],
        "ttft_p50_ms": found["time_to_first_token"]["p50"],
    }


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
            list(map(str, argv)), env=os.environ | quiet_environment("vllm"), check=True, capture_output=True
        )
        result = json.loads(Path(folder, "result.json").read_text())
    return {
        "throughput": result["output_throughput"],
        "ttft_p50_ms": result["median_ttft_ms"],
        "tpot_p50_ms": result["median_tpot_ms"],
    }
