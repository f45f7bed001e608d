"""Whether a captured trace stands for its traffic. Real vLLM serves a known log while Prometheus scrapes it.

Two configs are then measured on the log and on the trace, in turns. It needs Debian's Prometheus, or root.
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import tuner
from benchmarks.clients import served
from tests.support.production import prometheus
from tests.support.traffic import write_lines
from tuner.workload.files.trace_file import read_trace
from tuner.workload.filler import WORDS

SECONDS, RATE, SPEED, ROUNDS = 120, 0.5, 4, 1
FLAGS = {"enforce-eager": True, "max-model-len": 1024, "kv-cache-memory-bytes": 2 * 10**9, "dtype": "float32"}
CONFIGS = {
    "the defaults": {},
    "one sequence, no prefix cache": {"max-num-seqs": 1, "enable-prefix-caching": False},
}


def known_log() -> list[dict]:
    """Each word is one token. Most prompts begin with one of three long instructions."""
    rng = random.Random(0)
    instructions = [rng.choices(WORDS, k=140) for _ in range(3)]
    rows = []
    for at in sorted(rng.uniform(0, SECONDS) for _ in range(int(SECONDS * RATE))):
        words = [
            *(rng.choice(instructions) if rng.random() < 0.8 else ()),
            *rng.choices(WORDS, k=rng.randint(20, 160)),
        ]
        usage = {"prompt_tokens": len(words), "completion_tokens": rng.randint(6, 40)}
        rows.append(
            {"timestamp_s": round(at, 3), "prompt": " ".join(words), "temperature": 0, "usage": usage}
        )
    return rows


def captured(url: str, log: str, folder: Path) -> bool:
    targets = [{"targets": [url.removeprefix("http://")]}]
    config = {
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [{"job_name": "vllm", "static_configs": targets}],
    }
    with prometheus(folder, config=json.dumps(config)) as kept:
        time.sleep(8)  # until its first scrape
        started = time.time()
        [level] = tuner.bench(url, {"trace": log})
        time.sleep(2)
        tuner.capture(kept, folder / "trace.jsonl", window=time.time() - started)
    truth, found = (read_trace(Path(each), duration_s=10**6).trace for each in (log, folder / "trace.jsonl"))
    met = []
    for name in ("input_tokens", "output_tokens", "rate"):
        true, own = getattr(truth, name), getattr(found, name)
        print(f"{name}: {true:.4g} in the log, {own:.4g} captured, {own / true - 1:+.1%}", flush=True)
        met.append(abs(own / true - 1) <= 0.1)
    print(f"prefix hits: {level['prefix_hit_rate']:.1%} on the log, {found.shared_prefix:.1%} captured")
    return all(met) and abs(level["prefix_hit_rate"] - found.shared_prefix) <= 0.1


def measured(url: str, files: dict[str, str]) -> dict[str, float]:
    """Faster than the server can follow, or each would only give back the rate that it was sent."""
    levels = {name: [] for name in files}
    for _ in range(ROUNDS):
        for name, file in files.items():
            levels[name] += tuner.bench(url, {"trace": file, "speed": SPEED})
    for name, own in levels.items():
        print(
            f"  on the {name}: {[(round(each['throughput'], 1), each['prefix_hit_rate']) for each in own]}",
            flush=True,
        )
    return {name: fmean(each["throughput"] for each in own) for name, own in levels.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, found, met = Path(name), {}, []
        files = {"log": write_lines(folder / "log.jsonl", known_log()), "trace": str(folder / "trace.jsonl")}
        for config, flags in CONFIGS.items():
            with served(FLAGS | flags) as url:
                if not found:
                    met.append(captured(url, files["log"], folder))
                print(f"{config}, in tok/s with its prefix hits:")
                found[config] = measured(url, files)
    for config, each in found.items():
        print(f"{config}: the trace gives {each['trace'] / each['log'] - 1:+.1%}")
        met.append(abs(each["trace"] / each["log"] - 1) <= 0.15)
    winners = {max(found, key=lambda config: found[config][file]) for file in files}
    print(f"The best: {', '.join(winners)}")
    return not (all(met) and len(winners) == 1)


if __name__ == "__main__":
    sys.exit(main())
