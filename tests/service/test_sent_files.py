"""Files that travel with a job, and what is refused as it is submitted."""

import gzip
import json
import os
import sys

import pytest

from tests.support.lab import Lab, wait_until
from tests.support.service import Service, closed_window
from tuner.jobs.sent_files import Inbox

pytestmark = pytest.mark.xdist_group("sent files")
SECRET_WORDS = "what only this team may read"
LOG = "".join(json.dumps({"prompt": f"{SECRET_WORDS} {n}"}) + "\n" for n in range(40))
OWN_LOG = {"prompts": "data/my log.jsonl", "output_tokens": 4, "concurrency": 2, "duration": 0.15}
SPEC = "model: acme/chat\n"


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """It runs no job, and may read its own folder."""
    lab = Lab(tmp_path_factory.mktemp("idle"))
    yield Service(lab, window=closed_window(), file_limit_mb=1, allow={"paths": [str(lab.folder)]})
    lab.close()


def send(service, content, name="log.jsonl"):
    answer = service.post(content, "/api/files", name=name)
    assert answer.status_code == 201, answer.text
    return answer.json()["id"]


def copies(service):
    return [
        path for path in service.out.rglob("*") if path.is_file() and b"only this team" in path.read_bytes()
    ]


@pytest.mark.slow
def test_submit_sends_the_log_for_a_run_and_its_retune_and_it_goes_with_the_job(lab):
    service = Service(lab)
    (lab.folder / "data").mkdir()
    (lab.folder / OWN_LOG["prompts"]).write_text(LOG)
    service.spec(workload=OWN_LOG)
    for _ in range(2):
        job = json.loads(lab.tuner("submit", "job.yaml", "--wait", "--json", "--key", "once").stdout)
    assert lab.result()["spec"]["workload"]["prompts"] == str(lab.folder / OWN_LOG["prompts"])
    [copy] = copies(service)
    assert copy.is_relative_to(service.out / "jobs" / job["id"])
    for name in service.get(f"jobs/{job['id']}/files/").json():
        assert SECRET_WORDS not in service.get(f"jobs/{job['id']}/files/{name}").text
    assert service.http.get(f"/api/jobs/{job['id']}/files/.sent/prompts/data/my log.jsonl").status_code == 404

    without_it = service.post((lab.reports() / "result.json").read_bytes(), "/api/retunes")
    assert "workload.prompts: was not sent with the job" in without_it.json()["detail"]
    lab.tuner("jobs", job["id"], "--remove", "--force")
    assert copies(service) == []
    asked = ["--wait", "--check", "--threshold", "90%", "--json"]
    done = lab.fork("submit", lab.reports() / "result.json", *asked)
    retune = json.loads(done.communicate()[0])
    found = json.loads((lab.reports() / "retune.json").read_text())
    assert retune["verdict"] == found["verdict"] != "broken"
    assert found["comparison"], found["notes"]


@pytest.mark.parametrize(
    ("role", "name", "content", "words"),
    [
        ("prompts", "log.jsonl", LOG + "{oops\n" + LOG, "log.jsonl, line 41"),
        ("prompts", "log.jsonl.gz", gzip.compress(LOG.encode())[:50], "log.jsonl.gz"),
        ("trace", "log.jsonl", LOG, "time"),
        ("questions", "q.jsonl", LOG, "answer"),
    ],
    ids=["a bad row", "cut short", "no times", "no answers"],
)
def test_a_file_that_cannot_be_used_is_refused_at_once(idle, role, name, content, words):
    files = {role: send(idle, content, name)}
    [problem] = idle.post(SPEC, "/api/check", **files).json()["problems"]
    assert words in problem["message"]
    assert str(idle.out) not in problem["message"]
    assert idle.post(SPEC, **files).status_code == 422


def test_so_is_one_in_a_folder_that_the_service_may_read(idle):
    (idle.lab.folder / "empty.jsonl").touch()
    answer = idle.post(f"{SPEC}workload: {{prompts: {idle.lab.folder}/empty.jsonl}}")
    assert (answer.status_code, answer.json()["detail"].startswith("empty.jsonl")) == (422, True)


def test_a_file_does_not_stand_for_another_that_the_spec_names(idle):
    answer = idle.post(f"{SPEC}workload: {{prompts: march.jsonl}}", prompts=send(idle, LOG))
    assert "is not what was sent with the job, which is log.jsonl" in answer.json()["detail"]
    idle.spec("missing", workload={"prompts": "gone.jsonl"})
    assert "there is no file gone.jsonl" in idle.lab.tuner("submit", "missing.yaml", expect=2).stderr


def test_a_file_that_the_service_may_read_is_named_and_not_sent(idle):
    (idle.lab.folder / "near.jsonl").write_text(LOG)
    idle.spec("near", workload={"prompts": "near.jsonl"})
    done = idle.lab.tuner("submit", "near.yaml")
    assert "sending" not in done.stderr
    assert f"{idle.lab.folder}/near.jsonl" in idle.get(f"jobs/{done.stdout.strip()}/spec").json()["spec"]


def test_no_other_job_can_take_it_or_name_it(idle):
    file = send(idle, LOG)
    job = idle.post(SPEC, key="first", prompts=file).json()
    assert idle.post(SPEC, key="first", prompts=file).json()["id"] == job["id"]
    before = sorted((idle.out / "jobs").iterdir())
    assert "went to an earlier job" in idle.post(SPEC, prompts=file).json()["detail"]
    assert sorted((idle.out / "jobs").iterdir()) == before
    [path] = (idle.out / "jobs" / job["id"]).rglob("log.jsonl")
    (idle.lab.folder / "link.jsonl").symlink_to(path)
    for named in (path, idle.lab.folder / "link.jsonl"):
        assert "was not sent" in idle.post(f"{SPEC}workload: {{prompts: {named}}}").json()["detail"]
    assert "no such file" in idle.post(SPEC, prompts="../../jobs").json()["detail"]


def test_a_name_cannot_lead_out_of_its_folder(idle):
    sent = idle.post(LOG, "/api/files", name="../../..\\.record/${HOME}/日志 1.jsonl").json()
    assert sent["name"] == "record/HOME/日志 1.jsonl"
    assert idle.post(LOG, "/api/files", name="../..").status_code == 422


def test_a_file_over_the_limit_leaves_nothing(idle):
    inbox = idle.out / "service/.sent"
    send(idle, LOG)
    before = sorted(inbox.iterdir())
    for content in (b"x" * 1_000_001, iter([b"x" * 600_000] * 2)):
        answer = idle.post(content, "/api/files", name="large.txt")
        assert (answer.status_code, "limit of 1 MB" in answer.text) == (413, True)
    wait_until(lambda: sorted(inbox.iterdir()) == before)


def test_a_file_that_no_job_takes_goes_after_a_day(tmp_path):
    inbox, ids = Inbox(tmp_path, 1), []
    for _ in range(2):
        with inbox.receiving("log.jsonl") as (file_id, receiver):
            receiver.write(b"{}")
        ids.append(file_id)
    os.utime(inbox.find(ids[0]).path.parent, (0, 0))
    inbox.remove_old()
    assert [path.name for path in (tmp_path / ".sent").iterdir()] == ids[1:]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vllm serve acme/chat -- max-model-len 2048", "max-model-len has a space after its dashes"),
        ("vllm serve acme/chat -tp 2 max-model-len 2048", "max-model-len lacks its dashes"),
        ("vllm serve acme/chat --kv-cache-dtype fp9", "Did you mean 'fp8'?"),
        (f"{SPEC}search: {{flags: {{dtype: [half, bf61]}}}}", "search.flags.dtype: is not a value"),
    ],
)
def test_a_slip_in_a_flag_is_found_by_the_check(idle, text, words):
    [problem] = idle.post(text, "/api/check").json()["problems"]
    assert words in problem["message"]


def test_a_value_that_the_engine_lists_is_taken(lab):
    (program := lab.folder / "vllm").write_text(
        f"#!{sys.executable}\n"
        "import sys  # from vllm.entrypoints\n"
        "if '--version' in sys.argv: sys.exit(print('0.9.0'))\n"
        "print('  --port PORT\\n  --max-model-len N\\n  --kv-cache-dtype {auto,hif8}')\n"
    )
    program.chmod(0o755)
    service = Service(lab, window=closed_window(), engines={"fork": {"command": str(program)}})
    assert service.post(f"{SPEC}engine: {{flags: {{kv-cache-dtype: hif8}}}}").status_code == 201
    assert "'hif8'?" in service.post(f"{SPEC}engine: {{flags: {{kv-cache-dtype: hif9}}}}").text


@pytest.mark.parametrize("name", ["engine", "search"])
def test_a_compose_service_may_have_the_name_of_a_specs_key(idle, name):
    text = f"services:\n  {name}:\n    image: vllm/vllm-openai\n    command: acme/chat\n"
    found = idle.post(text, "/api/check").json()
    assert (found["container"], found["problems"]) == (name, [])


def test_a_compose_file_without_an_engine_is_not_called_a_bad_spec(idle):
    [problem] = idle.post("services:\n  web:\n    image: nginx\n", "/api/check").json()["problems"]
    assert "holds no launch command" in problem["message"]
