"""The flags of vLLM that the mocker models, and its own words for them."""

import argparse
from typing import Any

VERSION = "0.24.0"  # of the vLLM whose kernels it timed
# As on an H100. The mocker's own defaults differ.
_DEFAULTS = {
    "max-num-seqs": 1024,
    "max-num-batched-tokens": 8192,
    "gpu-memory-utilization": 0.9,
    "tensor-parallel-size": 1,
    "max-model-len": 40960,
    "block-size": 16,
}
_RENAMED = {"tensor-parallel-size": "ais-tp-size"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, default in _DEFAULTS.items():
        parser.add_argument(f"--{name}", dest=name, type=type(default), default=default)
    caching = "enable-prefix-caching"
    parser.add_argument(f"--{caching}", dest=caching, action=argparse.BooleanOptionalAction, default=True)


def mocker_words(model: str, flags: dict[str, Any]) -> list[str]:
    words = ["--model-path", model, "--ais-perf-model", "--ais-system", "h100_sxm"]
    words += ["--ais-backend", "vllm", "--ais-backend-version", VERSION]
    for name, default in _DEFAULTS.items():
        words += [f"--{_RENAMED.get(name, name)}", str(flags.get(name, default))]
    return words if flags.get("enable-prefix-caching", True) else [*words, "--no-enable-prefix-caching"]
