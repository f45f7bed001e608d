"""Memory arithmetic, and what `tuner plan` says. The logged figures are llm-d-planner's, on an H100."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support import shapes
from tests.support.estimates import checkpoint, estimate
from tests.support.gguf_files import header_only
from tests.support.studies import GPU, definition, drive, fails, judged, works
from tuner.core.config import Config
from tuner.devices.names import imagined
from tuner.engines.vllm.memory import surely_fails
from tuner.models.checkpoint import describe
from tuner.models.gguf import config_in
from tuner.spec.loading import shipped_specs
from tuner.study.experiments.study import Study

LOGGED = {"max-model-len": 8192, "gpu-memory-utilization": 0.95}
AWQ_30B = shapes.quantized(shapes.QWEN3_30B, 4)


@pytest.fixture
def plan(tmp_path):
    def make(config, flags=None, env=None, *, device="H100", memory=None, count=None, **keys):
        (tmp_path / "config.json").write_text(json.dumps(config))
        spec = {"model": str(tmp_path), "engine": {"flags": flags or {}, "env": env or {}}, **keys}
        [study] = tuner.plan(spec, device=device, device_memory=memory, device_count=count)
        return study

    return make


@pytest.mark.parametrize(
    ("config", "flags", "weights_gib", "tokens"),
    [
        (shapes.LLAMA_8B, {}, 14.99, 476016),
        (shapes.LLAMA_8B, {"kv-cache-dtype": "fp8"}, 14.99, 952032),
        (shapes.LLAMA_8B, {"quantization": "fp8"}, 8.49, 529248),
        (shapes.LLAMA_8B, {"dtype": "float32"}, 29.98, 175296),
        (shapes.LLAMA_8B, {"tensor-parallel-size": 4}, 3.77, 2209792),
        (shapes.LLAMA_8B, {"pipeline-parallel-size": 4}, 4.26, 2257264),
        (shapes.quantized(shapes.LLAMA_8B, 4), {}, 5.38, 554704),
        (shapes.QWEN3_30B, {}, 56.88, 168288),
        (shapes.DEEPSEEK_LITE, {}, 29.43, 1505552),
        (shapes.GEMMA_27B, {}, 51.45, 36560),
        (shapes.GEMMA_12B, {}, 23.31, 130304),
    ],
)
def test_the_arithmetic_agrees_with_real_logs(config, flags, weights_gib, tokens):
    found = estimate(config, LOGGED | flags, version="0.19.0")
    assert (found.fits, found.weights_gib) == (True, pytest.approx(weights_gib, rel=0.03))
    assert found.kv_tokens == pytest.approx(tokens, rel=0.05)


@pytest.mark.parametrize(
    ("config", "gib"),
    [
        (shapes.DEEPSEEK_V3, 641.3),
        (shapes.QWEN36_35B, 66.97),
        (shapes.quantized(shapes.QWEN3_235B, 4), 115.5),
    ],
)
def test_shapes_alone_give_the_size_of_a_checkpoint(config, gib):
    assert estimate(config, {}).weights_gib == pytest.approx(gib, rel=0.03)


def test_latents_and_repeated_heads_are_not_split_and_a_state_costs_every_request():
    def bytes_per_token(config, **flags):
        found = estimate(config, LOGGED | {name.replace("_", "-"): value for name, value in flags.items()})
        return round(found.kv_gib * 2**30 / found.kv_tokens)

    assert bytes_per_token(shapes.DEEPSEEK_LITE, tensor_parallel_size=2) == 31104
    assert {bytes_per_token(shapes.QWEN3_30B, tensor_parallel_size=n) for n in (4, 8)} == {98304 // 4}
    assert bytes_per_token(shapes.QWEN36_35B, max_model_len=8192) == 20480 + 2 * 30 * 2146304 // 8192


def test_a_sliding_window_holds_a_context_that_whole_layers_would_not():
    found = estimate(shapes.GEMMA_27B, {"gpu-memory-utilization": 0.95})
    assert (found.fits, found.longest_context, found.kv_gib < 20) == (True, 131072, True)


def test_the_size_on_disk_corrects_the_shapes_and_a_placeholder_does_not():
    assert estimate(shapes.LLAMA_8B, {"quantization": "ascend"}, gib=9).weights_gib == pytest.approx(9)
    assert estimate(shapes.LLAMA_8B, {}, gib=0.001).weights_gib == pytest.approx(14.96, abs=0.01)


def test_blocks_that_cannot_hold_the_context_and_a_cpu_variable_are_named(plan):
    flags = {"max-model-len": 16384, "max-num-seqs": 1, "enforce-eager": True, "kv-cache-dtype": "fp8"}
    flags |= {"cpu-offload-gb": 2, "num-gpu-blocks-override": 300}
    newest = plan(AWQ_30B, flags, device="RTX 3070", memory=16)
    assert newest["fits"] and "before vLLM 0.34, 300 blocks of 16 tokens hold 4,800" in newest["warnings"][0]
    flags["block-size"] = 16
    study = plan(AWQ_30B, flags, {"VLLM_CPU_KVCACHE_SPACE": 8}, device="RTX 3070", memory=16)
    assert (study["fits"], study["kv_tokens"], study["weights_gib"]) == (
        False,
        4800,
        pytest.approx(13.65, abs=0.1),
    )
    assert (
        "300 blocks of 16 tokens hold 4,800, so they can't hold one request of 16,384" in study["warnings"][0]
    )
    assert study["warnings"][1].startswith("VLLM_CPU_KVCACHE_SPACE does nothing on a GPU")
    enough = flags | {"max-model-len": 8192, "num-gpu-blocks-override": 800}
    assert plan(AWQ_30B, enough, device="RTX 3070", memory=16)["fits"]
    assert not plan(AWQ_30B, enough | {"cpu-offload-gb": 0}, device="RTX 3070", memory=16)["fits"]


@pytest.mark.parametrize(
    ("config", "flags", "device", "fits", "words"),
    [
        (shapes.QWEN3_32B, {}, "L4", False, "The weights take 61.0 GiB"),
        (shapes.QWEN3_32B, {"gpu-memory-utilization": 0.9}, "H100", False, "Lower max-model-len to"),
        (shapes.LLAMA_8B, {"tp": 3}, "H100", False, "32 attention heads can't be split"),
        (shapes.LLAMA_8B, {"tp": 8}, "H100", False, "and the largest node has 4"),
        (shapes.QWEN3_30B, {"max-model-len": 65536}, "H200", False, "holds 40,960 without rope scaling"),
        (shapes.LLAMA_8B, {"kv-cache-memory-bytes": "70G"}, "H100", False, "is given 70.0 GiB"),
        (shapes.quantized(shapes.QWEN3_235B, 4), {"tp": 4}, "K100", True, "no 4-bit MoE kernel"),
        (AWQ_30B, {}, "910B", True, "not known to run awq"),
        (shapes.LLAMA_8B, {"max-model-len": 4096, "dtype": "bfloat16"}, "310P", True, "has no bfloat16"),
        (shapes.LLAMA_8B, {"max-model-lenn": 4096}, "H100", True, "Did you mean 'max-model-len'"),
        ({"vocab_size": 5}, {}, "H100", None, "shapes can't be read"),
        (shapes.LLAMA_8B, {}, "Unheard-of", None, "give --device and --device-memory"),
    ],
)
def test_it_says_why(plan, config, flags, device, fits, words):
    study = plan(config, flags, device=device, count=4)
    assert study["fits"] is fits
    assert [warning for warning in study["warnings"] if words in warning]


def test_a_gguf_header_gives_the_shapes_and_layers_left_on_the_host_make_room(tmp_path):
    file = header_only(tmp_path / "m-Q4_K_M.gguf", shapes.QWEN3_32B, 18 * 2**30)
    assert (describe(file, "folder").context, describe(file, "folder").shape.layers) == (40960, 64)

    def study(layers):
        engine = {"kind": "llama.cpp", "flags": {"ngl": layers, "ctx-size": 8192}}
        return tuner.plan({"model": str(tmp_path), "engine": engine}, device="3070 16GB")[0]

    assert (study(99)["fits"], study(32)["fits"], study(32)["weights_gib"]) == (False, True, 9)
    assert study(99)["searched"]["flags"]["n-gpu-layers"] == [99, 36, 44, 50, 999, None]


@given(st.binary(max_size=200))
def test_a_damaged_gguf_header_gives_no_shape(tmp_path_factory, rest):
    file = tmp_path_factory.getbasetemp() / "damaged.gguf"
    file.write_bytes(b"GGUF\3\0\0\0" + bytes(8) + b"\2" + bytes(7) + rest)
    assert checkpoint(config_in(file)).shape is None


JUNK = (
    st.none()
    | st.booleans()
    | st.integers(-1, 10**12)
    | st.floats()
    | st.text(max_size=3)
    | st.just([1])
    | st.just({})
)
FAMILIES = [shapes.QWEN36_35B["text_config"], shapes.DEEPSEEK_V3, AWQ_30B, shapes.GEMMA_4B["text_config"]]


@given(st.sampled_from(FAMILIES), st.data())
def test_no_config_breaks_the_arithmetic(config, data):
    damage = data.draw(
        st.dictionaries(st.sampled_from([*config, "rope_scaling", "layer_types"]), JUNK, max_size=3)
    )
    found = estimate(config | damage, {})
    assert found.weights_gib is None or found.weights_gib > 0


@given(
    st.sampled_from([(shapes.LLAMA_8B, 15), (shapes.QWEN3_32B, 61), (shapes.GEMMA_27B, 51), (AWQ_30B, 15.7)]),
    st.sampled_from([16, 24, 48, 80]),
    st.fixed_dictionaries(
        {
            "tensor-parallel-size": st.sampled_from([1, 2, 4]),
            "gpu-memory-utilization": st.floats(0.3, 1),
            "max-model-len": st.integers(1, 40960),
            "cpu-offload-gb": st.integers(0, 8),
        }
    ),
)
def test_what_is_skipped_is_never_what_plan_calls_possible(model, memory, flags):
    kind = imagined("GPU", memory)
    assert not (
        surely_fails(checkpoint(*model), kind, Config(flags=flags))
        and estimate(model[0], flags, kind, model[1]).fits
    )


def test_a_run_skips_what_surely_cannot_start_but_never_the_baseline(store):
    search = {"flags": {"tp": [1, 2, 4], "max-model-len": [4096, 8192]}}
    study = definition(kind=GPU, checkpoint=checkpoint(shapes.QWEN25_72B, 135.4), search=search)
    launches = drive(
        Study(study, store), lambda flags: works() if flags else fails("out_of_memory")
    ).journal.launches
    assert sorted(launch.config.flags.get("tensor-parallel-size", 1) for launch in launches) == [
        1,
        2,
        2,
        4,
        4,
    ]
    assert "are not launched" in judged(study, launches, None).warnings[-1]


def test_every_shipped_spec_is_planned_without_its_model_or_device(tmp_path):
    for name in shipped_specs():
        [study] = tuner.plan(tuner.load_spec(name, {"model": str(tmp_path / "absent")}))
        assert study["searched"]["flags"]
        assert not [warning for warning in study["warnings"] if "no flag known" in warning]
        assert 0 < study["duration_s"] <= tuner.load_spec(name).budget.time


def test_the_command_reads_modelscopes_cache_and_launches_nothing(lab):
    folder = lab.folder / "ms/hub/models/acme/Chat-1___5"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(shapes.LLAMA_8B))
    lab.env |= {"MODELSCOPE_CACHE": str(lab.folder / "ms"), "HF_HUB_OFFLINE": "1", "HOME": str(lab.folder)}
    spec = lab.spec(model="acme/Chat-1.5", flags={"max-num-seqs": 8}, search={"a": [1, 2]})
    options = ("--device", "H100", "--device-memory", "80", "--device-count", "2")
    [study] = json.loads(lab.tuner("plan", spec, *options, "--json").stdout)["studies"]
    assert (study["fits"], study["weights_gib"], study["trials"]) == (True, 14.96, 3)
    said = lab.tuner("plan", spec, *options).stdout
    assert all(
        words in said for words in ("up to 131,072 tokens", "Searched: a: 1, 2", "Fixed:    max-num-seqs: 8")
    )
    assert not lab.notes() + lab.notes("helps")


def test_a_flag_does_not_quantize_a_checkpoint_and_each_alternative_is_sized(plan, tmp_path):
    (tmp_path / "awq").mkdir()
    (tmp_path / "awq/config.json").write_text(json.dumps(shapes.quantized(shapes.QWEN3_32B, 4)))
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {"total_size": 61 * 2**30}})
    )
    flags, search = (
        {"quantization": "awq", "max-model-len": 2048},
        {"model": [str(tmp_path / "awq/config.json")]},
    )
    study = plan(shapes.QWEN3_32B, flags, device="2x 4090", search=search)
    assert (study["fits"], study["weights_gib"], study["device"]["count"]) == (False, 61, 2)
    assert [(other["fits"], round(other["weights_gib"])) for other in study["alternatives"]] == [(True, 18)]
