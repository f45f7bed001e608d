"""The vllm on PATH is tuned on a real NVIDIA card, with dummy weights and no network.

The steps share one study in .gpu-test/. Each takes under ten minutes, and one that was cut short resumes.
"""

import contextlib
import os
import shutil
from pathlib import Path

import httpx
import pytest
import yaml

import tuner
from tests.support.dummy_model import write_dummy_model
from tests.support.lab import Lab, wait_until
from tuner.engines.command import quiet_environment
from tuner.runtimes.native.process import GuardedProcess

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(590)]
FOLDER = Path(__file__).parents[2] / ".gpu-test"
PORT = 18_431


@pytest.fixture
def study(first_card):
    if not shutil.which("vllm"):
        pytest.skip("there is no vllm on PATH")
    lab = Lab(FOLDER, uses_real_cache=True)
    lab.env |= {name: value for name, value in os.environ.items() if name.startswith("VLLM_")}
    lab.env |= {"CUDA_VISIBLE_DEVICES": first_card.uid, "HF_HUB_OFFLINE": "1"}
    layers = 36 if first_card.kind.memory_gib > 30 else 4
    flags = {"max-model-len": 8192, "load-format": "dummy", "enforce-eager": True}
    spec = {
        "model": str(write_dummy_model(FOLDER / "dummy-8b", num_hidden_layers=layers)),
        "engine": {"flags": flags | {"host": "127.0.0.1", "port": PORT}},
        "workload": {"input_tokens": 256, "output_tokens": 64, "concurrency": [1, 64], "duration": "4s"},
        "budget": {"trials": 3},
    }
    (FOLDER / "job.yaml").write_text(yaml.safe_dump(spec))
    yield lab
    lab.close()


def run(study, *assignments):
    done = study.tuner("run", "job.yaml", *(f"--set={each}" for each in assignments))
    with (FOLDER / "output.txt").open("a") as output:
        output.write(done.stderr + done.stdout)
    return study.result()


def test_step_1_measures_the_baseline_and_prunes_a_real_oom(study, first_card):
    too_large = f"search.flags.kv-cache-memory-bytes=[{int(first_card.kind.memory_gib * 2**30)}]"
    baseline, greedy, *_ = run(study, too_large, "sampler=random", "confirm=false")["trials"]
    assert [point["metrics"]["error_rate"] for point in baseline["points"]] == [0, 0]
    assert (greedy["state"], greedy["failure"]["kind"]) == ("pruned", "out_of_memory")
    assert "CUDA out of memory" in greedy["failure"]["cause"]
    assert not study.processes()
    [planned] = tuner.plan(FOLDER / "job.yaml")
    assert planned["kv_tokens"] == pytest.approx(baseline["kv_cache_tokens"], rel=0.1)


def test_step_2_searches_the_default_space(study):
    searched = [trial for trial in run(study, "confirm=false")["trials"] if trial["in_space"]]
    assert {trial["state"] for trial in searched} == {"complete"}
    assert [trial["effective"]["enforce-eager"] for trial in searched[:2]] == [True, False]


def test_step_3_confirms(study):
    result = run(study)
    assert result["verdict"] in ("improved", "keep_baseline")
    assert result["best"]["confirmed"]


def test_step_4_starts_the_export(study):
    url, log = f"http://127.0.0.1:{PORT}", []

    def answer():
        assert not server.ended.is_set(), "\n".join(log)
        with contextlib.suppress(httpx.TransportError):
            return httpx.post(f"{url}/v1/completions", json={"prompt": "w5 w6", "max_tokens": 4}, timeout=60)

    script = study.reports() / "serve.sh"
    server = GuardedProcess(["sh", str(script)], study.env | quiet_environment("vllm"), log.append)
    try:
        assert wait_until(answer, 500, 1).json()["usage"]["completion_tokens"] > 0
    finally:
        server.stop()
        (FOLDER / "export.log").write_text("\n".join(log))
