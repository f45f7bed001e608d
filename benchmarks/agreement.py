"""Whether `tuner bench` and `vllm bench serve` agree on real vLLM, taking turns on one server."""

import sys
from statistics import fmean

from benchmarks.clients import served, tuner_bench, vllm_bench

ROUNDS, SECONDS = 3, 20
# Lengths vary, or vllm bench's users would move in lockstep, which is other work for the server.
OURS = ["--input-tokens", "32-96", "--output-tokens", "16-48", "--duration", SECONDS]
THEIRS = ["--random-input-len", 64, "--random-output-len", 32, "--random-range-ratio", 0.5]


def compare(url: str, users: int) -> bool:
    ours, theirs = [], []
    for turn in range(ROUNDS):
        ours.append(tuner_bench(url, users, *OURS))
        seed = 100 * users + turn  # or its prompts would be in the prefix cache
        theirs.append(vllm_bench(url, users, ours[-1]["requests"], *THEIRS, "--seed", seed))
    agree = True
    for metric in ("throughput", "tpot_p50_ms"):
        one, other = ([run[metric] for run in runs] for runs in (ours, theirs))
        difference = fmean(one) / fmean(other) - 1
        agree &= abs(difference) <= 0.1
        spreads = [f"{fmean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in (one, other)]
        print(
            f"{users} users, {metric}: tuner {spreads[0]}, vllm {spreads[1]}, {difference:+.1%}", flush=True
        )
    return agree


def main() -> int:
    with served({"enforce-eager": True, "max-model-len": 2048, "kv-cache-memory-bytes": 10**9}) as url:
        agreed = [compare(url, users) for users in (1, 4)]
    return not all(agreed)


if __name__ == "__main__":
    sys.exit(main())
