"""Embedding and reranking servers: their load, metrics, space and memory plan."""

import json

import pytest

import tuner
from tests.support.lab import make_model
from tests.support.traffic import write_lines

BERT = {
    "model_type": "bert",
    "architectures": ["BertModel"],
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "intermediate_size": 1536,
    "max_position_embeddings": 512,
}


def planned(model, **keys):
    return tuner.plan({"model": str(model), **keys}, device="H100", device_count=2)[0]


def test_an_encoder_has_no_cache_to_plan_or_to_tune(tmp_path):
    model = make_model(tmp_path / "encoder", **BERT)
    (model / "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    plan = planned(model, allow_lossy=True)
    assert plan["fits"]
    assert plan["kv_tokens"] is None
    assert plan["longest_context"] == 256
    assert plan["workload"]["api"] == "embeddings"
    assert plan["workload"]["input_tokens"] == 128
    assert plan["searched"]["flags"].keys() - {"api-server-count"} == {
        "max-num-seqs",
        "max-num-batched-tokens",
        "enforce-eager",
    }


def test_on_a_cpu_an_encoder_is_kept_from_claiming_the_hosts_memory(tmp_path):
    [plan] = tuner.plan({"model": str(make_model(tmp_path / "encoder", **BERT)), "device": "cpu"})
    assert plan["searched"]["env"]["VLLM_CPU_KVCACHE_SPACE"] == [None, "1"]


def test_a_decoder_embeds_where_its_files_or_the_flags_say_so(tmp_path):
    model = make_model(
        tmp_path / "decoder", **BERT | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}
    )
    assert "api" not in planned(model)["workload"]
    assert planned(model, engine={"flags": {"runner": "pooling"}})["workload"]["api"] == "embeddings"
    (model / "modules.json").write_text("[]")
    plan = planned(model)
    assert plan["workload"]["api"] == "embeddings"
    assert plan["kv_tokens"] > 0
    assert min(filter(None, plan["searched"]["flags"]["max-num-batched-tokens"])) >= 512


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"slo": {"ttft_p95_ms": 50}}, "the embeddings API has no ttft_p95_ms"),
        ({"workload": {"output_tokens": 9}}, "output_tokens: has no meaning for the embeddings API"),
    ],
)
def test_what_only_generation_has_is_refused(tmp_path, keys, words):
    with pytest.raises(tuner.BadInput, match=words):
        planned(make_model(tmp_path / "encoder", **BERT), **keys)


@pytest.mark.parametrize("api", ["embeddings", "rerank"])
def test_throughput_counts_the_tokens_and_the_texts_that_are_read(serve, api):
    workload = {"api": api, "input_tokens": 30, "inputs_per_request": 4, "concurrency": 2, "duration": 0.3}
    [level] = tuner.bench(serve(), workload)
    per_request = [level[name] / level["requests_per_s"] for name in ("inputs_per_s", "throughput")]
    assert per_request == pytest.approx([4, 120], rel=1e-3)
    assert level["ttft_p50_ms"] is None
    assert level["e2e_p50_ms"] >= 20
    assert level["error_rate"] == 0


@pytest.mark.parametrize(
    "record", [{"input": ["a b", "c"], "dimensions": 64}, {"query": "a", "documents": ["b", "c"], "top_n": 1}]
)
def test_logged_requests_choose_their_route(lab, serve, record):
    file = write_lines(lab.folder / "log.jsonl", [record])
    [level] = tuner.bench(serve("--record", "1"), {"prompts": file, "batch": 1})
    assert lab.notes("requests")[-1].items() >= record.items()
    assert level["inputs_per_s"] == pytest.approx(2 * level["requests_per_s"], rel=1e-3)


@pytest.mark.parametrize("architecture", ["BertModel", "BertForSequenceClassification"])
def test_it_is_tuned_and_a_config_with_other_vectors_is_pruned(lab, architecture):
    model = make_model(lab.folder / "encoder", **BERT | {"architectures": [architecture]})
    keys = {
        "flags": {"token-ms": 50},
        "search": {"token-ms": [1], "garble": [None, 1]},
        "sampler": "random",
        "slo": {"context": 500},
    }
    workload = {"concurrency": 2, "duration": 0.2, "inputs_per_request": 2}
    ran = lab.tuner("run", lab.spec(model=str(model), workload=workload, **keys), "--json")
    [result] = json.loads(ran.stdout)
    assert result["best"]["flags"] == {"token-ms": 1}
    assert [t["failure"]["kind"] for t in result["trials"] if "garble" in t["flags"]] == ["bad_output"]
    assert "Throughput is input tokens per second" in (lab.reports() / "best.yaml").read_text()
