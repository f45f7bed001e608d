"""What weights take: by their headers, by the matrices of each layer, or unknown."""

import json

import pytest

from tests.support import shapes
from tests.support.estimates import checkpoint, estimate, estimate_of
from tuner.core.config import Config
from tuner.devices.names import imagined
from tuner.engines.vllm.memory import surely_fails
from tuner.models.checkpoint import describe

GIB = 2**30
# Of Llama 3.1 8B, in GiB at one bit a weight.
ATTENTION, MLP, TABLE = (
    count / 8 / GIB for count in (32 * 4096 * 10240, 32 * 3 * 4096 * 14336, 128256 * 4096)
)
FP4 = {"num_bits": 4, "type": "float", "group_size": 16}


def groups(*pairs):
    return {f"g{n}": {"targets": targets, "weights": weights} for n, (targets, weights) in enumerate(pairs)}


@pytest.mark.parametrize(
    ("settings", "attention", "mlp", "head"),
    [
        ({"quant_method": "fp8"}, 8, 8, 16),
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn"]}, 16, 8, 16),
        ({"quant_method": "fp8", "ignored_layers": [f"model.layers.{n}.mlp" for n in range(16)]}, 8, 12, 16),
        (
            {"quant_method": "modelopt", "quant_algo": "NVFP4", "exclude_modules": ["*.self_attn*"]},
            16,
            4.5,
            16,
        ),
        ({"config_groups": groups((["Linear"], FP4)), "ignore": ["re:.*mlp\\..*_proj$"]}, 4.5, 16, 16),
        (
            {"config_groups": groups((["re:.*attn.*"], {"num_bits": 8}), (["re:.*mlp", "lm_head"], FP4))},
            8,
            4.5,
            4.5,
        ),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*attn.*": {}}}, 16, 8, 16),
    ],
)
def test_each_matrix_counts_at_its_own_precision(settings, attention, mlp, head):
    expected = attention * ATTENTION + mlp * MLP + (16 + head) * TABLE
    assert estimate(shapes.LLAMA_8B | {"quantization_config": settings}, {}).weights_gib == pytest.approx(
        expected
    )


def test_experts_may_have_their_own_precision_or_a_narrower_space():
    def weights(**more):
        return estimate(shapes.DEEPSEEK_V3 | more, {}).weights_gib

    experts = 58 * 256 * 3 * 7168 * 2048 / GIB
    assert weights() - weights(expert_dtype="fp4") == pytest.approx(experts * (1 - 4.25 / 8))
    assert weights() - weights(routed_expert_hidden_size=3584) == pytest.approx(experts / 2, rel=0.01)


def test_a_layer_of_nemotron_h_is_one_mixer_or_one_ungated_mlp():
    config = shapes.LLAMA_8B | {"model_type": "nemotron_h", "hybrid_override_pattern": "*-" * 16}
    assert estimate(config, {}).weights_gib == pytest.approx(16 * (ATTENTION / 2 + MLP / 3 + 2 * TABLE))


def with_headers(folder, config, tensors):
    """A sparse file, whose tensors are given in GiB."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, gib in tensors.items():
        header[name] = {"dtype": "U8", "shape": [gib * GIB], "data_offsets": [end, end := end + gib * GIB]}
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    (folder / "config.json").write_text(json.dumps(config))
    return describe(folder, "folder")


def test_headers_give_each_part_and_a_draft_head_counts_only_where_it_is_used(tmp_path):
    tensors = {"model.layers.0.self_attn.w": 2, "model.layers.0.mlp.experts.w": 16, "model.layers.48.w": 3}
    found = with_headers(
        tmp_path, shapes.QWEN3_30B, tensors | {"model.embed_tokens.weight": 1, "visual.w": 4}
    )

    def weights(flags):
        return estimate_of(found, Config(flags=flags)).weights_gib

    assert weights({}) == pytest.approx(23)
    assert weights({"data-parallel-size": 4, "language-model-only": True}) == pytest.approx(7)
    assert weights({"speculative-config": {"method": "mtp"}}) == pytest.approx(26)


def test_an_unknown_architecture_gives_no_confident_figure_and_rules_out_no_launch(tmp_path):
    config, small = shapes.QWEN25_72B | {"model_type": "novel"}, imagined("L4", 24)
    found = estimate(config, {}, small)
    assert (found.fits, found.weights_gib, found.kv_tokens) == (None, None, None)
    assert "does not know this architecture" in found.warnings[0]
    assert not surely_fails(checkpoint(config, 135), small, Config())
    measured = estimate_of(with_headers(tmp_path, config, {"blocks.0.w": 3}), Config(), small)
    assert (measured.fits, measured.weights_gib, measured.kv_tokens) == (None, pytest.approx(3), None)


def test_full_layers_may_have_heads_of_their_own():
    text = shapes.GEMMA_27B["text_config"] | {"model_type": "gemma4_text", "num_hidden_layers": 6}
    text |= {"layer_types": ["sliding_attention"] * 5 + ["full_attention"], "attention_k_eq_v": True}
    flags = {"max-model-len": 100_000, "max-num-batched-tokens": 1024, "kv-cache-memory-bytes": GIB}
    found = estimate(
        text | {"global_head_dim": 512, "num_global_key_value_heads": 2}, flags, version="0.25.0"
    )
    assert found.kv_tokens == int(GIB / (2 * 2 * 512 * 2 + 5 * 2 * 16 * 128 * 2 * 2048 / 100_000))


def test_experts_beside_an_exempt_mlp_stay_quantized_and_a_checkpoint_may_ask_for_an_fp8_cache():
    experts = {
        "model_type": "gemma4_text",
        "enable_moe_block": True,
        "num_experts": 8,
        "moe_intermediate_size": 1024,
    }
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.*.mlp*"]}
    plain, halved = (
        estimate(shapes.LLAMA_8B | experts | {"quantization_config": settings | more}, {})
        for more in ({}, {"kv_cache_quant_algo": "FP8"})
    )
    routed = 32 * 8 * 3 * 4096 * 1024 / 8 / GIB
    assert plain.weights_gib == pytest.approx(4.5 * (ATTENTION + routed) + 16 * (MLP + TABLE), rel=0.01)
    assert halved.kv_tokens == pytest.approx(2 * plain.kv_tokens, abs=2)


def test_every_sequence_needs_a_mamba_block_unless_no_full_graph_is_captured():
    flags = {"max-model-len": 8192, "gpu-memory-utilization": 0.97}
    found = estimate(shapes.QWEN36_35B, flags)
    assert (found.fits, "Mamba blocks" in found.warnings[0]) == (False, True)
    assert estimate(shapes.QWEN36_35B, flags | {"max-num-seqs": 128}).fits
    assert estimate(shapes.QWEN36_35B, flags | {"compilation-config": {"cudagraph_mode": "PIECEWISE"}}).fits


def test_adapter_slots_and_a_vision_encoder_take_from_the_cache():
    adapters = {"enable-lora": True, "max-loras": 8, "max-lora-rank": 64}
    # PEFT counts 41,943,040 parameters for rank 16 on all of this model's matrices.
    added = estimate(shapes.LLAMA_8B, adapters).weights_gib - estimate(shapes.LLAMA_8B, {}).weights_gib
    assert added == pytest.approx(8 * 4 * 41_943_040 * 2 / GIB)
    config = shapes.LLAMA_8B | {
        "vision_config": shapes.QWEN36_35B["vision_config"] | {"spatial_merge_size": 2}
    }
    seeing, blind = (
        estimate(config, {"max-num-seqs": 8, "limit-mm-per-prompt": {"image": n}}) for n in (1, 0)
    )
    assert blind.kv_gib - seeing.kv_gib > 0.5 + seeing.weights_gib - blind.weights_gib > 1.2


def test_sparse_attention_and_every_ranks_tokens_leave_no_room_for_eight_whole_copies():
    config = shapes.DEEPSEEK_V3 | {"model_type": "deepseek_v32", "index_head_dim": 128, "index_n_heads": 64}
    layouts = [{"data-parallel-size": 8 // tp, "tensor-parallel-size": tp} for tp in (1, 2)]
    assert [estimate(config, flags, imagined("H200", 140)).fits for flags in layouts] == [False, True]
