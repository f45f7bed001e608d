"""The service with real vLLM, PostgreSQL, a Ray cluster and Chromium."""

import os
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sql
import yaml

from tests.real.test_vllm import FLAGS, MODEL
from tests.support.lab import free_port, is_alive, wait_until
from tests.support.page import copied, opened_by, signed_in
from tests.support.programs import Postgres
from tests.support.proxy import tls_proxy
from tests.support.service import TOKEN, Service
from tests.support.soak import FAULTS, Soak, small_disk
from tuner.engines.command import QUIET_ENVIRONMENT
from tuner.runtimes.native.process import GuardedProcess
from tuner.storage.database import database_url


@pytest.mark.real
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
    log, environment = [], os.environ | QUIET_ENVIRONMENT | {"PATH": lab.env["PATH"]}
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


@pytest.mark.slow
def test_the_service_takes_its_lock_again_after_the_database_restarts_and_removes_a_jobs_schema(lab):
    with Postgres() as postgres:
        service = Service(lab, "--storage", postgres.url)
        old = service.ended(service.submit())["id"]
        postgres.crash()
        postgres.start()
        database = sql.create_engine(database_url(postgres.url), isolation_level="AUTOCOMMIT").connect()
        wait_until(
            lambda: database.scalar(sql.text("select count(*) from pg_locks where locktype = 'advisory'"))
        )
        options = ("--storage", postgres.url, "--out", "second", "--port", free_port())
        assert "another service is using" in lab.tuner("serve", *options, expect=2).stderr
        new = service.ended(service.submit())["id"]
        assert service.http.delete(f"/api/jobs/{old}?remove=true").is_success
        assert [name for name in sql.inspect(database).get_schema_names() if "job_" in name] == [f"job_{new}"]


@pytest.mark.slow
def test_a_short_soak_loses_nothing(lab):
    with Postgres() as postgres, small_disk(lab.folder / "served") as can_fill:
        faults = [kind for kind in FAULTS if can_fill or kind != "disk_full"]
        endings = Soak(lab, postgres, jobs=2, trials_each=14, faults=faults, seed=0).run()
    assert sum(count for ending, count in endings.items() if ending.startswith("fail")) >= 3


@pytest.mark.slow
def test_jobs_run_on_a_ray_cluster_and_learn_from_earlier_ones(lab):
    device = {"name": "Alpha", "memory_gib": 24, "variable": "ALPHA_VISIBLE_DEVICES", "resource": "NPU"}
    with lab.cluster({"num_cpus": 1, "resources": {"NPU": 2}}) as cluster:
        service = Service(lab, "--ray-address", cluster.address, devices=[device])
        for has_a_prior in (False, True):
            job_id = service.submit(device="Alpha", search={"token-ms": [8, 16]})
            assert (service.ended(job_id)["state"], service.states(job_id)) == ("done", ["complete"] * 3)
            assert ("earlier studies" in service.result(job_id)["trials"][1]["reason"]) == has_a_prior
    assert {launch["env"]["STAND_IN_NODE"] for launch in lab.notes()} == {"0"}


@pytest.mark.slow
def test_the_page_from_a_pasted_command_to_best_yaml(lab, chromium):
    service, trouble = Service(lab), []
    page = chromium.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(90_000)
    page.on(
        "request",
        lambda request: (
            request.url.removeprefix("blob:").startswith(service.url) or trouble.append(request.url)
        ),
    )
    page.on(
        "console",
        lambda message: (
            message.type == "error" and "401" not in message.text and trouble.append(message.text)
        ),
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(service.url)
    for token, sign in (("wrong", "#trouble:has-text('the token is wrong')"), (TOKEN, "#no-jobs")):
        page.fill("#token", token)
        page.click("text=Sign in")
        page.wait_for_selector(sign)

    page.fill("#spec", f"vllm serve {lab.model} --token-ms 30 --trust-remote-code")
    page.click("text=Make a spec of it")
    page.click("#problems li:has-text('not among the flags') button")
    selected = page.eval_on_selector("#spec", "box => box.value.slice(box.selectionStart, box.selectionEnd)")
    assert (selected.strip(), page.locator("#gutter .faulty").count()) == ("trust-remote-code: true", 1)

    (lab.folder / "hold").touch()
    page.fill("#spec", service.spec(flags={"token-ms": 30, "behave": "hold"}, search={"token-ms": [10]}))
    page.dblclick("#submit")
    page.wait_for_selector(".study tr:has-text('measuring')")
    assert page.locator("circle").count() == 0
    (lab.folder / "hold").unlink()
    page.wait_for_selector("#jobs .tag.done")
    page.wait_for_selector(".study h3 .tag:has-text('unconfirmed')")
    assert (
        page.locator("#jobs li").count(),
        page.locator("circle").count(),
        page.locator("circle.best").count(),
    ) == (1, 4, 1)
    page.click(".study button:has-text('trial 1')")
    page.wait_for_selector("#log:has-text('--token-ms 10')")
    page.click("#close-log")
    with page.expect_download() as download:
        page.click("button:has-text('best.yaml')")
    assert download.value.suggested_filename == "best.yaml"
    assert yaml.safe_load(Path(download.value.path()).read_text())["token-ms"] == 10

    (lab.folder / "hold").touch()
    page.fill("#spec", service.spec("other", flags={"behave": "hold", "served-model-name": "a<img src=x>"}))
    page.click("#submit")
    page.wait_for_selector("#job-title:has-text('other')")
    page.click(".study tr:has-text('measuring') button")
    page.wait_for_selector("#log:has-text('a<img src=x>')")
    page.click("#close-log")
    page.click("#cancel")
    page.wait_for_selector("#job-title .tag.cancelled")
    assert not any(is_alive(launch["pid"]) for launch in lab.notes())
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("#jobs a:has(.tag.done)")
    page.wait_for_selector("circle.best")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("header >> text=API")
    page.wait_for_selector("h3:has-text('POST /api/jobs')")
    assert not trouble
