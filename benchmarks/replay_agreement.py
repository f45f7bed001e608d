"""Whether `tuner bench --trace` and AIPerf agree on real vLLM, taking turns to replay one trace."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from uv import find_uv_bin

from benchmarks.clients import example_engine
from tests.support.lab import TUNER, free_port, wait_until
from tests.support.traffic import trace_row, write_lines
from tuner.engines.launching import QUIET_ENVIRONMENT
from tuner.runtimes.native.process import GuardedProcess

AIPERF, ROUNDS, REQUESTS, RATE, BLOCK = "aiperf==0.13.0", 2, 30, 0.45, 128
ENVIRONMENT = os.environ | QUIET_ENVIRONMENT


def rows(turn: int) -> list[dict]:
    """The same times and lengths in each turn, but other blocks, since AIPerf's would still be cached."""
    rng, at, found = random.Random(0), 0.0, []
    for number in range(REQUESTS):
        blocks = [1000 * turn + block for block in (rng.randrange(3), 10 + number)]
        found.append(trace_row(at, BLOCK + rng.randint(10, 60), rng.randint(8, 24), hash_ids=blocks))
        at += rng.expovariate(RATE)
    return found


def ours(url: str, trace: str) -> dict:
    argv = [*TUNER, "bench", url, "--trace", trace, "--json"]
    return json.loads(subprocess.check_output(argv, stderr=subprocess.DEVNULL))["levels"][0]


def theirs(url: str, trace: str, folder: Path, turn: int) -> dict:
    """Its figures, under the tuner's names."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "hub")}
    argv = [
        folder / "env/bin/aiperf",
        "profile",
        "--url",
        url,
        "--model",
        "m",
        "--tokenizer",
        "local/m",
    ]
    argv += ["--endpoint-type", "completions", "--streaming", "--input-file", trace, "--fixed-schedule"]
    argv += ["--custom-dataset-type", "mooncake_trace", "--isl-block-size", BLOCK, "--random-seed", turn]
    argv += [
        "--extra-inputs",
        "ignore_eos:true",
        "--extra-inputs",
        "temperature:0",
        "--use-server-token-count",
    ]
    argv += ["--no-gpu-telemetry", "--no-server-metrics", "--ui", "none", "--artifact-dir", folder / "out"]
    done = subprocess.run(
        list(map(str, argv)), env=ENVIRONMENT | offline, cwd=folder, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-3000:]
    found = json.loads((folder / "out/profile_export_aiperf.json").read_text())
    return {
        "throughput": found["output_token_throughput"]["avg"],
        "e2e_p50_ms": found["request_latency"]["p50"],
        "ttft_p50_ms": found["time_to_first_token"]["p50"],
    }


def cache_the_tokenizer(folder: Path) -> None:
    """AIPerf takes one only from a hub's cache."""
    repository, commit = folder / "hub/models--local--m", "0" * 40
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).symlink_to(example_engine()[1])


def compare(url: str, folder: Path) -> bool:
    runs = []
    cache_the_tokenizer(folder)
    for turn in range(ROUNDS):
        trace = write_lines(folder / "trace.jsonl", rows(turn))
        runs.append((theirs(url, trace, folder, turn), ours(url, trace)))
    agree = True
    for metric in ("throughput", "e2e_p50_ms", "ttft_p50_ms"):
        one, other = ([run[side][metric] for run in runs] for side in (1, 0))
        difference = fmean(one) / fmean(other) - 1
        agree &= abs(difference) <= 0.1
        spreads = [f"{fmean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in (one, other)]
        print(f"{metric}: tuner {spreads[0]}, AIPerf {spreads[1]}, {difference:+.1%}", flush=True)
    return agree


def main() -> int:
    (program, model), port, log = example_engine(), free_port(), []
    argv = [program, "serve", model, "--served-model-name", "m", "--host", "127.0.0.1", "--port", str(port)]
    argv += ["--enforce-eager", "--max-model-len", "2048", "--kv-cache-memory-bytes", "1000000000"]
    with tempfile.TemporaryDirectory() as name:
        uv, env = find_uv_bin(), f"{name}/env"
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, env], check=True)
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", env, AIPERF], check=True
        )
        server = GuardedProcess([*argv, "--dtype", "float32"], ENVIRONMENT, log.append)
        try:
            wait_until(lambda: any("startup complete" in line for line in log), 600)
            return not compare(f"http://127.0.0.1:{port}", Path(name))
        finally:
            server.stop()


if __name__ == "__main__":
    sys.exit(main())
