"""Writes down what NVIDIA's aiconfigurator predicts for vLLM, from kernels that it measured on real GPUs.

Run it with the Python of an environment of its own that has `aiconfigurator==0.12.0`.
"""

import itertools
import json
import logging
from pathlib import Path

BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
BATCHED_TOKENS = (512, 2048, 8192, 16384)
PREDICTIONS = Path(__file__).with_name("results") / "aiconfigurator.jsonl"
# The model, the system, the vLLM release that was measured on it, the lengths, and the widths.
SCENES = {
    "aic-h100-32b": ("Qwen/Qwen3-32B", "h100_sxm", "0.24.0", 2000, 300, (1, 2, 4, 8)),
    "aic-h200-moe": ("Qwen/Qwen3-30B-A3B", "h200_sxm", "0.24.0", 4000, 200, (1, 2, 4)),
    "aic-h100-8b": ("meta-llama/Meta-Llama-3.1-8B", "h100_sxm", "0.24.0", 500, 150, (1, 2)),
}


def main() -> None:
    from aiconfigurator.cli.api import cli_estimate

    logging.disable(logging.WARNING)
    lines = []
    for name, (model, system, version, inputs, outputs, widths) in SCENES.items():
        splits_experts = (False, True) if "A3B" in model else (False,)
        for key in itertools.product(widths, BATCHED_TOKENS, (False, True), (False, True), splits_experts):
            width, batched, fp8_cache, fp8_weights, by_expert = key
            asked = {"tp_size": width, "ctx_tokens": batched, "isl": inputs, "osl": outputs}
            asked |= {"kvcache_quant_mode": "fp8"} if fp8_cache else {}
            asked |= {"gemm_quant_mode": "fp8", "moe_quant_mode": "fp8"} if fp8_weights else {}
            if "A3B" in model:
                asked |= {"moe_ep_size": width if by_expert else 1, "moe_tp_size": 1 if by_expert else width}
            curve = []
            for batch in BATCHES:
                try:
                    found = cli_estimate(
                        model, system, backend_name="vllm", backend_version=version, batch_size=batch, **asked
                    )
                except RuntimeError as error:
                    if not str(error).startswith("OOM"):
                        raise
                    break
                curve.append(
                    [float(f"{value:.4g}") for value in (found.ttft, found.tpot, found.raw["memory"])]
                )
            lines.append(json.dumps({"scene": name, "key": key, "curve": curve}, separators=(",", ":")))
    PREDICTIONS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
