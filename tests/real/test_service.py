"""The service with real vLLM, PostgreSQL, a proxy and Chromium."""

import os

import httpx
import pytest

from tests.support.lab import free_port, wait_until
from tests.support.page import copied, opened_by, signed_in
from tests.support.proxy import tls_proxy
from tests.support.real_vllm import FLAGS, MODEL
from tests.support.service import Service
from tuner.engines.command import quiet_environment
from tuner.runtimes.native.process import GuardedProcess


@pytest.mark.real
@pytest.mark.long
def test_vllm_serves_the_best_yaml_of_a_job_from_the_page_behind_a_proxy(lab, vllm, chromium, postgres):
    lab.env["PATH"] = f"{vllm.tools}:{lab.env['PATH']}"
    service, port = Service(lab, "--storage", postgres, engines=None), free_port()
    workload = {"input_tokens": 32, "output_tokens": 8, "concurrency": 2, "duration": 2}
    flags = FLAGS | {
        "host": "127.0.0.1",
        "port": port,
        "served-model-name": "mine",
        "enable-prefix-caching": False,
    }
    with tls_proxy(service.url, lab.folder) as url, signed_in(chromium, url) as page:
        page.fill("#spec", service.spec(model=MODEL, flags=flags, workload=workload))
        page.click("#submit")
        page.click("#bests summary", timeout=600_000)
        assert "--no-enable-prefix-caching" in copied(page, "#bests >> text=Copy")
        assert "At 2 users," in opened_by(page, "#bests >> text=Open the report").inner_text("#answer")
        with page.expect_download() as download:
            page.click("button:has-text('best.yaml')")
        download.value.save_as(lab.folder / "best.yaml")
    log, environment = [], os.environ | quiet_environment("vllm") | {"PATH": lab.env["PATH"]}
    server = GuardedProcess(
        [*vllm.command, "--config", "best.yaml"], environment, log.append, cwd=str(lab.folder)
    )
    try:
        wait_until(lambda: server.ended.is_set() or any("startup complete" in line for line in log), 600)
        request = {"model": "mine", "prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
        answer = httpx.post(
            f"http://127.0.0.1:{port}/v1/completions", json=request, timeout=60, trust_env=False
        )
        assert "Paris" in answer.json()["choices"][0]["text"]
    finally:
        server.stop()
    assert "enable_prefix_caching=False" in "".join(log)
