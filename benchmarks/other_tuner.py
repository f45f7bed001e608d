"""`python -m benchmarks.other_tuner [MINUTES]` runs vllm-optimizer and the tuner in turns.

Both get one real vLLM, space, load and wall time. AIPerf then measures their picks, also in turns.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from benchmarks.clients import aiperf, example_engine, install, install_aiperf, served
from benchmarks.device_time.real import real_spec, tuned
from tests.support.lab import free_port
from tuner.engines.command import quiet_environment

ROUNDS, USERS = 3, 12
Pick = tuple[dict, int]  # its flags, and the configs that were measured


def ours(spec: dict, seed: int, seconds: float, _: Path) -> Pick:
    result = tuned(spec | {"seed": seed, "budget": {"time": seconds}})
    print(f"The tuner's verdict is {result['verdict']}.", file=sys.stderr)
    return result["best"]["flags"], len(result["trials"])


def theirs(spec: dict, seed: int, seconds: float, folder: Path) -> Pick:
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
            process.wait(seconds)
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


def judged_in_turns(spec: dict, picks: list[dict], folder: Path) -> dict[str, list[float]]:
    """Equal picks are one config, and share its measurements."""
    configs = {searched_part(spec, flags): flags for flags in picks}
    found: dict[str, list[float]] = {name: [] for name in configs}
    for turn in range(ROUNDS):
        for name in list(configs)[:: -1 if turn % 2 else 1]:
            found[name].append(judged(spec, configs[name], folder))
    return found


def searched_part(spec: dict, flags: dict) -> str:
    given = (f"{name}={flags[name]}" for name in spec["search"]["flags"] if name in flags)
    return " ".join(given) or "vLLM's defaults"


def main(minutes: str = "6") -> None:
    # A background job ignores SIGINT, and so would the other tuner, which would then overrun its time.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    spec = real_spec(concurrency=USERS)
    rows = [("| baseline | |", spec["engine"]["flags"])]
    with tempfile.TemporaryDirectory() as name:
        install("vllm-optimizer==0.1.0a21", (folder := Path(name)) / "other")
        install_aiperf(folder)
        example_engine()
        for seed in range(ROUNDS):
            for tool, tune in [("tuner", ours), ("vllm-optimizer", theirs)][:: -1 if seed % 2 else 1]:
                started = time.monotonic()
                flags, configs = tune(spec, seed, 60 * float(minutes), folder)
                rows.append(
                    (f"{seed + 1} | {tool} | {(time.monotonic() - started) / 60:.1f} | {configs}", flags)
                )
                print(*rows[-1], file=sys.stderr)
        found = judged_in_turns(spec, [flags for _, flags in rows], folder)
    print("| Round | Tool | Minutes | Configs tried | Pick | Mean tok/s | Lowest to highest |")
    for cells, flags in rows:
        pick = searched_part(spec, flags)
        rates = found[pick]
        print(f"| {cells} | {pick} | {fmean(rates):.0f} | {min(rates):.0f} to {max(rates):.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
