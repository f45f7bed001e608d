"""The simulated models, devices and workloads. Each space is written out, so results stay comparable."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.search.simulator import Card, Model, Simulator, Traffic
from tests.support import shapes


@dataclass(frozen=True)
class Scene:
    simulator: Simulator
    config: dict[str, Any]  # the model's config.json, which the tuner reads
    device: str
    count: int
    baseline: dict[str, Any]
    space: dict[str, Any]
    concurrency: list[int] | str
    slo: dict[str, float]
    noise: float = 0.03


def _graphs(*modes: str) -> list[Any]:
    return [None, *({"cudagraph_mode": mode} for mode in modes)]


def _ngram(*lengths: int) -> list[Any]:
    return [
        None,
        *({"method": "ngram", "num_speculative_tokens": n, "prompt_lookup_max": 4} for n in lengths),
    ]


COMMON = {
    "max-num-seqs": [None, 16, 64, 128, 512, 1024],
    "max-num-batched-tokens": [None, 512, 1024, 4096, 8192, 16384],
    "gpu-memory-utilization": [None, 0.8, 0.85, 0.95, 0.98],
    "enforce-eager": [None, True],
    "swap-space": [None, 16],  # does nothing
}
ASYNC = {"async-scheduling": [None, True]}
FP8 = {"kv-cache-dtype": [None, "fp8"]}
CUDA = {"attention-backend": [None, "FLASHINFER", "TRITON_ATTN"], "compilation-config": _graphs("PIECEWISE")}
NO_FP8_KERNEL = "triton.compiler.errors.CompilationError: type fp8e4nv not supported in this architecture"
NO_KERNEL = "RuntimeError: Worker failed with error 'Not adapted to the current size!!!'"

LLAMA_8B = Model(14.96, 1, 8, 32, 131072, 8, 128256)
QWEN3_32B = Model(61.0, 1, 32.8, 64, 262144, 8, 151936)

SCENES = {
    "a100-moe-code": Scene(
        Simulator(
            "a100-moe-code",
            Model(67.0, 0.07, 3, 40, 45000, 2, 248320),
            Card(79.2, 2039, 312),
            Traffic(2000, 100, prefix_tokens=800),
            (({"kv-cache-dtype": "fp8", "attention-backend": "TRITON_ATTN"}, NO_FP8_KERNEL),),
        ),
        shapes.QWEN36_35B,
        "A100",
        4,
        {"tensor-parallel-size": 4, "max-model-len": 32768},
        COMMON
        | ASYNC
        | FP8
        | {"attention-backend": CUDA["attention-backend"], "tensor-parallel-size": [1, 2, 4]}
        | {"enable-expert-parallel": [None, True], "enable-prefix-caching": [None, False]},
        "auto",
        {"ttft_p95_ms": 2000, "tpot_p95_ms": 50},
    ),
    "h100-32b-no-start": Scene(
        Simulator(
            "h100-32b-no-start",
            QWEN3_32B,
            Card(79.2, 3350, 989, link_us=10),
            Traffic(1000, 700),
            (
                (
                    {"pipeline-parallel-size": 2, "async-scheduling": True},
                    "ValueError: async scheduling is not supported with pipeline parallelism",
                ),
            ),
            defaults={"max-num-seqs": 1024, "max-num-batched-tokens": 8192, "max-model-len": 40960},
        ),
        shapes.QWEN3_32B,
        "H100",
        4,
        {"gpu-memory-utilization": 0.8},
        COMMON
        | ASYNC
        | FP8
        | CUDA
        | {"tensor-parallel-size": [1, 2, 4], "pipeline-parallel-size": [1, 2]}
        | {
            "max-num-seqs": [None, 16, 64, 128, 256],
            "max-num-batched-tokens": [None, 512, 1024, 2048, 16384],
        },
        "auto",
        {"ttft_p95_ms": 2000, "tpot_p95_ms": 40},
    ),
    "rtx3070-offload": Scene(
        Simulator(
            "rtx3070-offload",
            Model(15.65, 0.1, 3.3, 48, 98304, 4, 151936),
            Card(16, 448, 40, taken_gib=0.5),
            Traffic(2000, 300),
            (({"kv-cache-dtype": "fp8", "attention-backend": "TRITON_ATTN"}, NO_FP8_KERNEL),),
        ),
        shapes.quantized(shapes.QWEN3_30B, 4),
        "RTX 3070",
        1,
        {"max-model-len": 8192, "max-num-seqs": 1, "max-num-batched-tokens": 1024, "enforce-eager": True}
        | {"num-gpu-blocks-override": 800, "cpu-offload-gb": 7, "kv-cache-dtype": "fp8"},
        COMMON
        | ASYNC
        | FP8
        | {"attention-backend": CUDA["attention-backend"], "max-num-seqs": [1, 4, 16, None]}
        | {"max-num-batched-tokens": [None, 512, 1024, 4096], "num-gpu-blocks-override": [None, 800]}
        | {"cpu-offload-gb": [None, 1, 2, 3, 4, 5, 6, 7]},
        [1, 2, 4],
        {},
    ),
    "gcu-32b-fixed-users": Scene(
        Simulator(
            "gcu-32b-fixed-users",
            QWEN3_32B,
            Card(42, 670, 128, link_us=45, taken_gib=1.1),
            Traffic(1000, 700),
            (
                (
                    {"num-scheduler-steps": 16, "vendor-fusion": "all"},
                    "RuntimeError: topsLaunchKernel is not supported here",
                ),
            ),
        ),
        shapes.QWEN3_32B,
        "S60",
        8,
        {"tensor-parallel-size": 8, "max-model-len": 32768, "block-size": 64, "enforce-eager": True},
        COMMON
        | {"tensor-parallel-size": [2, 4, 8], "pipeline-parallel-size": [1, 2], "block-size": [16, 64]}
        | {"num-scheduler-steps": [None, 8, 16], "vendor-fusion": [None, "attention", "all"]},
        [1, 8, 32, 96],
        {"tpot_p95_ms": 150},
    ),
    "310p-small": Scene(
        Simulator(
            "310p-small",
            Model(3.31, 1, 1.8, 28, 28672, 2, 151936),
            Card(42.7, 204, 70, link_us=90, taken_gib=1.7),
            Traffic(500, 1000),
            (
                (
                    {"tensor-parallel-size": 2, "compilation-config": {"cudagraph_mode": "FULL"}},
                    "RuntimeError: Stream resources are insufficient",
                ),
            ),
        ),
        shapes.QWEN_1_5B,
        "310P",
        2,
        {"max-model-len": 4096, "enforce-eager": True, "max-num-seqs": 16},
        COMMON
        | ASYNC
        | {
            "tensor-parallel-size": [1, 2],
            "block-size": [None, 64],
            "vendor-fusion": [None, "attention", "all"],
        }
        | {"compilation-config": _graphs("FULL", "FULL_DECODE_ONLY")},
        "auto",
        {"ttft_p95_ms": 3000, "tpot_p95_ms": 80},
        noise=0.04,
    ),
    "l40s-defaults-best": Scene(
        Simulator(
            "l40s-defaults-best",
            LLAMA_8B,
            Card(44.4, 864, 362),
            Traffic(500, 250),
            quirks_only_hurt=True,
            defaults={"async-scheduling": True, "max-num-batched-tokens": 4096},
        ),
        shapes.LLAMA_8B,
        "L40S",
        1,
        {"max-model-len": 8192},
        COMMON
        | CUDA
        | {"async-scheduling": [None, False], "block-size": [None, 32]}
        | {"max-num-batched-tokens": [None, 512, 1024, 2048, 8192, 16384]},
        [1, 8, 32, 64],
        {},
    ),
    "k100-235b-awq": Scene(
        Simulator(
            "k100-235b-awq",
            Model(115.5, 0.09, 22, 94, 192512, 4, 151936),
            Card(64, 896, 196, link_us=35),
            Traffic(1000, 250),
            (
                ({"quantization": "awq", "enable-expert-parallel": True}, NO_KERNEL),
                ({"quantization": "awq_marlin"}, NO_KERNEL),
            ),
        ),
        shapes.quantized(shapes.QWEN3_235B, 4),
        "K100",
        8,
        {"tensor-parallel-size": 4, "max-model-len": 32768, "enforce-eager": True, "quantization": "awq"},
        COMMON
        | ASYNC
        | {"tensor-parallel-size": [2, 4, 8], "data-parallel-size": [1, 2]}
        | {"enable-expert-parallel": [None, True], "quantization": ["awq", "awq_marlin", "moe_wna16"]},
        "auto",
        {"ttft_p95_ms": 5000, "tpot_p95_ms": 150},
        noise=0.05,
    ),
    "mi300x-72b-rag": Scene(
        Simulator(
            "mi300x-72b-rag",
            Model(135.4, 1, 72.7, 80, 327680, 8, 152064),
            Card(192, 5300, 1307, link_us=20),
            Traffic(4500, 200, prefix_tokens=1000, repeats=0.45),
            (
                (
                    {"async-scheduling": True, "speculative-config": _ngram(5)[1]},
                    "ValueError: async scheduling does not support this speculative config",
                ),
            ),
            defaults={"max-num-seqs": 1024, "max-num-batched-tokens": 8192},
        ),
        shapes.QWEN25_72B,
        "MI300X",
        4,
        {"tensor-parallel-size": 2, "max-model-len": 16384},
        COMMON
        | ASYNC
        | FP8
        | {"tensor-parallel-size": [1, 2, 4], "speculative-config": _ngram(2, 5)}
        | {"attention-backend": [None, "ROCM_AITER_FA"], "enable-prefix-caching": [None, False]}
        | {"max-num-seqs": [None, 16, 64, 256], "max-num-batched-tokens": [None, 1024, 2048, 16384]},
        [1, 4, 16, 48, 128],
        {"ttft_p95_ms": 6000},
    ),
    "4090-8b-crowded": Scene(
        Simulator(
            "4090-8b-crowded",
            LLAMA_8B,
            Card(23.6, 1008, 165, link_us=70, taken_gib=0.9),
            Traffic(800, 400),
            (
                (
                    {"kv-cache-dtype": "fp8", "attention-backend": None},
                    "ValueError: FlashAttention does not support fp8 kv cache on this device",
                ),
            ),
        ),
        shapes.LLAMA_8B,
        "RTX 4090",
        2,
        {"max-model-len": 4096, "enforce-eager": True},
        COMMON
        | ASYNC
        | FP8
        | CUDA
        | {"tensor-parallel-size": [1, 2], "disable-custom-all-reduce": [None, True]},
        [1, 8, 32, 64, 128],
        {"e2e_p95_ms": 60000},
    ),
}


def _upgraded(simulator: Simulator) -> Simulator:
    return replace(simulator, is_upgraded=True)


def _with_longer_prompts(simulator: Simulator) -> Simulator:
    traffic = simulator.traffic
    return replace(simulator, traffic=replace(traffic, input_tokens=round(1.3 * traffic.input_tokens)))


CHANGES = {"upgrade": _upgraded, "longer-prompts": _with_longer_prompts}


def scene_named(name: str) -> Scene:
    """SCENE, or SCENE+CHANGE."""
    own, _, change = name.partition("+")
    return replace(SCENES[own], simulator=CHANGES[change](SCENES[own].simulator)) if change else SCENES[own]
