"""Jobs on a real service, with the stand-in server."""

import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support.lab import is_alive, wait_until
from tests.support.service import TOKEN, Service, closed_window, window

pytestmark = pytest.mark.slow
HELD = {"behave": ["hold"]}


def hold(lab):
    (lab.folder / "hold").touch()


def is_held(lab, count=1):
    return wait_until(lambda: len({each["pid"] for each in lab.notes("held")}) >= count)


@pytest.fixture
def hook():
    """It fails its first call."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200 if len(heard) > 1 else 500)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook-secret-path", heard
        server.shutdown()


def test_a_job_is_followed_fetched_looked_up_and_retuned_with_no_secret_kept(lab, hook):
    secrets = {"CHAT_KEY": "chat-key-value", "HF_TOKEN": "hf_token_value", "HOOK": hook[0]}
    lab.env |= secrets
    engines = {"old": lab.build("old"), "new": lab.build("new", version="0.2.0", slowness=3)}
    service = Service(lab, engines=engines, allow={"secrets": ["CHAT_KEY", "HF_TOKEN"]}, webhook="${HOOK}")
    engine = {"env": {"HF_TOKEN": "${HF_TOKEN}"}}
    text = service.spec(
        flags={"token-ms": 30, "api-key": "${CHAT_KEY}"}, search={"token-ms": [10]}, engine=engine
    )
    (lab.folder / "job.yaml").write_text(f"# the key is chat-key-value\n{text}")
    said = lab.tuner("submit", "job.yaml", "--wait")
    (lab.folder / "job.yaml").unlink()
    assert "trial 1: token-ms=10" in said.stderr
    assert "Verdict:  unconfirmed" in said.stdout
    assert yaml.safe_load((lab.reports() / "best.yaml").read_text())["token-ms"] == 10
    assert all((lab.folder / trial["log"]).exists() for trial in lab.result()["trials"])
    launch = lab.notes()[0]
    assert launch["flags"]["api-key"] == "chat-key-value"
    assert "TUNER_TOKEN" not in launch["env"]

    [job] = service.get("jobs").json()
    best = service.get("best", model=str(lab.model), device="cpu").json()
    assert best["job"] == job["id"]
    assert best["best"]["flags"]["token-ms"] == 10
    assert (
        service.get("best", model=str(lab.model), format="yaml").text
        == (lab.reports() / "best.yaml").read_text()
    )
    assert (
        service.http.get("/api/best", params={"model": str(lab.model), "device": "H100"}).status_code == 404
    )
    progress = service.get(f"jobs/{job['id']}/progress")
    assert [dot["trial"] for dot in progress.json()["studies"][0]["points"] if dot["role"] == "best"] == [1]
    assert (
        service.http.get(progress.url, headers={"If-None-Match": progress.headers["etag"]}).status_code == 304
    )

    committed = (lab.reports() / "best.yaml").read_bytes()
    checked = lab.tuner(
        "submit", lab.reports() / "result.json", "--engine", "new", "--trials", 1, "--wait", expect=4
    )
    assert "took turns on the same devices" in checked.stdout
    assert "so its files stand" in checked.stdout
    assert "is replaced" not in checked.stderr
    retune = service.get("jobs").json()[0]
    assert (retune["kind"], retune["state"], retune["verdict"]) == ("retune", "failed", "regressed")
    assert (lab.reports() / "best.yaml").read_bytes() == committed
    current = [
        service.get("best", model=str(lab.model), **more).json()["job"] for more in ({}, {"engine": "new"})
    ]
    assert current == [job["id"], retune["id"]]
    [shown] = service.get("best", model=str(lab.model)).json()["retunes"]
    assert (shown["job"], shown["engine"], shown["verdict"]) == (retune["id"], "new", "regressed")
    heading, *rows = lab.tuner("jobs").stdout.splitlines()
    assert [row[heading.index("name") :].split("  ")[0] for row in rows] == ["job", "job (retune)"]
    wait_until(lambda: len(hook[1]) == 3)
    assert [each["job"]["id"] for each in hook[1]] == [job["id"], job["id"], retune["id"]]

    routes = ["service", "jobs", *(f"jobs/{each['id']}/progress" for each in (job, retune))]
    routes += [
        f"jobs/{each['id']}/files/{n}"
        for each in (job, retune)
        for n in service.get(f"jobs/{each['id']}/files/").json()
    ]
    answers = [service.get(route).content for route in routes]
    service.stop()
    stored = [
        p.read_bytes()
        for folder in ("served", "reports", "trials")
        for p in (lab.folder / folder).rglob("*")
        if p.is_file()
    ]
    everything = b"".join([*answers, *stored, f"{service.log}{said.stdout}{said.stderr}{hook[1]}".encode()])
    assert b"[redacted]" in everything
    assert not [secret for secret in (*secrets.values(), TOKEN) if secret.encode() in everything]


@pytest.mark.parametrize("executor", ["in-process", pytest.param("ray", marks=pytest.mark.long)])
def test_jobs_outlast_a_killed_and_a_stopped_service_and_resume(lab, executor):
    hold(lab)
    service = Service(lab.on_ray() if executor == "ray" else lab)
    first, second = service.submit(search=HELD), service.submit("later")
    is_held(lab)
    assert service.job(first)["studies"][0]["trials"] == 1
    waiting = lab.start("jobs", first, "--wait")
    waiting.stderr.readline()
    service.kill()
    service.start()
    is_held(lab, 2)
    service.stop()
    assert not any(is_alive(launch["pid"]) for launch in lab.notes())
    (lab.folder / "hold").unlink()
    service.start()
    assert [service.ended(each)["state"] for each in (first, second)] == ["done", "done"]
    assert service.states(first) == ["complete", "fail", "fail", "complete"]
    assert waiting.wait() == 0
    assert lab.states() == service.states(first)
    wait_until(lambda: not service.strays())


@pytest.mark.long
def test_cancelling_stops_the_engines_and_keeps_the_files(lab):
    hold(lab)
    service = Service(lab.on_ray())
    running, queued = service.submit(flags={"children": "some"}, search=HELD), service.submit()
    is_held(lab)
    assert service.http.delete(f"/api/jobs/{queued}").json()["state"] == "cancelled"
    said = lab.tuner("jobs", running[:9], "--cancel", "--wait", expect=130).stdout
    assert f"Report:   cancelled/{running}/" in said
    assert "resumes" not in said
    assert not (lab.folder / "reports").exists()
    assert not any(is_alive(pid) for launch in lab.notes() for pid in (launch["pid"], *launch["children"]))
    assert service.job(running)["state"] == "cancelled"
    assert service.states(running) == ["complete", "fail"]
    assert len(lab.notes()) == 2
    cancelled = service.job(running)
    assert cancelled["verdict"] == "unfinished"
    assert cancelled["studies"][0]["verdict"] == "unfinished"
    assert service.http.get("/api/best", params={"model": str(lab.model)}).status_code == 404


@pytest.mark.long
def test_jobs_at_once_take_turns_on_a_device_and_each_ends_as_a_run_would(lab):
    hold(lab)
    service = Service(lab, jobs_at_once=2, retries=1)
    first = service.submit(flags={"behave": "hold"})
    is_held(lab)
    second = service.submit(flags={"behave": "no-library"})
    service.when(second, lambda job: "waiting for devices that are held by" in job["message"])
    assert len(lab.notes()) == 1
    (lab.folder / "hold").unlink()
    unlucky, absent = (
        service.submit(flags={"behave": "port-taken"}),
        service.submit(workload={"input_tokens": 9000}),
    )
    jobs = [service.ended(each) for each in (first, second, unlucky, absent)]
    assert [(job["state"], job["exit_status"], job["attempts"]) for job in jobs] == [
        ("done", 0, 1),
        ("failed", 3, 1),
        ("failed", 5, 2),
        ("failed", 2, 1),
    ]
    assert "libcudart" in jobs[1]["message"]
    assert "more than the 4,096" in jobs[3]["message"]
    assert service.http.delete(f"/api/jobs/{first}").status_code == 409


@pytest.mark.long
def test_a_job_waits_for_the_window_is_paused_at_its_end_and_resumes_in_the_next(lab):
    hold(lab)
    service = Service(lab, window=closed_window())
    job_id = service.submit(search=HELD)
    assert service.when(job_id, lambda job: "waiting for the window" in job["message"])["attempts"] == 0
    service.stop()
    service.start(window=window(-60, 80))
    paused = service.when(job_id, lambda job: "paused" in job["message"])
    assert paused["state"] == "queued"
    assert service.states(job_id) == ["complete", "fail"]
    assert not any(is_alive(launch["pid"]) for launch in lab.notes())
    [report] = service.out.glob("jobs/*/reports/*/*/report.html")
    assert report.stat().st_mtime < paused["not_before"]
    service.stop()
    (lab.folder / "hold").unlink()
    service.start(window=window(-60, 3600))
    assert service.ended(job_id)["state"] == "done"
    assert service.states(job_id) == ["complete", "fail", "complete"]


@pytest.mark.parametrize(("kind", "work"), [("retune", "its check"), ("tune", "one launch")])
@pytest.mark.long
def test_a_job_that_a_whole_window_is_too_short_for_ends(lab, kind, work):
    service = Service(lab, window=closed_window())
    text = service.spec(flags={"behave": "hold"})
    if kind == "retune":
        lab.tuner("run", lab.spec(flags={"behave": "hold"}))
        text = (lab.reports() / "result.json").read_text()
    hold(lab)
    job_id = service.post(text, "/api/retunes" if kind == "retune" else "/api/jobs").json()["id"]
    service.stop()
    service.start(window=window(0, 35))
    job = service.ended(job_id)
    assert (job["state"], job["exit_status"], job["attempts"]) == ("failed", 5, 1)
    assert f"was too short for {work}" in job["message"]


def test_one_key_is_one_job_and_a_full_queue_says_so(lab):
    service = Service(lab, window=closed_window(), queue_limit=2)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: service.post("model: a/b", key="k"), range(8)))
    [job_id] = {answer.json()["id"] for answer in answers}
    assert sorted(answer.status_code for answer in answers) == [200] * 7 + [201]
    service.kill()
    service.start()
    assert service.post("model: a/other", key="k").status_code == 409
    assert service.post("model: a/b").status_code == 201
    full = service.post("model: a/b")
    assert full.status_code == 429
    assert "the queue is full" in full.text
    assert "retry-after" in full.headers
    assert service.post('{"model": "a/b"}', key="k").json()["id"] == job_id
    assert "already running" in lab.tuner("serve", "--port", 0, "--out", service.out, expect=2).stderr
    assert "can't listen" in lab.tuner("serve", "--port", service.url.rpartition(":")[2], expect=2).stderr


def test_a_generated_token_is_private_and_lasts(lab):
    tokens = []
    for _ in range(2):
        lab.env.pop("TUNER_TOKEN", None)
        process = lab.start("serve", "--port", 0)
        url, file = process.stdout.readline().strip(), lab.folder / "service" / "token"
        tokens.append(file.read_text().strip())
        lab.env["TUNER_TOKEN"] = tokens[0]
        assert lab.tuner("jobs", "--url", url).stdout == "There are no jobs.\n"
        process.terminate()
        assert tokens[0] not in "".join(process.communicate())
    assert tokens[1] == tokens[0]
    assert len(tokens[0]) > 32
    assert file.stat().st_mode & 0o077 == 0


def test_a_format_1_queue_opens_whole_and_a_newer_one_is_refused(lab):
    stored, home = (
        (Path(__file__).parents[1] / "stored") / "format-1" / "queue.db",
        lab.folder / "served" / "service",
    )
    home.mkdir(parents=True)
    database = sqlite3.connect(shutil.copy(stored, home), isolation_level=None)
    records = [
        json.loads(text) for [text] in database.execute("SELECT record FROM tuner_jobs ORDER BY number DESC")
    ]
    service = Service(lab, window=closed_window(), engines={"vllm": None})
    jobs = service.get("jobs").json()
    assert [job["state"] for job in jobs] == ["queued", "queued", "done"]
    assert all(
        job[key] == value
        for job, old in zip(jobs, records, strict=True)
        for key, value in old.items()
        if key not in ("message", "studies")
    )
    [now], [then] = jobs[2]["studies"], records[2]["studies"]
    assert then.items() <= now.items()
    assert service.post("model: acme/chat\nbudget: {trials: 5}", key="nightly").json()["id"] == jobs[1]["id"]
    service.stop()
    database.execute("INSERT INTO tuner_queue_format VALUES (3)")
    assert "has format 3" in lab.tuner("serve", "--port", 0, "--out", "served", expect=2).stderr
