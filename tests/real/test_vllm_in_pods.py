"""Real vLLM in Pods, with its model in a volume, from a Deployment through a study to a new one."""

import json
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.kubernetes import STAND_IN_IMAGE
from tests.support.real_vllm import MODEL

pytestmark = [pytest.mark.real, pytest.mark.long]
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {{name: chat}}
spec:
  template:
    metadata:
      labels: {{app: chat}}
    spec:
      volumes:
        - {{name: hub, persistentVolumeClaim: {{claimName: hub}}}}
        - {{name: engine, hostPath: {{path: {environment}}}}}   # too large to copy into the image
      containers:
        - name: vllm
          image: {image}
          command: [{environment}/bin/vllm, serve]
          args: [{model}, --dtype, float32, --enforce-eager, --max-model-len, "512",
                 --kv-cache-memory-bytes, 500M, --max-num-seqs, "1"]
          env:
            - {{name: HF_HUB_CACHE, value: /hub}}
            - {{name: HF_HUB_OFFLINE, value: "1"}}
            - {{name: PYTHONPATH, value: /none}}
            - {{name: VLLM_NO_USAGE_STATS, value: "1"}}
            - {{name: VLLM_HOST_IP, value: 127.0.0.1}}
            - {{name: GLOO_SOCKET_IFNAME, value: lo}}
          resources:
            requests: {{cpu: 500m}}
            limits: {{memory: 8Gi}}
          volumeMounts:
            - {{name: hub, mountPath: /hub, readOnly: true}}
            - {{name: engine, mountPath: {environment}, readOnly: true}}
"""
SETTINGS = {
    "device": "cpu",
    "search": "{flags: {max-num-seqs: [8]}}",
    "workload": "{input_tokens: 16, output_tokens: 8, concurrency: 8, duration: 3s}",
    "confirm": "false",
    "output_check": "false",
}


def test_it_is_tuned_and_its_exported_deployment_answers(lab, vllm, cluster):
    from huggingface_hub.constants import HF_HUB_CACHE

    cluster.claim("hub", HF_HUB_CACHE)
    deployment = DEPLOYMENT.format(environment=Path(vllm.tools).parent, image=STAND_IN_IMAGE, model=MODEL)
    (lab.folder / "deployment.yaml").write_text(deployment)
    (lab.folder / "job.yaml").write_text(lab.tuner("import", "deployment.yaml").stdout)
    print(lab.tuner("run", "job.yaml", *(f"--set={key}={value}" for key, value in SETTINGS.items())).stdout)
    result = lab.result()
    assert (result["engine"]["version"], lab.states()) == ("0.32.0+cpu", ["complete"] * 2)
    assert (result["defaults"]["source"], result["best"]["flags"]["max-num-seqs"]) == ("engine", 8)

    exported = yaml.safe_load(lab.tuner("export", lab.reports(), "--format", "deployment").stdout)
    cluster.kubectl("apply", "-f", "-", given=json.dumps(exported))
    name = exported["metadata"]["name"]
    cluster.kubectl("rollout", "status", f"deployment/{name}", "--timeout=5m")
    [pod] = cluster.pods(f"app={name}")
    request = {"model": MODEL, "prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}
    url = f"http://{pod['status']['podIP']}:8000/v1/completions"
    assert httpx.post(url, json=request, timeout=60, trust_env=False).json()["choices"][0]["text"] == " Paris"
