"""Scenes that are searched in the full default space, each with one lever that wins."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.search.lever_simulator import LeverSimulator
from benchmarks.search.scenes import LLAMA_8B, NO_KERNEL, Scene
from benchmarks.search.simulator import Card, Model, Traffic
from tests.support import shapes


@dataclass(frozen=True)
class LeverScene(Scene):
    lever: tuple[str, ...] = ()  # the settings that it is about
    has_real_prompts: bool = False
    siblings: dict[str, dict[str, Any]] = field(default_factory=dict)  # their config.json
    turns: int = 1


H100, A100 = Card(79.2, 3350, 989, link_us=10), Card(79.2, 2039, 312)
_LARGE = {"max-num-seqs": 1024, "max-num-batched-tokens": 8192, "async-scheduling": True}
_SMALL = {"async-scheduling": True}
_WITH_MTP = shapes.LLAMA_8B | {"num_nextn_predict_layers": 1}
_FP8 = {"quantization_config": {"quant_method": "fp8"}}
_ACCEPTED = {"mtp": 0.65, "ngram": 0.1}


def _speculating(name: str, users: list[int]) -> LeverScene:
    simulator = LeverSimulator(name, LLAMA_8B, H100, Traffic(150, 150), defaults=_LARGE, accepted=_ACCEPTED)
    own = {"max-model-len": 8192}
    return LeverScene(
        simulator,
        _WITH_MTP,
        "H100",
        1,
        own,
        {},
        users,
        {},
        lever=("speculative-config",),
        has_real_prompts=True,
    )


LEVER_SCENES = {
    "speculation-few-users": _speculating("speculation-few-users", [1, 2, 4, 8]),
    "speculation-crowded": _speculating("speculation-crowded", [512, 1024]),
    "quantized-half-width": LeverScene(
        LeverSimulator(
            "quantized-half-width",
            Model(135.4, 1, 72.7, 80, 327680, 8, 152064),
            Card(79.2, 2039, 312, link_us=40),
            Traffic(300, 250),
            defaults=_SMALL,
            checkpoints={"acme/chat-FP8": (0.52, 0.87)},
        ),
        shapes.QWEN25_72B,
        "A100",
        4,
        {"tensor-parallel-size": 4, "max-model-len": 8192},
        {},
        [16, 64, 128],
        {},
        lever=("model", "quantization"),
        siblings={"acme/chat-FP8": shapes.QWEN25_72B | _FP8},
    ),
    "quantized-moe": LeverScene(
        LeverSimulator(
            "quantized-moe",
            Model(438.0, 0.09, 22, 94, 192512, 4, 151936),
            A100,
            Traffic(300, 250),
            (({"quantization": "fp8_per_tensor"}, NO_KERNEL),),
            defaults=_SMALL,
            checkpoints={"acme/chat-FP8": (0.51, 0.87)},
        ),
        shapes.QWEN3_235B,
        "A100",
        8,
        {"tensor-parallel-size": 8, "max-model-len": 8192},
        {},
        [16, 64, 256],
        {},
        lever=("model", "quantization"),
        siblings={"acme/chat-FP8": shapes.QWEN3_235B | _FP8},
    ),
    "offload-under-reuse": LeverScene(
        LeverSimulator(
            "offload-under-reuse",
            LLAMA_8B,
            H100,
            Traffic(6000, 200),
            defaults=_LARGE,
            conversations=5,
            history=0.85,
        ),
        shapes.LLAMA_8B,
        "H100",
        1,
        {"max-model-len": 32768},
        {},
        [4, 16, 32],
        {},
        lever=("kv-offloading-size",),
        turns=8,
    ),
    "context-parallel": LeverScene(
        LeverSimulator(
            "context-parallel",
            Model(640.0, 0.055, 37, 61, 70272, 1, 129280),
            Card(139.8, 4800, 989, link_us=10),
            Traffic(8000, 2000),
            defaults=_LARGE,
        ),
        shapes.DEEPSEEK_V3,
        "H200",
        8,
        {"tensor-parallel-size": 8, "max-model-len": 32768},
        {},
        [32, 128, 256],
        {},
        lever=("decode-context-parallel-size", "data-parallel-size", "pipeline-parallel-size"),
    ),
}
