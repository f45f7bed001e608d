"""A real llama-server, from a pasted command to a served export."""

import json

import httpx
import pytest

import tuner
from tests.support.lab import Lab, free_port, wait_until
from tuner.runtimes.native.process import GuardedProcess

pytestmark = pytest.mark.real
WORKLOAD = "workload={input_tokens: 8, output_tokens: 8, concurrency: [1, 2], duration: 1s}"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, llama):
    lab, (server, whole, quantized) = Lab(tmp_path_factory.mktemp("llama")).on_ray(), llama
    lab.port = free_port()
    pasted = (
        f"nohup {server} -m {whole} --host 127.0.0.1 --port {lab.port} -c 256 -t 1 --flash-attn --no-mmap &"
    )
    (lab.folder / "job.yaml").write_text(tuner.import_spec(pasted))
    search = f"search={{model: [{quantized}], flags: {{ctx-size: [512], parallel: [2]}}}}"
    settings = (WORKLOAD, search, "prefer=context", "soak=2s")
    lab.tuner("run", "job.yaml", *(word for setting in settings for word in ("--set", setting)))
    return lab


def test_every_config_is_measured_without_errors(tuned):
    result = tuned.result()
    assert (result["engine"]["kind"], result["engine"]["packages"]) == ("llama.cpp", {"backend": "cpu"})
    assert tuned.states() == ["complete"] * len(result["trials"])
    assert {trial["flags"].get("model", "")[-9:] for trial in result["trials"]} == {"", "Q8_0.gguf"}
    points = [point["metrics"] for trial in result["trials"] for point in trial["points"]]
    assert all(point["throughput"] > 0 and point["error_rate"] == 0 for point in points)
    assert not tuned.processes()


def test_more_slots_do_not_shorten_the_context_and_the_longest_wins(tuned):
    result = tuned.result()
    assert all(trial["effective"]["context"] == trial["flags"]["ctx-size"] for trial in result["trials"])
    assert (result["baseline"]["metrics"]["context"], result["best"]["metrics"]["context"]) == (256, 512)
    assert result["verdict"] == "improved"


def test_serve_sh_serves_and_bench_measures_it_and_its_log_is_healthy(tuned):
    url, log = f"http://127.0.0.1:{tuned.port}", []
    server = GuardedProcess(["sh", str(tuned.reports() / "serve.sh")], tuned.env, log.append)
    try:
        wait_until(lambda: server.ended.is_set() or "is listening" in "".join(log))
        request = {"prompt": "The capital of France is", "max_tokens": 2, "temperature": 0}
        answer = httpx.post(f"{url}/v1/completions", json=request, timeout=60, trust_env=False).json()
        workload = {"input_tokens": 8, "output_tokens": 8, "concurrency": 2, "duration": 2}
        [level] = tuner.bench(url, workload, slo={"context": 512})
    finally:
        server.stop()
    assert "Paris" in answer["choices"][0]["text"]
    assert (level["error_rate"], level["context"], level["broken_limits"]) == (0, 512, [])
    (tuned.folder / "served.log").write_text("\n".join(log))
    assert tuner.diagnose(tuned.folder / "served.log")["kind"] == "none"


def test_its_failures_get_their_kinds_and_a_misspelt_flag_is_refused(lab, llama):
    server, whole, _ = llama
    damaged = lab.folder / "damaged.gguf"
    damaged.write_bytes(b"GGUF" + bytes(100))
    engine = {"command": [server]}
    specs = [
        lab.spec("damaged", model=str(damaged), engine=engine),
        lab.spec("value", model=whole, engine=engine, flags={"cache-type-k": "q3"}),
    ]
    results = json.loads(lab.tuner("run", *specs, "--json", expect=3).stdout)
    assert [result["trials"][0]["failure"]["kind"] for result in results] == [
        "model_unavailable",
        "invalid_flags",
    ]
    typo = lab.spec(model=whole, engine=engine, flags={"ubatch-sise": 64})
    assert "Did you mean 'ubatch-size'" in lab.tuner("doctor", typo).stdout
