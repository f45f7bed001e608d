"""`--into` on each platform that `import` reads. Only the lines of what changed are touched."""

import pytest
import yaml

from tests.support.into import changed_lines, engine_of, measured
from tuner import BadInput, import_spec

RUNTIME = """\
kind: VLLMRuntime
metadata: {name: chat}
spec:
  model:
    modelURL: acme/chat
    maxNumSeqs: 16   # a guess
  vllmConfig:
    v1: true
    enablePrefixCaching: true
  deploymentConfig:
    image: {registry: docker.io, name: "vllm/vllm-openai:v1"}
    resources:
      gpu: "1"
"""
CHART = """\
image:
  tag: v1
  command: ["vllm", "serve", "acme/chat", "--max-num-seqs", "16"]
resources:
  limits:
    nvidia.com/gpu: 1
"""
LLM_D = """\
modelArtifacts: {name: acme/chat, uri: "hf://acme/chat"}
decode:
  containers:
    - name: vllm
      image: x/vllm:1
      modelCommand: vllmServe
      args: [--max-num-seqs, "16"]
"""
PREFILL = "prefill:\n  containers: [{name: vllm, image: 'x/vllm:1', modelCommand: vllmServe}]\n"
KSERVE = """\
kind: InferenceService
metadata: {name: chat}
spec:
  predictor:
    model:
      args:
        - --model_id=acme/chat
        - --max_num_seqs=16
      resources:
        limits: {nvidia.com/gpu: "1"}
"""
KSERVE_LLM = """\
kind: LLMInferenceService
spec:
  model: {uri: "hf://acme/chat"}
  template:
    containers:
      - name: main
        env:
          - name: VLLM_ADDITIONAL_ARGS
            value: "--max-num-seqs 16"
        resources:
          limits: {nvidia.com/gpu: 1}
"""
RAY_SERVICE = """\
kind: RayService
spec:
  serveConfigV2: |
    applications:
      - args:
          llm_configs:
            - model_loading_config: {model_id: acme/chat}
              engine_kwargs:
                max_num_seqs: 16   # a guess
"""
SKYPILOT = """\
resources:
  accelerators: L4:1
run: |
  vllm serve acme/chat \\
    --max-num-seqs 16
  echo over
"""
CONFIG = "model: acme/chat\nmax_num_seqs: 16\ndtype: half\n"
BARE_KSERVE_LLM = "kind: LLMInferenceService\nspec:\n  model: {uri: 'hf://acme/chat'}\n"
ALL = [RUNTIME, CHART, LLM_D, KSERVE, KSERVE_LLM, BARE_KSERVE_LLM, RAY_SERVICE, SKYPILOT, CONFIG]


def tuned(text, changes, env=None, **keys):
    """None removes a flag."""
    own = engine_of(text)
    flags = {name: value for name, value in (own.flags | changes).items() if value is not None}
    return measured(flags, own.env | (env or {}), baseline=own.flags, own_env=own.env, **keys)


@pytest.mark.parametrize("text", ALL)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"max-num-seqs": 64, "block-size": 32, "gpu-memory-utilization": 0.85},
        {"max-num-seqs": None, "enforce-eager": True, "enable-prefix-caching": False},
        {"compilation-config": {"cudagraph_mode": "PIECEWISE", "compile_sizes": [1, 2]}},
    ],
)
def test_the_file_then_gives_what_was_measured(into, text, changes):
    result = tuned(text, changes)
    after = into(text, result)
    assert engine_of(after).flags == result.best.flags
    assert changes or after == text


@pytest.mark.parametrize("text", [each for each in ALL if each != CONFIG])
def test_a_variable_is_added(into, text):
    assert engine_of(into(text, tuned(text, {}, {"VLLM_NEW": "1"}))).env == {"VLLM_NEW": "1"}


@pytest.mark.parametrize("text", [RUNTIME, CHART, LLM_D, KSERVE, KSERVE_LLM, SKYPILOT])
@pytest.mark.parametrize("flag", ["tensor-parallel-size", "data-parallel-size"])
def test_the_cards_keep_in_step(into, text, flag):
    result = tuned(text, {flag: 2}, devices=2)
    after = into(text, result)
    assert engine_of(after).flags == result.best.flags
    assert yaml.safe_load(import_spec(after))["max_devices"] == 2


@pytest.mark.parametrize(
    ("text", "changes", "lines"),
    [
        (RUNTIME, {"gpu-memory-utilization": 0.85}, ['+ gpuMemoryUtilization: "0.85"']),
        (RUNTIME, {"enable-chunked-prefill": True}, ["+ enableChunkedPrefill: true"]),
        (RUNTIME, {"block-size": 32}, ["+ extraArgs:", "+ - --block-size", '+ - "32"']),
        (LLM_D, {"tensor-parallel-size": 2}, ["+ parallelism:", "+ tensor: 2"]),
        (
            RAY_SERVICE,
            {"max-num-seqs": 64},
            ["- max_num_seqs: 16   # a guess", "+ max_num_seqs: 64   # a guess"],
        ),
        (CONFIG, {"max-num-seqs": 64}, ["- max_num_seqs: 16", "+ max_num_seqs: 64"]),
    ],
)
def test_a_platforms_own_key_is_used_where_it_has_one(into, text, changes, lines):
    result = tuned(text, changes, devices=changes.get("tensor-parallel-size", 1))
    assert changed_lines(text, into(text, result)) == lines


def test_a_variable_that_lists_a_pods_cards_grows_with_them(into):
    text = LLM_D + '      env: [{name: CUDA_VISIBLE_DEVICES, value: "0"}]\n'
    assert 'value: "0,1"' in into(text, tuned(text, {"tensor-parallel-size": 2}, devices=2))


def test_a_variable_among_the_charts_configs_is_changed_there(into):
    text = CHART + 'configs:\n  VLLM_USE_X: "1"\n'
    assert into(text, tuned(text, {}, {"VLLM_USE_X": "0"})) == text.replace('X: "1"', 'X: "0"')


def test_prefill_and_decode_are_chosen_by_their_roles(into):
    text = LLM_D + PREFILL
    result = tuned(text, {"max-num-seqs": 64})
    with pytest.raises(BadInput, match="There are: decode, prefill"):
        into(text, result)
    assert into(text, result, service="decode") == text.replace('"16"', '"64"')
    assert any("one at a time" in note for note in into.notes)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (RUNTIME, "+ replicas: 3"),
        (CHART, "+ replicaCount: 3"),
        (LLM_D, "+ replicas: 3"),
        (KSERVE, "+ minReplicas: 3"),
        (KSERVE_LLM, "+ replicas: 3"),
        (RAY_SERVICE, "+ num_replicas: 3"),
    ],
)
def test_replicas(into, text, line):
    assert changed_lines(text, into(text, tuned(text, {}), replicas=3))[-1] == line
