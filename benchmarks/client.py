"""How accurately `tuner bench` times a server of known timing, beside `vllm bench serve`."""

import sys

from benchmarks.clients import tuner_bench, vllm_bench
from benchmarks.timed_server import TOKEN_MS, TTFT_MS, timed_server

INPUT_TOKENS, OUTPUT_TOKENS, LIFETIMES = 128, 100, 7
LIFETIME_S = (TTFT_MS + (OUTPUT_TOKENS - 1) * TOKEN_MS) / 1000


def report(name: str, streams: int, level: dict) -> bool:
    """Prints a row, and says whether it is accurate."""
    ttft_error = level["ttft_p50_ms"] - TTFT_MS
    tpot_error = level["tpot_p50_ms"] / TOKEN_MS - 1
    rate_error = level["throughput"] / (streams * OUTPUT_TOKENS / LIFETIME_S) - 1
    flagged = "flagged" if "client_bound" in level.get("caveats", ()) else ""
    row = f"{streams:>5} {name:<17} TTFT {ttft_error:+8.1f} ms  TPOT {tpot_error:+7.2%}"
    row += f"  throughput {rate_error:+7.2%}"
    print(
        row, flagged, f"({level['client_processes']} processes)" if name == "tuner bench" else "", flush=True
    )
    return abs(ttft_error) <= 5 and max(abs(tpot_error), abs(rate_error)) <= 0.02


def main() -> int:
    missed = False
    for streams in (256, 512, 1024):
        with timed_server() as url:
            lengths = ["--input-tokens", INPUT_TOKENS, "--output-tokens", OUTPUT_TOKENS]
            level = tuner_bench(url, streams, *lengths, "--duration", LIFETIMES * LIFETIME_S)
            excused = streams > 256 and "client_bound" in level["caveats"]
            missed |= not (report("tuner bench", streams, level) or excused)
            lengths = ["--random-input-len", INPUT_TOKENS, "--random-output-len", OUTPUT_TOKENS]
            report("vllm bench serve", streams, vllm_bench(url, streams, LIFETIMES * streams, *lengths))
    return missed


if __name__ == "__main__":
    sys.exit(main())
