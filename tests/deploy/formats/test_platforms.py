"""The places where vLLM is deployed, each with the same server in it."""

import pytest
import yaml

from tuner import BadInput, import_spec, load_spec

FLAGS = {"tensor-parallel-size": 2, "max-model-len": 9000}
STACK = """
servingEngineSpec:
  modelSpec:
  - {name: a, repository: vllm/vllm-openai, tag: v1, modelURL: acme/chat, requestGPU: 2, enableLoRA: false,
     vllmConfig: {enablePrefixCaching: true, tensorParallelSize: 2, extraArgs: [--max-model-len=9000]},
     env: [{name: A, value: "1"}], hf_token: hf_private}
  - {name: b, modelURL: acme/other}
"""
RUNTIME = """
kind: VLLMRuntime
spec:
  model: {modelURL: acme/chat, maxModelLen: 9000, enableTool: false, toolCallParser: ""}
  vllmConfig: {tensorParallelSize: 2, v1: true, env: [{name: A, value: "1"}]}
  deploymentConfig: {image: {name: "vllm/vllm-openai:v1"}, resources: {gpu: "2"}}
"""
LLM_D = """
modelArtifacts: {uri: "hf://acme/chat"}
decode:
  parallelism: {tensor: 2, data: 1}
  containers:
  - {name: v, image: "x/cuda:1", env: [{name: A, value: "1"}], %s}
"""
KSERVE = """
kind: InferenceService
metadata: {name: chat}
spec:
  predictor:
    model: {runtime: own, storageUri: "hf://acme/chat", args: [--max_length, "9000", --backend=vllm]}
---
kind: ServingRuntime
metadata: {name: own}
spec:
  containers:
  - {name: c, image: "x/vllm:1", args: [--model=/mnt/models, -tp, "2"], env: [{name: A, value: "1"}]}
"""
KSERVE_LLM = """
kind: LLMInferenceService
spec:
  model: {uri: "hf://acme/chat", name: acme/chat}
  parallelism: {tensor: 2}
  template:
    containers:
    - {name: main, env: [{name: A, value: "1"}, {name: VLLM_ADDITIONAL_ARGS, value: --max-model-len 9000}]}
"""
RAY_SERVICE = """
kind: RayService
spec:
  serveConfigV2: |
    applications:
    - runtime_env: {env_vars: {A: "1"}}
      args:
        llm_configs:
        - model_loading_config: {model_id: acme/chat}
          engine_kwargs: {tensor_parallel_size: 2, max_model_len: 9000}
"""
SKYPILOT = """
envs: {A: 1}
resources: {accelerators: {L4: 2, A10G: 2}}
run: |
  LENGTH=9000
  python -m vllm.entrypoints.openai.api_server --model acme/chat \\
    -tp $SKYPILOT_NUM_GPUS_PER_NODE --max-model-len $LENGTH 2>&1 | tee log
"""
CONFIG_MAP = """
kind: ConfigMap
metadata: {name: c}
data:
  start.sh: |
    if [ "$A" = 1 ]; then vllm serve acme/chat --config /etc/c/own.yaml; else vllm serve acme/other; fi
  own.yaml: "{tensor-parallel-size: 2, max-model-len: 9000}"
---
spec:
  containers:
  - {name: a, image: x, command: [sh, /etc/c/start.sh], env: [{name: A, value: "1"}],
     volumeMounts: [{name: v, mountPath: /etc/c}]}
  volumes: [{name: v, configMap: {name: c}}]
"""
SLURM = """#!/bin/bash
#SBATCH --gres=gpu:a100:2
export A=1
srun apptainer run --nv -B /data docker://vllm/vllm-openai:v1 \\
  acme/chat -tp $SLURM_GPUS_ON_NODE --max-model-len 9000
"""
PYTHON = """
import argparse, os, vllm
os.environ["A"] = "1"
def main(args):
    settings = dict(max_model_len=9 * THOUSAND)
    settings["tensor_parallel_size"] = args.tp
    return vllm.LLM(f"{OWNER}/chat", **settings)
OWNER, = ["other"]
OWNER = os.getenv("OWNER", "acme")
THOUSAND = 1000
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tp", type=int, default=2)
    main(parser.parse_args())
"""
RAY_PYTHON = """
config = LLMConfig(
    model_loading_config={"model_id": "acme/chat"},
    engine_kwargs=dict(tensor_parallel_size=2, max_model_len=9000),
    runtime_env={"env_vars": {"A": "1"}},
)
"""
CUSTOM = "command: [sh, -c], args: ['vllm serve acme/chat -tp $TP_SIZE --max-model-len 9000']"


def imported(text, pick=1):
    return load_spec(yaml.safe_load(import_spec(text, pick=pick)))


@pytest.mark.parametrize(
    "text",
    [
        *(KSERVE, KSERVE_LLM, RAY_SERVICE, SKYPILOT, CONFIG_MAP, SLURM, PYTHON, RAY_PYTHON),
        LLM_D % "modelCommand: vllmServe, args: [--max-model-len, '9000']",
        LLM_D % f"modelCommand: custom, {CUSTOM}",
    ],
)
def test_the_model_the_flags_and_the_variables_are_found(text):
    spec = imported(text)
    assert (spec.model, spec.engine.flags, spec.engine.env) == (["acme/chat"], FLAGS, {"A": "1"})


def test_production_stack_gives_each_model_with_what_the_chart_adds():
    spec = imported(STACK)
    assert spec.engine.flags == FLAGS | {"enable-prefix-caching": True}
    assert (spec.engine.image, spec.max_devices) == ("vllm/vllm-openai:v1", 2)
    assert (spec.engine.env, imported(STACK, 2).model) == (
        {"A": "1"},
        ["acme/other"],
    )


def test_apptainer_keeps_its_image_its_folders_and_the_jobs_devices():
    spec = imported(SLURM)
    container = spec.engine.container
    assert (spec.engine.image, container.runtime, container.volumes) == (
        "vllm/vllm-openai:v1",
        "apptainer",
        ["/data:/data"],
    )
    assert (spec.max_devices, "started through `srun`" in import_spec(SLURM)) == (2, True)


def test_calls_and_changes_to_a_dict_are_followed():
    text = """
def set_up():
    os.environ["A"] = "1"
def start(tp=1):
    settings = {"tensor_parallel_size": tp, "seed": 3, "max_model_len": int(10000 * 0.9)}
    settings.pop("seed")
    return LLM("acme/chat", **settings)
set_up()
start(tp=2)
"""
    assert (imported(text).engine.flags, imported(text).engine.env) == (FLAGS, {"A": "1"})


@pytest.mark.parametrize(
    "text",
    [
        'a = EngineArgs(model="acme/chat", max_model_len=9000)\na.tensor_parallel_size = 2',
        'class S:\n  def __init__(self, tp=1):\n    self.e = LLM("acme/chat", tensor_parallel_size=tp, '
        "max_model_len=9000)\nS(2)",
        'c = ["vllm", "serve", "acme/chat"]\nc += ["-tp", '
        'str(2)]\nc.append("--max-model-len=9000")\nsubprocess.run(c)',
        'p.add_argument("--tp", default=1)\nLLM("acme/chat", tensor_parallel_size=args.tp, '
        "max_model_len=9000)",
    ],
)
def test_other_ways_to_start_it_from_python(text):
    spec = load_spec(yaml.safe_load(import_spec(text, args=["--tp", "2"])))
    assert (spec.model, spec.engine.flags) == (["acme/chat"], FLAGS)


def test_a_slurm_job_of_two_nodes_gives_its_layout_and_may_span_them():
    spec = imported(
        "#!/bin/sh\n#SBATCH -N 2\n#SBATCH --gpus-per-node=4\nvllm serve a/b -tp $SLURM_GPUS_PER_NODE -pp "
        "$SLURM_NNODES"
    )
    assert (list(spec.engine.flags.values()), spec.max_devices, spec.max_nodes) == ([4, 2], 8, 2)


def test_a_revision_in_the_models_address_is_kept():
    assert (
        imported(KSERVE_LLM.replace("hf://acme/chat", "hf://acme/chat:v2")).engine.flags["revision"] == "v2"
    )


def test_what_only_a_run_of_the_python_program_would_know_is_left_out_and_named():
    said = import_spec(
        "n = 1\nif big():\n    n = 2\nLLM('a/b', max_num_seqs=n, seed=draw(), dtype='half', **more())"
    )
    assert yaml.safe_load(said)["engine"]["flags"] == {"dtype": "half"}
    assert all(words in said for words in ("--max-num-seqs is left out", "--seed is left out", "behind `**`"))


@pytest.mark.parametrize("text", [STACK, RUNTIME, LLM_D % "a: b", KSERVE, KSERVE_LLM, RAY_SERVICE, SKYPILOT])
@pytest.mark.parametrize("junk", ["text", ["item"], {"key": "value"}, None])
def test_a_value_of_the_wrong_shape_gives_a_spec_or_a_clear_error(text, junk):
    def damaged(data):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            for other in [junk, *(damaged(inner) if isinstance(inner, dict | list) else ())]:
                yield (
                    {**data, key: other} if isinstance(data, dict) else [*data[:key], other, *data[key + 1 :]]
                )

    first, *others = yaml.safe_load_all(text)
    for data in damaged(first):
        try:
            assert imported(yaml.safe_dump_all([data, *others])).model
        except BadInput as error:
            assert error.cause
