"""Real vLLM's own parser takes every value that a default space may give it."""

import os

import pytest

from tests.support import shapes
from tests.support.levers import CROWD, FP4, WITH_MTP, study_of
from tuner.core.channel import Channel
from tuner.core.json_keys import nested
from tuner.engines.command import argument_groups
from tuner.execution.builds import refusals_of

pytestmark = pytest.mark.real


def test_its_parser_takes_each_levers_values(vllm, tmp_path):
    (tmp_path / "own.txt").write_text("Summarize the report.")
    own = {"prompts": str(tmp_path / "own.txt"), "output_tokens": 256, "concurrency": 4}
    workloads = (CROWD | {"turns": 4}, own)
    models = (WITH_MTP, shapes.DEEPSEEK_V3, shapes.QWEN36_35B, shapes.GEMMA_4B, shapes.QWEN3_30B | FP4)
    settings = {
        tuple(words)
        for device in ("A100", "H100", "B200", "5090", "MI355X", "910B")
        for model in (*models, shapes.quantized(shapes.QWEN3_30B, 4))
        for workload in workloads
        for name, values in study_of(model, device, 8, workload, allow_lossy=True).search.flags.items()
        for value in values
        for words in argument_groups("vllm", nested({name: value}))
    }
    wrong = [
        ["--quantization", "fp8_per_week"],
        ["--compilation-config", '{"pass_config": {"fuse_all": true}}'],
    ]
    asked = [*map(list, sorted(settings)), *wrong]
    answers = refusals_of(Channel(dict(os.environ)), vllm, asked, {}, {})
    assert [words for words, why in zip(asked, answers, strict=True) if why] == wrong
    assert len(settings) > 70
    assert "humming" in vllm.flags["moe-backend"].choices
