"""vllm-optimizer and the tuner, in turns, with one real vLLM, space, load and wall time. AIPerf judges."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clients import aiperf, example_engine, install, install_aiperf, served
from benchmarks.device_time.real import real_spec, tuned
from tests.support.lab import free_port
from tuner.engines.command import quiet_environment

ROUNDS, WALL_S, USERS = 3, 360, 12
Pick = tuple[dict, int]  # its flags, and the configs that were measured


def ours(spec: dict, seed: int, _: Path) -> Pick:
    result = tuned(spec | {"seed": seed, "budget": {"time": WALL_S}})
    print(f"The tuner's verdict is {result['verdict']}.", file=sys.stderr)
    return result["best"]["flags"], len(result["trials"])


def theirs(spec: dict, seed: int, folder: Path) -> Pick:
    """It has no time budget, so it is interrupted. Two repeats, not its four, let it try more configs."""
    (program, model), load, own = example_engine(), spec["workload"], spec["engine"]["flags"]
    bench = {"dataset-name": "random", "random-prefix-len": load["prefix_tokens"], "ignore-eos": True}
    bench |= {"random-input-len": load["input_tokens"] - load["prefix_tokens"], "num-prompts": 2 * USERS}
    bench |= {"random-output-len": load["output_tokens"], "max-concurrency": USERS}
    config = {
        "experiment": {"name": f"round{seed}", "output_dir": str(folder / "runs"), "seed": seed},
        "server": {"model": model, "host": "127.0.0.1", "port": free_port(), **own},
        "env": spec["engine"]["env"],
        "tune": {name: {"values": values} for name, values in spec["search"]["flags"].items()},
        "benchmark": {"engine": "vllm", "repeats": 2, "runs": [{"name": "load", "args": bench}]},
        "optimization": {"maximize": "output_tokens_per_second", "sampler": "tpe", "trials": 24},
    }
    (folder / "experiment.yaml").write_text(json.dumps(config))
    env = (
        os.environ
        | quiet_environment("vllm")
        | {"PATH": f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"}
    )
    command = [folder / "other/bin/vllm-opt", "--config", folder / "experiment.yaml"]
    with subprocess.Popen(command, env=env, cwd=folder, stdout=sys.stderr) as process:
        try:
            process.wait(WALL_S)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
    result = json.loads(next(folder.glob(f"runs/round{seed}/*/result.json")).read_text())
    # With no config measured in time, its user keeps the baseline.
    flags = own | (result["best"]["server_args"] if result["best"] else {})
    given = {name: value for name, value in flags.items() if value is not None and name != "model"}
    return given, result["trial_counts"]["completed"]


def judged(spec: dict, flags: dict, folder: Path) -> float:
    load = spec["workload"]
    options = ["--concurrency", USERS, "--benchmark-duration", 20, "--warmup-request-count", USERS]
    options += ["--isl", load["input_tokens"] - load["prefix_tokens"], "--osl", load["output_tokens"]]
    options += ["--num-prefix-prompts", 1, "--prefix-prompt-length", load["prefix_tokens"]]
    # Without a rate, AIPerf spins while every user waits, which takes a core from the engine.
    options += ["--request-rate", 50, "--arrival-pattern", "constant"]
    options += ["--num-dataset-entries", 2000, "--workers-max", 1, "--record-processors", 1]
    with served(flags, spec["engine"]["env"]) as url:
        return aiperf(url, folder, *options)["throughput"]


def main() -> None:
    # A background job ignores SIGINT, and so would the other tuner, which would then overrun its time.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    spec = real_spec(concurrency=USERS)
    with tempfile.TemporaryDirectory() as name:
        install("vllm-optimizer==0.1.0a21", (folder := Path(name)) / "other")
        install_aiperf(folder)
        print(f"The baseline gives {judged(spec, spec['engine']['flags'], folder):.0f} tok/s.", flush=True)
        for seed in range(ROUNDS):
            rows = []
            for tool, tune in [("tuner", ours), ("vllm-optimizer", theirs)][:: -1 if seed % 2 else 1]:
                started = time.monotonic()
                rows.append((tool, *tune(spec, seed, folder), time.monotonic() - started))
            for tool, flags, configs, seconds in rows:
                pick = {name: flags.get(name) for name in spec["search"]["flags"]}
                figures = f"{seconds / 60:.1f} | {configs} | {pick} | {judged(spec, flags, folder):.0f}"
                print(f"| {seed + 1} | {tool} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
