"""The search's scenes, those that aiconfigurator predicts, and two whose requests last about two seconds."""

from benchmarks.search.predicted import PREDICTED_SCENES
from benchmarks.search.scenes import ASYNC, COMMON, LLAMA_8B, SCENES, Scene
from benchmarks.search.simulator import Card, Simulator, Traffic
from tests.support import shapes

_SHORT = {
    "short-requests": Scene(
        Simulator("short-requests", LLAMA_8B, Card(79.2, 3350, 989), Traffic(300, 150)),
        shapes.LLAMA_8B,
        "H100",
        1,
        {"max-model-len": 8192, "max-num-seqs": 16, "enforce-eager": True},
        COMMON | ASYNC,
        [1, 8, 32, 64],
        {},
    ),
    "short-requests-slo": Scene(
        Simulator("short-requests-slo", LLAMA_8B, Card(39.5, 1555, 312), Traffic(600, 80)),
        shapes.LLAMA_8B,
        "A100",
        1,
        {"max-model-len": 8192, "max-num-seqs": 16, "enforce-eager": True},
        COMMON | ASYNC,
        "auto",
        {"ttft_p95_ms": 500, "tpot_p95_ms": 50},
        noise=0.05,
    ),
}
ALL_SCENES = SCENES | PREDICTED_SCENES | _SHORT
