"""`export --into` on the Helm values of vLLM's production stack."""

import pytest
import yaml

from tests.support.into import changed_lines, engine_of, measured
from tuner import BadInput, import_spec, load_spec

VALUES = """\
# ours
servingEngineSpec:
  runtimeClassName: ""
  modelSpec:
  - name: chat   # the model
    repository: "vllm/vllm-openai"
    tag: v1
    modelURL: acme/chat
    replicaCount: 2

    requestGPU: 1
    vllmConfig:
      enablePrefixCaching: true
      maxModelLen: 4096
      maxNumSeqs: 16   # a guess
      extraArgs: ["--enforce-eager", "--kv-cache-dtype", "fp8"]
    env:
      - name: VLLM_OLD
        value: "1"
  - name: other
    modelURL: acme/other
routerSpec:
  routingLogic: session
"""
OWN = {
    "enable-prefix-caching": True,
    "max-model-len": 4096,
    "max-num-seqs": 16,
    "enforce-eager": True,
    "kv-cache-dtype": "fp8",
}
ENV = {"VLLM_OLD": "1"}
ARGS = '- extraArgs: ["--enforce-eager", "--kv-cache-dtype", "fp8"]'


def tuned(changes, env=ENV, *, baseline=OWN, own_env=ENV, **keys):
    """None removes a flag."""
    flags = {name: value for name, value in (baseline | changes).items() if value is not None}
    return measured(flags, env, baseline=baseline, own_env=own_env, **keys)


def one_model(*lines):
    head = "servingEngineSpec:\n  modelSpec:\n  - name: chat\n    modelURL: acme/chat\n"
    return head + "".join(f"    {line}\n" for line in lines)


def test_a_kept_baseline_changes_no_byte(into):
    assert into(VALUES, tuned({})) == VALUES


@pytest.mark.parametrize(
    ("changes", "lines"),
    [
        ({"max-num-seqs": 64}, ["- maxNumSeqs: 16   # a guess", "+ maxNumSeqs: 64   # a guess"]),
        ({"max-num-seqs": None}, ["- maxNumSeqs: 16   # a guess"]),
        ({"enable-prefix-caching": False}, ["- enablePrefixCaching: true", "+ enablePrefixCaching: false"]),
        ({"max-model-len": 1048576}, ["- maxModelLen: 4096", '+ maxModelLen: "1048576"']),
        ({"enforce-eager": None}, [ARGS, '+ extraArgs: ["--kv-cache-dtype", "fp8"]']),
        ({"kv-cache-dtype": "fp8_e5m2"}, [ARGS, "+" + ARGS[1:].replace("fp8", "fp8_e5m2")]),
        ({"block-size": 32}, [ARGS, "+" + ARGS[1:].replace("]", ', "--block-size", "32"]')]),
    ],
)
def test_a_flag_is_changed_where_it_stands_and_a_new_one_goes_into_extra_args(into, changes, lines):
    result = tuned(changes)
    after = into(VALUES, result)
    assert changed_lines(VALUES, after) == lines
    assert engine_of(after).flags == result.best.flags


def test_variables_are_changed_added_and_removed(into):
    after = into(VALUES, tuned({}, {"VLLM_OLD": "2", "VLLM_NEW": "a"}))
    assert changed_lines(VALUES, after) == [
        '- value: "1"',
        '+ value: "2"',
        "+ - name: VLLM_NEW",
        "+ value: a",
    ]
    assert engine_of(into(VALUES, tuned({}, {}))).env == {}


def test_more_cards_get_the_key_for_which_the_chart_mounts_shared_memory(into):
    after = into(VALUES, tuned({"tensor-parallel-size": 2}, devices=2))
    assert changed_lines(VALUES, after) == ["- requestGPU: 1", "+ requestGPU: 2", "+ tensorParallelSize: 2"]
    assert into.notes == []


def test_the_image_and_the_replicas(into):
    after = into(VALUES, tuned({}), image="registry:5000/vllm:0.9", replicas=3)
    entry = yaml.safe_load(after)["servingEngineSpec"]["modelSpec"][0]
    assert entry["repository"] == "registry:5000/vllm"
    assert entry["tag"] == "0.9"
    assert entry["replicaCount"] == 3
    with pytest.raises(BadInput, match="the chart needs a tag"):
        into(VALUES, tuned({}), image="registry:5000/vllm")


@pytest.mark.parametrize(
    "config",
    [
        ["vllmConfig: {maxNumSeqs: 16}"],
        ["vllmConfig:", "  maxNumSeqs: 16"],
        ["vllmConfig:", "  maxNumSeqs: 16", "  extraArgs:"],
        ["vllmConfig:", "  maxNumSeqs: 16", "  extraArgs: []"],
        ["vllmConfig:", "  maxNumSeqs: 8", "  extraArgs:", "  - --max-num-seqs=16"],
    ],
)
@pytest.mark.parametrize(
    "changes",
    [{"max-num-seqs": None}, {"max-num-seqs": 64, "compilation-config": {"cudagraph_mode": "PIECEWISE"}}],
)
def test_prefix_caching_stays_off_in_any_layout(into, config, changes):
    result = tuned(changes, {}, baseline={"enable-prefix-caching": False, "max-num-seqs": 16}, own_env={})
    assert engine_of(into(one_model(*config), result)).flags == result.best.flags


def test_a_first_vllm_config_is_written_only_if_prefix_caching_was_measured_as_it_sets_it(into):
    with pytest.raises(BadInput, match="turns prefix caching on or off"):
        into(one_model(), measured({"block-size": 32}, baseline={}))
    flags = {"block-size": 32, "enable-prefix-caching": True}
    assert engine_of(into(one_model(), measured(flags, baseline={}))).flags == flags


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("maxModelLen: 4096", "maxModelLen: 8192", "--max-model-len at 8192, and was measured with 4096"),
        ("      enablePrefixCaching: true\n", "", "--enable-prefix-caching at false"),
        ("acme/chat", "acme/new", "There are: chat, other"),
        ("replicaCount: 2", "raySpec: {headNode: {requestGPU: 1}}", "a model with a raySpec"),
    ],
)
def test_values_that_are_not_what_was_measured_are_refused(into, old, new, said):
    with pytest.raises(BadInput, match=said):
        into(VALUES.replace(old, new), tuned({"max-num-seqs": 64}))


@pytest.mark.parametrize(
    ("line", "name"), [("    modelURL: acme/other", "other"), ("  routingLogic: session", "routerSpec")]
)
def test_an_anchor_must_not_change_what_was_not_measured(into, line, name):
    indent = line[: len(line) - len(line.lstrip())]
    shared = VALUES.replace("    env:", "    env: &env").replace(line, f"{line}\n{indent}env: *env")
    with pytest.raises(BadInput, match=f"an anchor shares these settings with '{name}'"):
        into(shared, tuned({}, {"VLLM_OLD": "2"}))


def test_a_variable_that_all_models_share_is_outranked_but_never_removed(into):
    before = one_model() + "  configs: {VLLM_OLD: '1'}\n"
    after = into(before, measured({}, {"VLLM_OLD": "2"}, baseline={}, own_env=ENV))
    assert changed_lines(before, after) == ["+ env:", "+ - name: VLLM_OLD", '+ value: "2"']
    with pytest.raises(BadInput, match="VLLM_OLD can't be changed"):
        into(before, measured({}, {}, baseline={}, own_env=ENV))


def test_import_says_at_once_that_a_model_needs_a_vllm_config():
    assert "enablePrefixCaching" in import_spec(one_model())
    assert "enable-prefix-caching" not in engine_of(one_model()).flags
    assert "enablePrefixCaching" not in import_spec(one_model("vllmConfig: {maxNumSeqs: 8}"))


@pytest.mark.parametrize(
    "limits", [["limitCPU: 2500m", "limitMemory: 8Gi"], ["resources: {limits: {cpu: 2500m, memory: 8Gi}}"]]
)
def test_limits_and_shared_memory_are_carried_over_to_docker(limits):
    lines = ["repository: vllm/vllm-openai", "tag: v1", "shmSize: 8Gi", "vllmConfig: {tensorParallelSize: 2}"]
    said = import_spec(one_model(*lines, *limits), runtime="docker")
    container = load_spec(yaml.safe_load(said)).engine.container
    assert [container.option(name) for name in ("--cpus", "--memory")] == ["2.5", "8g"]
    assert container.shm_size == "8g"
    assert "Trials run without" not in said
