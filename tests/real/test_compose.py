"""Real vLLM in an image, from a Compose file through a study and back into that file."""

import contextlib
import difflib
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.lab import free_port, wait_until
from tests.support.programs import installed
from tuner import load_spec
from tuner.models.hub_cache import CACHES_IN_IMAGES

pytestmark = [pytest.mark.real, pytest.mark.long]
SECRETS = {"VLLM_API_KEY": "sk-of-the-team", "SENTRY_DSN": "https://0123abcd@127.0.0.1:1/42"}
COMPOSE = """\
# What runs today.
services:
  chat:
    image: {image}
    network_mode: host
    restart: "no"
    shm_size: 2g
    volumes:
      - {environment}:{environment}:ro   # too large to copy into the image
      - {hub}
    env_file: .env
    environment:
      HF_HUB_OFFLINE: "1"
      VLLM_NO_USAGE_STATS: "1"
      VLLM_HOST_IP: 127.0.0.1
      GLOO_SOCKET_IFNAME: lo
    command: >-
      {model}
      --host 127.0.0.1 --port {port}
      --dtype float32 --enforce-eager
      --max-model-len 512 --kv-cache-memory-bytes 500M
      --api-key ${{VLLM_API_KEY}}
      --max-num-seqs 1
    healthcheck: {{test: [CMD, "true"], interval: 1h}}
"""


def test_a_compose_file_is_imported_tuned_and_served_again(lab, vllm, containers):
    from huggingface_hub.constants import HF_HUB_CACHE

    environment, model, port = Path(vllm.tools).parent, load_spec("smollm2-cpu").model[0], free_port()
    image = containers.build("localhost/team/vllm:cpu", PATH=f"{vllm.tools}:/bin", PYTHONPATH="/none")
    hub = f"{HF_HUB_CACHE}:{CACHES_IN_IMAGES['HF_HOME']}/hub"
    before = COMPOSE.format(image=image, environment=environment, hub=hub, model=model, port=port)
    (lab.folder / "compose.yaml").write_text(before)
    (lab.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
    lab.env |= containers.env
    (lab.folder / "job.yaml").write_text(lab.tuner("import", "compose.yaml").stdout)
    settings = {
        "engine.container.runtime": containers.name,
        "search": "{flags: {max-num-seqs: [8]}, env: {VLLM_ENABLE_V1_MULTIPROCESSING: ['0']}}",
        "workload": "{input_tokens: 16, output_tokens: 8, concurrency: 8, duration: 3s}",
        "confirm": "false",
        "output_check": "false",
    }
    lab.tuner("run", "job.yaml", *(f"--set={key}={value}" for key, value in settings.items()))
    result = lab.result()
    assert (result["engine"]["version"], lab.states()) == ("0.32.0+cpu", ["complete"] * 2)
    assert result["defaults"]["source"] == "engine"
    written = [path for path in lab.folder.rglob("*") if path.is_file() and path.name != ".env"]
    assert not [path for path in written if re.search(b"sk-of-the-team|0123abcd", path.read_bytes())]

    after = lab.tuner("export", lab.reports(), "--trial", 1, "--into", "compose.yaml").stdout
    assert [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"] == [
        '+       VLLM_ENABLE_V1_MULTIPROCESSING: "0"',
        "-       --max-num-seqs 1",
        "+       --max-num-seqs 8",
        f"+       --revision {result['revision']}",
    ]
    (lab.folder / "compose.yaml").write_text(after)

    def compose(*words):
        program = installed("docker-compose", "docker-compose", "docker-compose")
        subprocess.run([program, "-p", "tuned", *words], env=lab.env, cwd=lab.folder, check=True)

    def answer():
        assert containers("ps", "-q"), "it has stopped"
        request = {"model": model, "prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}
        key = {"Authorization": f"Bearer {SECRETS['VLLM_API_KEY']}"}
        with contextlib.suppress(httpx.TransportError):
            return httpx.post(
                f"http://127.0.0.1:{port}/v1/completions", json=request, headers=key, timeout=60
            )

    compose("up", "--detach")
    try:
        assert wait_until(answer, 300, 1).json()["choices"][0]["text"] == " Paris"
    finally:
        compose("logs", "--tail", "30")
        compose("down", "--timeout", "1")
