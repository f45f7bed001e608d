"""What `import` carries from a user's Pod, or from the one that a chart or an operator would make."""

import pytest
import yaml

from tuner import BadInput, import_spec, load_spec
from tuner.api.import_spec import import_file
from tuner.api.references import referenced_values

DEPLOYMENT = """
kind: Deployment
metadata: {name: chat, namespace: llm}
spec:
  template:
    metadata: {labels: {app: chat}, annotations: {prometheus.io/scrape: "true"}}
    spec:
      priorityClassName: production
      hostNetwork: true
      runtimeClassName: nvidia
      nodeSelector: {pool: h100}
      tolerations: [{key: dedicated, operator: Exists, tolerationSeconds: 30}]
      affinity:
        podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}
      initContainers: [{name: wait, image: busybox}]
      volumes:
        - {name: hub, persistentVolumeClaim: {claimName: hub}}
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: of-the-proxy, secret: {secretName: tls, defaultMode: 0400}}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v1
          args: [acme/chat, --api-key, $(API_KEY), --max-num-seqs, "8"]
          env:
            - {name: HF_HOME, value: /hub}
            - {name: VLLM_USE_X, value: "1"}
            - {name: API_KEY, valueFrom: {secretKeyRef: {name: keys, key: api}}}
          envFrom: [{secretRef: {name: hub}}]
          securityContext: {privileged: true, runAsUser: 1000}
          resources: {limits: {nvidia.com/gpu: 2, memory: 64Gi}}
          volumeMounts: [{name: hub, mountPath: /hub}, {name: shm, mountPath: /dev/shm}]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
        - {name: proxy, image: nginx}
"""
STACK = """
servingEngineSpec:
  env: [{name: VLLM_SHARED, value: "1"}]
  tolerations: [{key: a, operator: Exists}]
  modelSpec:
    - {name: off-for-now, enabled: false, modelURL: acme/old}
    - name: chat
      repository: vllm/vllm-openai
      tag: v1
      modelURL: acme/chat
      modelRevision: v2
      requestCPU: 6
      requestMemory: 16Gi
      requestGPU: 2
      requestGPUType: amd.com/gpu
      pvcStorage: 50Gi
      hf_token: hf_private
      tolerations: [{key: b, operator: Exists}]
      lmcacheConfig: {enabled: true, enablePD: true}
      vllmConfig: {tensorParallelSize: 2, blockSize: 32}
"""
LLM_D = """
modelArtifacts: {name: acme/chat, uri: "%s", authSecretName: hub}
decode:
  parallelism: %s
  containers: [{name: vllm, image: "x/cuda:1", mountModelVolume: true, %s}]
"""
SERVES = "modelCommand: vllmServe"


def imported(text, **options):
    said = import_spec(text, **options)
    spec = load_spec(yaml.safe_load(said))
    return spec, spec.engine.container.template, said


def test_a_deployments_pod_is_carried_without_what_would_tie_it_to_production():
    spec, pod, said = imported(DEPLOYMENT)
    assert pod.metadata == {"namespace": "llm"}
    assert pod.spec.keys() == {"nodeSelector", "tolerations", "runtimeClassName", "volumes", "containers"}
    assert pod.spec["tolerations"][0]["tolerationSeconds"] == 30
    assert [volume["name"] for volume in pod.spec["volumes"]] == ["hub", "shm"]
    assert pod.container["securityContext"] == {"runAsUser": 1000}
    assert (pod.variables, spec.engine.env, spec.max_devices) == (
        ["HF_HOME", "API_KEY"],
        {"VLLM_USE_X": "1"},
        2,
    )
    for left_out in (
        "priorityClassName",
        "hostNetwork",
        "initContainers",
        "the container proxy",
        "privileged",
    ):
        assert left_out in said
    assert "Export these" not in said


def test_it_can_still_be_tuned_on_this_machine():
    container = imported(DEPLOYMENT, runtime="docker")[0].engine.container
    assert (container.runtime, container.pod, container.option("--memory")) == ("docker", None, "64g")
    with pytest.raises(BadInput, match="Did you mean 'docker'"):
        import_spec(DEPLOYMENT, runtime="dokcer")


def test_production_stack_gives_the_pod_of_its_chart():
    spec, pod, said = imported(STACK, release="prod")
    assert spec.engine.flags == {"enable-prefix-caching": False, "tensor-parallel-size": 2, "revision": "v2"}
    assert spec.engine.env == {"VLLM_SHARED": "1"}
    assert pod.needs == {"cpu": 6, "memory": "16Gi", "amd.com/gpu": 2}
    assert pod.spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "prod-chat-storage-claim"}
    assert pod.shared_memory["emptyDir"]["sizeLimit"] == "20Gi"
    assert pod.container["env"] == [
        {"name": "HF_HOME", "value": "/data"},
        {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "prod-secrets", "key": "hf_token_chat"}}},
    ]
    assert ([each["key"] for each in pod.spec["tolerations"]], pod.spec["runtimeClassName"]) == (
        ["a", "b"],
        "nvidia",
    )
    assert "lmcacheConfig" in said and "blockSize" in said and "hf_private" not in said


def test_a_release_is_never_guessed():
    assert "${HELM_RELEASE}-chat-storage-claim" in import_spec(STACK)
    assert "--release NAME" in import_spec(STACK)


def test_a_vllm_runtime_turns_off_what_it_does_not_ask_for():
    spec, pod, _ = imported("""
kind: VLLMRuntime
metadata: {name: chat}
spec:
  model: {modelURL: acme/chat, maxNumSeqs: 0, hfTokenSecret: {hfTokenSecretName: hub}}
  vllmConfig: {v1: true}
  storageConfig: {enabled: true}
  deploymentConfig:
    image: {registry: docker.io, name: "vllm/vllm-openai:v1"}
    resources: {cpu: "10", gpu: "1"}
""")
    assert spec.engine.flags == {"enable-prefix-caching": False, "enable-chunked-prefill": False}
    assert pod.container["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "hub", "key": "token"}}
    assert (pod.needs, pod.lasting_folders) == ({"cpu": "10", "nvidia.com/gpu": "1"}, ["/data"])


def test_vllms_own_chart_gives_its_image_its_cards_and_its_defaults():
    values = "image: {tag: v1, command: [vllm, serve, /data/]}\nresources: {limits: {nvidia.com/gpu: 2}}\n"
    spec, pod, _ = imported(values, release="a")
    assert (spec.engine.image, spec.max_devices, pod.lasting_folders) == ("vllm/vllm-openai:v1", 2, ["/data"])
    assert pod.needs == {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": 2}


@pytest.mark.parametrize(
    ("uri", "model", "variables"),
    [
        ("hf://acme/chat", "acme/chat", {"HF_HOME": "/model-cache"}),
        ("pvc://weights/a/b", "/model-cache/a/b", {}),
        ("pvc+hf://weights/hub/acme/chat", "acme/chat", {"HF_HUB_CACHE": "/model-cache/hub"}),
    ],
)
def test_llm_d_finds_its_model_as_the_chart_does(uri, model, variables):
    spec, pod, _ = imported(LLM_D % (uri, "{}", SERVES))
    assert spec.model == [model]
    assert {each["name"]: each["value"] for each in pod.container["env"] if "value" in each} == variables
    assert pod.lasting_folders == ([] if uri.startswith("hf") else ["/model-cache"])


def test_llm_ds_workers_are_nodes():
    spec, _, said = imported(LLM_D % ("hf://acme/chat", "{data: 16, dataLocal: 8, workers: 2}", SERVES))
    assert (spec.max_nodes, spec.max_devices, "spans 2 Pods" in said) == (2, 16, True)


def test_llm_d_adds_nothing_to_a_command_of_the_users_own():
    assert (
        imported(LLM_D % ("hf://acme/chat", "{tensor: 2}", "command: [vllm, serve, a/b]"))[0].engine.flags
        == {}
    )


def test_kserves_base_refs_are_merged_or_named():
    text = """
kind: LLMInferenceService
spec:
  baseRefs: [{name: ours}, {name: elsewhere}]
  model: {uri: "pvc://weights/chat"}
  template: {containers: [{name: main, env: [{name: VLLM_ADDITIONAL_ARGS, value: --max-num-seqs 8}]}]}
  prefill: {template: {containers: [{name: main, image: "x/prefill:1"}]}}
---
kind: LLMInferenceServiceConfig
metadata: {name: ours}
spec:
  parallelism: {tensor: 2}
  template: {containers: [{name: main, image: "x/cuda:1"}]}
"""
    spec, pod, said = imported(text)
    assert (spec.engine.image, spec.engine.flags) == (
        "x/cuda:1",
        {"tensor-parallel-size": 2, "max-num-seqs": 8},
    )
    assert (spec.model, pod.container["volumeMounts"][0]["subPath"]) == (["/mnt/models"], "chat")
    assert "elsewhere" in said and "one at a time" in said
    assert imported(text, pick=2)[0].engine.image == "x/prefill:1"


def test_lmcache_offloads_to_the_trials_own_host_and_never_to_productions_server():
    spec, _, said = imported("""
servingEngineSpec:
  modelSpec:
    - {name: a, repository: x/vllm, tag: "1", modelURL: acme/chat, requestGPU: 0.5, vllmConfig: {dtype: half},
       lmcacheConfig: {enabled: true, cpuOffloadingBufferSize: "20", enableController: true}}
cacheserverSpec: {servicePort: 81}
""")
    assert spec.engine.flags["kv-transfer-config"]["kv_connector"] == "LMCacheConnectorV1"
    assert spec.engine.env["LMCACHE_MAX_LOCAL_CPU_SIZE"] == "20"
    assert "without: lmcacheConfig.enableController, cacheserverSpec." in said
    assert spec.engine.container.template.card_resource is None  # the chart takes half a card for none


def test_llm_d_names_its_model_by_a_template_and_its_cards_by_their_type():
    spec, pod, _ = imported("""
modelArtifacts:
  name: acme/chat
  uri: hf://"{{ .Values.modelArtifacts.name }}"
accelerator: {type: intel-gaudi}
decode: {containers: [{name: vllm, image: "x/vllm:1", modelCommand: vllmServe}]}
""")
    assert (spec.model, pod.needs) == (["acme/chat"], {"habana.ai/gaudi": 1})


def test_another_program_of_the_engines_image_is_no_engine():
    with pytest.raises(BadInput, match="no launch command"):
        import_spec("containers: [{image: lmcache/vllm-openai, command: [/opt/venv/bin/lmcache_server]}]")


@pytest.mark.parametrize(("on", "off"), [("True", "False"), ("yes", "no")])
@pytest.mark.parametrize("text", [DEPLOYMENT, STACK])
def test_a_switch_may_be_spelled_as_helm_and_kubectl_allow(text, on, off):
    respelled = text.replace(": true", f": {on}").replace(": false", f": {off}")
    assert respelled != text
    assert import_spec(respelled) == import_spec(text)


def test_what_production_stack_gives_all_models_is_used_or_named():
    with_sidecar = STACK.replace("servingEngineSpec:\n", "servingEngineSpec:\n  sidecar: {image: x}\n")
    assert "servingEngineSpec.sidecar" in import_spec(with_sidecar)
    with pytest.raises(BadInput, match="no launch command"):
        import_spec(with_sidecar.replace("sidecar: {image: x}", "enableEngine: false"))


def test_vllms_chart_is_not_guessed_to_run_its_example():
    with pytest.raises(BadInput, match=r"no image\.command"):
        import_spec("image:\n  tag: v1\ngpuModels: [NVIDIA-L4]\n")


def test_a_volume_without_a_source_keeps_nothing():
    volumes = "volumes: [{name: hub, emptyDir: }]\n"
    container = "{image: vllm/vllm-openai, args: [a/b], volumeMounts: [{name: hub, mountPath: /hub}]}"
    _, pod, _ = imported(f"{volumes}containers: [{container}]")
    assert (len(pod.mounts), pod.lasting_folders) == (1, [])


@pytest.mark.parametrize(
    "key", ["env: [{name: VLLM_API_KEY, value: sk-written-in}]", "args: [--api-key, sk-written-in]"]
)
def test_a_key_that_is_written_in_is_not_needed_for_trials(tmp_path, key):
    (tmp_path / "pod.yaml").write_text(
        f"containers: [{{image: vllm/vllm-openai, command: [vllm, serve, a/b], {key}}}]"
    )
    text, _ = import_file(str(tmp_path / "pod.yaml"), 1)
    assert "sk-written-in" not in text and "imported_from" not in text
    assert all(
        value.startswith("${") for value in referenced_values(load_spec(yaml.safe_load(text))).values()
    )


def test_a_key_of_the_pod_can_be_set_by_its_path():
    spec = load_spec(
        yaml.safe_load(import_spec(DEPLOYMENT)), {"engine.container.pod.metadata.namespace": "b"}
    )
    assert (spec.engine.container.template.metadata, len(spec.engine.container.template.mounts)) == (
        {"namespace": "b"},
        2,
    )
