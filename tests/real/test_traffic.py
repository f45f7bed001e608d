"""Real vLLM on the CPU, under sessions, tool calls, images, embeddings and reranking."""

import json
import random

import pytest

from tests.support.real_vllm import FLAGS, MODEL, tuned
from tests.support.traffic import chat_log, write_lines
from tuner.workload.filler import WORDS

pytestmark = [pytest.mark.real, pytest.mark.long]


def test_minilm_is_tuned_as_an_embedding_server(lab, vllm):
    workload = {"input_tokens": 64, "concurrency": [1, 8], "duration": "3s"}
    flags = {"enforce-eager": True, "kv-cache-memory-bytes": "100M"}
    result = tuned(
        lab, "sentence-transformers/all-MiniLM-L6-v2", flags, workload, pin=[*flags], budget={"trials": 2}
    )
    assert (result["workload"]["api"], len(result["trials"])) == ("embeddings", 2)
    metrics = result["best"]["metrics"]
    assert (metrics["error_rate"], "ttft_p50_ms" in metrics) == (0, False)
    assert metrics["throughput"] / metrics["inputs_per_s"] == pytest.approx(64, abs=1)
    assert [len(answer["values"]) for answer in result["output_sample"]["answers"]] == [64] * 4


def test_a_reranker_is_measured(lab, vllm):
    workload = {"input_tokens": 64, "concurrency": 2, "duration": "3s"}
    search = {"flags": {"dtype": ["bfloat16"]}}
    flags = {"enforce-eager": True, "dtype": "float32", "kv-cache-memory-bytes": "100M"}
    result = tuned(lab, "cross-encoder/ms-marco-MiniLM-L6-v2", flags, workload, search=search)
    metrics = result["best"]["metrics"]
    assert (result["workload"]["api"], metrics["error_rate"]) == ("rerank", 0)
    assert metrics["throughput"] / metrics["requests_per_s"] == pytest.approx(640, rel=0.03)


def test_the_prefix_cache_is_hit_on_a_log_of_conversations(lab, vllm):
    def text(session, number):
        return " ".join(random.Random(f"{session}/{number}").choices(WORDS, k=25 if number else 250))

    log = write_lines(lab.folder / "chats.jsonl", chat_log(8, 5, text, temperature=0.7, max_tokens=1024))
    flags = FLAGS | {"enable-prefix-caching": False}
    search = {"flags": {"enable-prefix-caching": [True]}}
    result = tuned(lab, MODEL, flags, {"prompts": log, "concurrency": 2, "duration": "25s"}, search=search)
    [cold], [cached] = (trial["points"] for trial in result["trials"])
    assert not cold["prefix_hit_rate"]
    assert 0 < cached["prefix_hit_rate"] <= result["traffic"]["shared_prefix"] + 0.05
    assert cached["metrics"]["throughput"] / cached["metrics"]["requests_per_s"] == pytest.approx(4, rel=0.01)


def test_tools_formats_and_a_refused_request_reach_the_engine(lab, vllm):
    schema = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "additionalProperties": False}
    asked = {"messages": [{"role": "user", "content": "Is the zebra striped?"}], "max_tokens": 40}
    records = [
        asked | {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
        asked | {"tools": [{"type": "function", "function": {"name": "say", "parameters": schema}}]},
        asked | {"n": 2, "top_p": 0.9, "usage": {"completion_tokens": 10}},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": ["The zebra is striped"]}]}]},
    ]
    flags = FLAGS | {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
    workload = {"prompts": write_lines(lab.folder / "log.jsonl", records), "batch": 4}
    result = tuned(lab, MODEL, flags, workload, search={}, slo={"error_rate": 0.3})
    [point] = result["trials"][0]["points"]
    assert (point["metrics"]["error_rate"], "short_output" in point["caveats"]) == (0.25, False)
    assert "zebra" not in json.dumps(result)


def test_made_up_images_are_read_by_a_vision_model(lab, vllm):
    flags = FLAGS | {"max-model-len": 2048, "mm-processor-kwargs": {"do_image_splitting": False}}
    workload = {"input_tokens": 32, "output_tokens": 4, "images": 1, "concurrency": 1, "duration": "3s"}
    result = tuned(lab, "HuggingFaceTB/SmolVLM-256M-Instruct", flags, workload, search={})
    assert result["best"]["metrics"]["error_rate"] == 0
