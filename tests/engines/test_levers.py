"""Which levers a default space holds, and the configs that it makes of them."""

import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support import shapes
from tests.support.levers import CROWD, FEW, FP4, WITH_MTP, study_of
from tests.support.studies import definition, drive, point, works
from tuner.core.config import Config
from tuner.core.json_keys import nested, setting
from tuner.core.launch import Outcome
from tuner.deploy.exports.served import best_yaml
from tuner.engines.catalog import Option
from tuner.engines.registry import ENGINES
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.models.checkpoint import describe
from tuner.report.terminal import print_results
from tuner.search.space import Space
from tuner.study.experiments.study import Study

LLAMA_CPP = {"engine": {"kind": "llamacpp", "flags": {"batch-size": 4096}}}
GRAPHS, FUSION = "compilation-config.cudagraph_mode", "compilation-config.pass_config.fuse_attn_quant"


def choices(name, *arguments, **keys):
    search = study_of(*arguments, **keys).search
    return [value for value in (search.flags | search.env).get(name, []) if value is not None]


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.txt").write_text("Summarize the report.\nAnd the letter.\n")
    return {"prompts": str(tmp_path / "own.txt"), "output_tokens": 256, "concurrency": 4}


@pytest.mark.parametrize(
    ("name", "values", "where", "elsewhere"),
    [
        ("quantization", ["fp8_per_tensor", "fp8_per_block"], {"allow_lossy": True}, {"allow_lossy": False}),
        ("quantization", ["fp8"], {"allow_lossy": True, "version": "0.11.0"}, {"device": "A100"}),
        (
            "quantization",
            ["fp8_per_tensor"],
            {"allow_lossy": True, "device": "A100", "config": shapes.QWEN25_72B, "count": 4},
            {"config": shapes.quantized(shapes.QWEN25_72B, 4)},
        ),
        ("decode-context-parallel-size", [2, 4, 8], {"config": shapes.DEEPSEEK_V3, "count": 8}, {"count": 1}),
        ("decode-context-parallel-size", [2], {"config": shapes.QWEN3_235B, "count": 8}, {"count": 4}),
        ("kv-offloading-size", [128], {"workload": FEW | {"turns": 4}}, {"workload": FEW}),
        ("kv-offloading-size", [128], {"workload": CROWD | {"input_tokens": 8000}}, {"device": "910B"}),
        ("api-server-count", [2, 4], {"workload": CROWD}, {"workload": FEW}),
        ("performance-mode", ["interactivity"], {}, {"device": "K100"}),
        ("performance-mode", ["throughput"], {"workload": CROWD}, {"workload": FEW | {"concurrency": 64}}),
        (
            "max-cudagraph-capture-size",
            [1024, 2048],
            {"workload": CROWD, "version": "0.32.0"},
            {"engine": {"flags": {"cc": {"cudagraph_capture_sizes": [1, 2]}}}},
        ),
        ("async-scheduling", [True], {"version": "0.12.0"}, {"version": "0.11.0"}),
        ("ubatch-size", [128, 256, 1024, 2048], LLAMA_CPP, {"workload": {"api": "embeddings"}}),
        (
            "moe-backend",
            ["humming", "marlin"],
            {"config": shapes.QWEN3_30B | FP4},
            {"config": shapes.LLAMA_8B | FP4},
        ),
        (
            "linear-backend",
            ["humming", "marlin"],
            {"config": shapes.LLAMA_8B | FP4},
            {"config": shapes.LLAMA_8B},
        ),
        (FUSION, [True], {"config": shapes.LLAMA_8B | FP4, "device": "B200"}, {"device": "H100"}),
        (GRAPHS, ["FULL_DECODE_ONLY"], {"device": "910B"}, {"engine": {"pin": ["compilation-config"]}}),
        ("additional-config.weight_nz_mode", [2], {"device": "910B"}, {"device": "310P"}),
        ("block-size", [32, 64], {"device": "MI300X"}, {"device": "H100"}),
        ("VLLM_ROCM_QUICK_REDUCE_QUANTIZATION", ["FP"], {"device": "MI300X", "count": 2}, {"count": 1}),
        (
            "mamba-ssm-cache-dtype",
            ["float16"],
            {"config": shapes.QWEN36_35B, "allow_lossy": True},
            {"allow_lossy": False},
        ),
        (
            "pipeline-parallel-size",
            [2],
            {"config": shapes.QWEN25_72B, "count": 4},
            {"config": shapes.LLAMA_8B},
        ),
    ],
)
def test_a_lever_is_offered_only_where_it_can_pay(name, values, where, elsewhere):
    assert (choices(name, **where), choices(name, **where | elsewhere)) == (values, [])


@pytest.mark.parametrize(
    ("heads", "kv_heads", "widths"), [(28, 4, [2, 4]), (40, 10, [2]), (9, 3, []), (32, 2, [2, 4, 8])]
)
def test_a_tensor_width_suits_the_heads(heads, kv_heads, widths):
    config = shapes.LLAMA_8B | {
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 128,
    }
    assert choices("tensor-parallel-size", config, count=8) == widths


def test_stages_are_offered_that_can_hold_the_model_on_an_odd_number_of_devices():
    assert choices("pipeline-parallel-size", shapes.QWEN3_235B, count=7) == [2, 7]


def test_speculation_needs_real_prompts_and_mtp_its_layers(own):
    def methods(config, **keys):
        return {
            (each["method"], each["num_speculative_tokens"])
            for each in choices("speculative-config", config, **keys)
        }

    ngram = {("ngram", 2), ("ngram", 5)}
    assert methods(WITH_MTP) == set()
    assert methods(WITH_MTP, workload=own) == ngram | {("mtp", 1), ("mtp", 2), ("mtp", 3)}
    assert methods(shapes.LLAMA_8B, workload=own) == ngram


@pytest.mark.parametrize(
    ("tensor", "layers"), [("model.layers.32.eh_proj", 1), ("mtp.fc", 1), ("model.layers.3.mlp", 0)]
)
def test_mtp_counts_only_if_the_index_holds_it(tmp_path, tensor, layers):
    (tmp_path / "config.json").write_text(json.dumps(WITH_MTP))
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {tensor: "a.safetensors"}})
    )
    assert describe(tmp_path, "folder").mtp_layers == layers


def test_a_baseline_that_speculates_keeps_its_method(own):
    draft = {"method": "eagle3", "model": "acme/draft", "num_speculative_tokens": 3}
    space = Space(study_of(workload=own, engine={"flags": {"speculative-config": draft}}))
    config = space.config({"speculative-config.num_speculative_tokens": 5})
    assert config.flags == {"speculative-config": draft | {"num_speculative_tokens": 5}}


def test_values_are_those_that_the_help_lists():
    catalog = ENGINES["vllm"].command_line.parse_help(["  --moe-backend {auto,marlin,triton}", "  --dtype X"])
    assert study_of(shapes.QWEN3_30B | FP4, catalog=catalog).search.flags == {"moe-backend": [None, "marlin"]}


@pytest.mark.parametrize(
    "flags", [{"compilation-config": {"custom_ops": ["all"]}}, {"cc.custom_ops": ["all"]}]
)
def test_keys_of_one_flag_combine_with_each_other_and_the_users(flags):
    space = Space(study_of(shapes.LLAMA_8B | FP4, "B200", engine={"flags": flags}))
    config = space.config({GRAPHS: "PIECEWISE", FUSION: True})
    assert nested(config.flags)["compilation-config"] == {
        "custom_ops": ["all"],
        "cudagraph_mode": "PIECEWISE",
        "pass_config": {"fuse_attn_quant": True},
        "use_inductor_graph_partition": True,
    }
    assert ("compilation-config" in config.flags) == ("compilation-config" in flags)  # in the user's own form
    assert FUSION in VLLM_FLAGS.numerics(config)


def test_plan_gives_a_json_flags_whole_values(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(shapes.LLAMA_8B))
    spec = {"model": str(tmp_path), "engine": {"flags": {"compilation-config": {"custom_ops": ["all"]}}}}
    [study] = tuner.plan(spec, device="MI300X")
    values = study["searched"]["flags"]["compilation-config"]
    assert all(value["custom_ops"] == ["all"] for value in values)
    assert any(value.get("cudagraph_mode") == "PIECEWISE" and "pass_config" in value for value in values)
    assert "compilation-config" not in study["fixed"]["flags"]


def test_a_trial_of_release_0_1_0_stays_in_the_space():
    graphs = {"compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY", "mode": 0}}
    assert Space(study_of()).contains(Config(flags=graphs))
    assert Space(study_of(device="MI300X")).contains(Config(flags={"attention-backend": "ROCM_AITER_FA"}))
    assert Space(study_of(engine={"flags": {"compilation-config": {"custom_ops": ["all"]}}})).contains(
        Config()
    )


@pytest.mark.parametrize("own", [{}, {"cudagraph_mode": None, "mode": 3}])
def test_the_baseline_is_in_its_own_space(own):
    space = Space(study_of(engine={"flags": {"compilation-config": own}}))
    assert space.config(space.parameters(space.baseline)) == space.baseline


def test_layers_that_the_user_keeps_unquantized_stay_so():
    flags = {"kv-cache-dtype": "fp8", "kv-cache-dtype-skip-layers": "sliding_window"}
    assert "kv-cache-dtype-skip-layers" not in study_of(shapes.GEMMA_4B, engine={"flags": flags}).search.flags


@pytest.mark.parametrize(
    "flags", [{"compilation-config.custom_ops": "all"}, {"compilation-config": {"custom_ops": "all"}}]
)
def test_a_key_that_changes_numerics_counts_in_either_form(flags):
    assert VLLM_FLAGS.numerics(Config(flags=flags)) == {"compilation-config.custom_ops": "all"}


@pytest.mark.parametrize("device", ["H200", "MI300X", "910B"])
@given(st.randoms(use_true_random=False))
def test_every_config_of_a_default_space_is_coherent_and_is_found_again(device, rng):
    space = Space(study_of(shapes.DEEPSEEK_V3, device, 8, CROWD, allow_lossy=True))
    config = space.config(space.draw(random.Random(rng.random())))
    flags = config.flags
    assert not flags.get("tensor-parallel-size", 1) % flags.get("decode-context-parallel-size", 1)
    assert not any("." in name for name in flags)
    assert space.contains(config) == (VLLM_FLAGS.device_count(config) <= 8)


def test_an_aiter_backend_brings_aiter_unless_that_is_pinned():
    config = Space(study_of(device="MI300X")).config({"attention-backend": "ROCM_AITER_UNIFIED_ATTN"})
    assert config.env == {"VLLM_ROCM_USE_AITER": "1"}
    assert choices("attention-backend", device="MI300X", engine={"pin": ["VLLM_ROCM_USE_AITER"]}) == [
        "TRITON_ATTN"
    ]


def test_a_compressed_all_reduce_is_lossy():
    def is_lossy(value):
        return VLLM_FLAGS.is_lossy(Config(env={"VLLM_ROCM_QUICK_REDUCE_QUANTIZATION": value}), Config())

    assert (is_lossy("INT4"), is_lossy("FP")) == (True, False)


KEYS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(".".join)


@given(KEYS, st.integers(), st.dictionaries(st.sampled_from("xyz"), st.integers(), min_size=1))
def test_a_key_is_read_back_from_its_json_and_leaves_the_others(key, value, others):
    merged = nested({"flag": others, f"flag.{key}": value})
    assert (list(merged), setting(merged, f"flag.{key}")) == (["flag"], value)
    assert nested(merged | {f"flag.{key}": None}) == {"flag": others}


@pytest.mark.parametrize(("hit_rate", "is_tried"), [(0.1, True), (0.6, False)])
def test_offload_is_launched_only_once_prefixes_miss_the_cache(store, hit_rate, is_tried):
    gauged = point(100, users=4).model_copy(update={"most_running": 4, "prefix_hit_rate": hit_rate})
    study = Study(study_of(workload=FEW | {"turns": 4}, budget={"trials": 8}), store)
    trials = drive(study, lambda flags: Outcome(points=[gauged])).journal.trials
    tried = [trial for trial in trials if "kv-offloading-size" in trial.config.flags]
    assert bool(tried) == is_tried
    assert not tried or "the prefix cache hit 10%" in tried[0].reason


def planned(folder, **keys):
    (folder / "config.json").write_text(json.dumps(shapes.GEMMA_4B))
    [study] = tuner.plan({"model": str(folder), "workload": CROWD, **keys}, device="H100")
    return study


@pytest.mark.parametrize(("name", "values"), [("language-model-only", [True]), ("stream-interval", [10, 20])])
def test_what_takes_something_from_clients_is_searched_only_where_it_is_listed(tmp_path, name, values):
    usual = planned(tmp_path)
    assert name not in usual["searched"]["flags"]
    [note] = [each for each in usual["notes"] if each.startswith(name)]
    asked = planned(tmp_path, **yaml.safe_load(note.split("`")[1]))
    assert asked["searched"]["flags"] == usual["searched"]["flags"] | {name: [None, *values]}
    assert note not in asked["notes"]


def test_scheduler_steps_are_not_searched_unasked_on_a_build_that_still_has_them():
    catalog = {"num-scheduler-steps": Option(), "block-size": Option()}
    assert set(study_of(device="enflame S60", catalog=catalog).search.flags) == {"block-size"}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("language-model-only", {"engine": {"flags": {"limit-mm-per-prompt": {"video": 2}}}}),
        ("language-model-only", {"workload": FEW | {"images": 1}}),
        ("stream-interval", {"slo": {"itl_p95_ms": 50}}),
        ("stream-interval", {"engine": {"pin": ["stream-interval"]}}),
        ("stream-interval", {"engine": {"flags": {"stream-interval": 4}}}),
    ],
)
def test_plan_does_not_suggest_taking_away_what_the_spec_needs(tmp_path, name, keys):
    study = planned(tmp_path, **keys)
    assert name not in study["searched"]["flags"]
    assert not [note for note in study["notes"] if name in note]


def test_speculation_is_not_searched_for_requests_that_vllm_would_then_refuse(own):
    assert choices("speculative-config", workload=own | {"sampling": {"top_p": 0.9}})
    assert not choices("speculative-config", workload=own | {"sampling": {"min_p": 0.05}})


def test_speculation_is_not_searched_on_answers_that_are_made_to_run_on(own, tmp_path):
    without_lengths = {"prompts": own["prompts"], "concurrency": 4}
    study = planned(tmp_path, workload=without_lengths)
    assert "speculative-config" not in study["searched"]["flags"]
    assert "only where the answers' lengths are known" in " ".join(study["notes"])


def test_a_config_for_which_the_engine_shortens_the_context_is_pruned(lab):
    flags = {"max-model-len": "auto", "fits-context": 4096, "token-ms": 20}
    tries = ["--try", "fits-context=2048 token-ms=1", "--try", "fits-context=2048 max-model-len=2048"]
    lab.tuner("run", lab.spec(flags=flags), *tries)
    assert lab.states() == ["complete", "pruned", "complete"]
    assert "2,048 tokens, from the baseline's 4,096" in lab.result()["trials"][1]["failure"]["cause"]


def test_what_clients_lose_is_said_in_best_yaml_and_the_summary(store, capsys):
    search = {"flags": {"language-model-only": [True], "stream-interval": [10]}}
    study = drive(Study(definition(search=search), store), lambda flags: works(100 + 50 * len(flags)))
    result = study.verdict()
    print_results([result], as_json=False)
    for text in (best_yaml(result, result.best), capsys.readouterr().out):
        assert "the server refuses images" in text
        assert "in bursts" in text
    assert yaml.safe_load(best_yaml(result, result.best))["stream-interval"] == 10
