"""What the service refuses. Its window is closed, so what it accepts stays queued."""

import copy
import json
import socket
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.support.lab import Lab
from tests.support.service import TOKEN, Service, closed_window
from tests.support.studies import definition
from tuner import BadInput, load_spec
from tuner.devices.device import DeviceKind
from tuner.devices.names import imagined
from tuner.engines.registry import ENGINES
from tuner.jobs import allowed
from tuner.jobs.admission import admit_spec, retune_overrides
from tuner.jobs.policy import Policy
from tuner.jobs.records import RetuneOptions
from tuner.jobs.settings import OfferedEngine, Settings, load_settings
from tuner.spec.loading import shipped_specs

pytestmark = pytest.mark.xdist_group("refusals")
RESULT = json.loads(((Path(__file__).parents[1] / "stored") / "format-1" / "result.json").read_text())
LITERAL = "hf_literal_secret_value"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("refusals"))
    (lab.model / "way-out").symlink_to("/etc")
    lab.env |= {"TEAM_KEY": "the-team-key", "OTHER_KEY": "the-other-key"}
    allow = {
        "flags": ["chat-template"],
        "env": ["MY_*"],
        "secrets": ["TEAM_KEY", "UNSET_KEY"],
        "models": "acme/*",
    }
    yield Service(
        lab, window=closed_window(), engines={"vllm": None, "old": {"install": "vllm==0.1"}}, allow=allow
    )
    lab.close()


def refusal(service, body, route="/api/jobs", **params):
    before = len(service.get("jobs").json())
    answer = service.post(body, route, **params)
    assert (answer.status_code, len(service.get("jobs").json())) == (422, before), answer.text
    assert LITERAL not in answer.text
    return answer.json()["detail"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("engine: {command: [sh, -c, id]}", "engine.command: is the operator's"),
        ("engine: {install: [evil]}", "engine.install: is the operator's"),
        ("engine: {kind: llama.cpp}", "needs llama.cpp"),
        ("engine: {flags: {trust-remote-code: true}}", "not among the flags"),
        ("engine: {flags: {--trust_remote_code: yes}}", "not among the flags"),
        ("engine: {flags: {trust-remote: true}}", "not among the flags"),
        ("engine: {flags: {worker-cls: a}}", "not among the flags"),
        ("engine: {flags: {download-dir: x}}", "not among the flags"),
        ("search: {flags: {trust-remote-code: [false, true]}}", "not among the flags"),
        ("engine: {flags: {cc: {cache_dir: x}}}", "its key cache_dir is not"),
        ("engine: {flags: {cc.inductor_passes.a: b}}", "its key inductor_passes.a is not"),
        ("""engine: {flags: {sc: '{"model": "a/b"}'}}""", "its key model is not"),
        ("engine: {flags: {hf-overrides: {auto_map: {a: b}}}}", "its key auto_map.a is not"),
        ("engine: {flags: {distributed-executor-backend: os.system}}", "not a plain word"),
        ("engine: {flags: {served-model-name: [a, --trust-remote-code]}}", "starts with a dash"),
        ("search: {flags: {dtype: [[auto, --trust-remote-code]]}}", "starts with a dash"),
        ("engine: {flags: {revision: ../../etc/passwd}}", "not a plain word"),
        ("engine: {flags: {chat-template: /etc/passwd}}", "outside the folders"),
        ("engine: {flags: {chat-template: x=a/../../b}}", "outside the folders"),
        ("engine: {env: {LD_PRELOAD: x.so}}", "not among the variables"),
        ("engine: {env: {PATH: /tmp}}", "not among the variables"),
        ("engine: {env: {HF_ENDPOINT: x}}", "not among the variables"),
        ("search: {env: {VLLM_PLUGINS: [a]}}", "not among the variables"),
        ("engine: {env: {VLLM_ATTENTION_BACKEND: a.b}}", "not plain words"),
        ("engine: {env: {MY_FOLDER: /etc}}", "outside the folders"),
        ("device: {name: X, memory_gib: 1, variable: LD_PRELOAD}", "only the operator may describe"),
        ("workload: {prompts: /etc/passwd}", "outside the folders"),
        ("workload: {prompts: MODEL/../service.yaml}", "outside the folders"),
        ("workload: {prompts: MODEL/way-out/passwd}", "outside the folders"),
        ("workload: {trace: /etc/passwd}", "outside the folders"),
        ("workload: {trace: MODEL/lost.jsonl}", "is not there"),
        ("workload: {prompts: service.yaml}", "outside the folders"),
        ("workload: {prompts: MODEL-sibling/prompts.jsonl}", "outside the folders"),
        ("search: {model: [/etc]}", "outside the folders"),
        ("search: {model: [acme/../../x]}", "outside the folders"),
        ("search: {model: [stranger/model]}", "not among the models"),
        (f"engine: {{env: {{MY_HEADERS: 'Authorization=Bearer {LITERAL}'}}}}", "holds a secret itself"),
        ("engine: {env_file: service.yaml}", "may not read variables from one"),
        ("engine: {imported_from: service.yaml}", "may not read variables from one"),
        (f"engine: {{env: {{HF_TOKEN: {LITERAL}}}, harmless: '*'}}", "holds a secret itself"),
        (f"engine: {{env: {{HF_TOKEN: {LITERAL}}}}}", "holds a secret itself"),
        (f"engine: {{flags: {{api-key: [{LITERAL}]}}}}", "holds a secret itself"),
        (f"engine: {{flags: {{api-key: '{LITERAL}${{TEAM_KEY}}'}}}}", "holds a secret itself"),
        (f"engine: {{env: {{MY_PROXY: 'http://u:{LITERAL}@host'}}}}", "holds a secret itself"),
        ("engine: {env: {HF_TOKEN: '${OTHER_KEY}'}}", "not among the secrets"),
        ("engine: {env: {HF_TOKEN: $TUNER_TOKEN}}", "not among the secrets"),
        ("engine: {env: {HF_TOKEN: '${UNSET_KEY}'}}", "which the service lacks"),
        ("engine: {flags: {served-model-name: '${TEAM_KEY}'}}", "only a key, token or password may"),
        ("workload: {prompts: MODEL/lost.jsonl}", "is not there"),
        ("device: Z9000", "has no 'Z9000'"),
        ("engine: {flags: {max-num-seq: 8}}", "Did you mean 'max-num-seqs'"),
        ("slo: {ttft: 5}", "is not a metric"),
    ],
)
def test_a_spec_is_refused_at_the_line_that_goes_too_far(service, line, words):
    said = refusal(service, f"model: acme/chat\n{line}".replace("MODEL", str(service.lab.model)))
    assert said.startswith("the spec, line 2: ")
    assert words in said


@pytest.mark.parametrize(
    ("body", "params", "words"),
    [
        ("model: /etc", {}, "outside the folders"),
        ("model: acme/chat", {"set": "engine.command=[sh]"}, "is the operator's"),
        ("model: acme/chat", {"engine": "olf"}, "Did you mean 'old'"),
        ("model: acme/chat", {"engin": "old"}, "Did you mean 'engine'"),
        (b"\xff\xfe\xfd", {}, "UTF-8"),
        ("", {}, "is not a spec"),
        (json.dumps(RESULT), {}, "post it to /api/retunes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_submission_is_refused(service, body, params, words):
    assert words in refusal(service, body, **params)


def test_mistakes_come_with_their_lines_and_submit_names_the_file(service):
    text = "model: acme/chat\nengine: {flags: {worker-cls: a}}\nworkload: {prompts: /srv/log.jsonl}\n"
    problems = service.post(text).json()["problems"]
    keys = {each["line"]: each["message"].partition(": ")[0] for each in problems}
    assert keys == {2: "engine.flags.worker-cls", 3: "workload.prompts"}
    (service.lab.folder / "mine.yaml").write_text(text)
    said = service.lab.tuner("submit", "mine.yaml", expect=2).stderr
    assert all(f"mine.yaml, line {line}: {key}: " in said for line, key in keys.items())


def test_a_missing_engine_is_named_at_the_start_without_advice_for_a_spec(lab):
    lab.env["PATH"] = "/nowhere"
    service = Service(lab, engines={"vllm": None})
    service.stop()
    assert "will fail: there is no `vllm` on PATH. See `engines` in --config." in service.log


def test_pages_and_answers_carry_the_security_headers(service):
    for route in ("/", "/page/main.js", "/api/jobs", "/api/jobs/0"):
        headers = service.http.get(route).headers
        assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
        assert "default-src 'self'" in headers["content-security-policy"]


def test_the_operators_engine_is_found_beside_the_settings(tmp_path):
    (tmp_path / "vllm").touch()
    (tmp_path / "service.yaml").write_text("engines: {own: ./vllm serve}")
    assert load_settings(tmp_path / "service.yaml").engines["own"].command == [f"{tmp_path}/vllm", "serve"]


def test_what_the_operator_allows_is_accepted(service):
    engine = {
        "flags": {
            "chat-template": f"{service.lab.model}/t.jinja",
            "api-key": "${TEAM_KEY}",
            "cc": {"custom_ops": ["-a"]},
        },
        "env": {"MY_SWITCH": "a.b", "PYTORCH_CUDA_ALLOC_CONF": "garbage_collection_threshold:0.6"},
    }
    job = service.post(
        json.dumps({"model": ["acme/chat", str(service.lab.model)], "engine": engine}), engine="old"
    ).json()
    assert (job["state"], job["engine"]) == ("queued", "old")


@pytest.mark.parametrize("name", shipped_specs())
def test_the_defaults_allow_each_shipped_spec(name):
    settings = Settings.model_validate({"engines": {"vllm": None, "llama": {"kind": "llama.cpp"}}})
    raw = shipped_specs()[name].read_bytes()
    assert admit_spec(raw, {"engine.image": None, "engine.command": None}, None, settings).engine == (
        "llama" if "llama" in name else "vllm"
    )


@pytest.mark.parametrize("device", ["H100", "MI300X", "910B", "310P", "K100", "S60", "cpu"])
@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
def test_the_defaults_allow_each_default_space_so_that_its_result_can_be_retuned(tmp_path, device, engine):
    (own := tmp_path / "own.txt").write_text("Hello")
    kind = (
        DeviceKind(vendor="cpu", name="cpu", memory_gib=64, cores=16) if device == "cpu" else imagined(device)
    )
    space = definition(
        kind=kind, engine={"kind": engine}, allow_lossy=True, workload={"prompts": str(own)}
    ).search
    spec = load_spec({"model": "m", "search": space.model_dump(include={"flags", "env"})})
    assert len(space.flags) > 2
    assert list(Policy(Settings()).against_spec(spec)) == []


def test_no_allowed_flag_abbreviates_one_that_is_not():
    names = {name.partition(".")[0] for name in (*allowed.FLAGS, *allowed.NAMING_FLAGS)}
    vllm = ENGINES["vllm"].command_line.known_flags.keys()
    assert not [(name, long) for name in names - vllm for long in vllm - names if long.startswith(name)]


def edited(place, value):
    data = holder = copy.deepcopy(RESULT)
    *steps, last = place.split(".")
    for step in steps:
        holder = holder[int(step)] if step.isdigit() else holder.setdefault(step, {})
    holder[last] = value
    return json.dumps(data)


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        ("engine.command", ["sh", "-c", "id"], "not one of this service's engines"),
        ("spec.engine.command", ["sh"], "not one of this service's engines"),
        ("spec.engine.install", ["evil"], "not one of this service's engines"),
        ("spec.engine.env", {"LD_PRELOAD": "x"}, "not among the variables"),
        ("spec.engine.env", {"HF_TOKEN": LITERAL}, "holds a secret itself"),
        ("spec.workload", {"prompts": "/etc/passwd"}, "outside the folders"),
        ("spec.workload", {"prompts": "MODEL/lost/etc/passwd"}, "outside the folders"),
        ("model", "/etc", "outside the folders"),
        ("name", "../../elsewhere", "not one that a folder can have"),
        ("best.flags.trust-remote-code", True, "not among the flags"),
        ("best.flags.model", "/etc", "outside the folders"),
        ("best.flags.compilation-config", '{"cache_dir": "x"}', "not a plain word"),
        ("best.flags.api-key", LITERAL, "holds a secret itself"),
        ("best.env.HF_TOKEN", "${OTHER_KEY}", "not among the secrets"),
        ("front.0.env.PYTHONPATH", "x", "not among the variables"),
        ("trials.1.flags.worker-cls", "a", "not among the flags"),
    ],
)
def test_a_result_is_held_to_the_same(service, place, value, words):
    assert words in refusal(
        service, edited(place, value).replace("MODEL", str(service.lab.model)), "/api/retunes"
    )


def test_a_result_of_another_engine_may_be_compared_with_its_stored_figures(service):
    assert service.post(json.dumps(RESULT), "/api/retunes").status_code == 201
    foreign = edited("engine.command", ["/somewhere/else"])
    assert service.post(foreign, "/api/retunes", stored=True).status_code == 201
    assert "is the operator's" in refusal(
        service, foreign, "/api/retunes", stored=True, set="engine.install=x"
    )


def test_a_result_is_taken_without_its_senders_files(service):
    result = edited("spec.engine.env_file", [str(service.lab.folder / "service.yaml")])
    job = service.post(result, "/api/retunes")
    assert job.status_code == 201
    assert "may not read variables" in refusal(
        service, result, "/api/retunes", set="engine.env_file=service.yaml"
    )


def test_no_assignment_undoes_the_engine_of_a_retune():
    options = RetuneOptions(assignments=["engine.command=", "engine={flags: {max-num-seqs: 8}}"])
    spec = load_spec({"model": "m"}, retune_overrides(options, OfferedEngine(command=["theirs"]), Settings()))
    assert (spec.engine.command, spec.engine.flags) == (["theirs"], {"max-num-seqs": 8})


def test_every_route_of_the_api_needs_the_token(service):
    paths = httpx.get(f"{service.url}/openapi.json", trust_env=False).json()["paths"]
    routes = [
        (method, path) for path, methods in paths.items() for method in methods if path.startswith("/api")
    ]
    assert len(routes) >= 10
    for headers in (
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": TOKEN},
        {"Authorization": "Bearer é".encode()},
    ):
        with httpx.Client(base_url=service.url, headers=headers, trust_env=False) as stranger:
            assert {stranger.request(*route).status_code for route in routes} == {401}
            assert {
                stranger.get(path).status_code for path in ("/healthz", "/", "/docs", "/spec.schema.json")
            } == {200}


def test_it_listens_on_loopback_alone(service):
    sockets = psutil.Process(service.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


def test_a_body_over_the_limit_is_refused_before_it_is_read(service):
    with socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2])), timeout=30) as raw:
        head = (
            f"POST /api/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: "
            "9000000000\r\n\r\n"
        )
        raw.sendall(head.encode())
        assert raw.recv(1000).startswith(b"HTTP/1.1 413")
    answer = service.post(b"#" * 1000 for _ in range(1001))
    assert answer.status_code == 413
    assert answer.json()["detail"] == "the body is over the limit of 1 MB."


def test_no_name_or_path_leaves_the_folder_of_a_job(service):
    job = service.post("model: acme/chat\nname: ../../up").json()
    folder = service.out / "jobs" / job["id"]
    (folder / "reports").mkdir(parents=True)
    (folder / "reports" / "mine.txt").write_text("mine")
    (folder / "reports" / "link").symlink_to(service.lab.folder)
    files = f"/api/jobs/{job['id']}/files/"
    assert job["name"] == "up"
    assert service.http.get(files).json() == ["reports/mine.txt"]
    assert service.http.get(f"{files}reports/mine.txt", params={"offset": -2}).text == "ne"
    outside = [
        "..%2F..%2Fservice%2Fqueue.db",
        "reports/%2e%2e/%2e%2e/%2e%2e/service/queue.db",
        "%2Fetc%2Fpasswd",
    ]
    for path in (*outside, "reports/link/service.yaml", "reports/%00", "reports", "reports/" + "x" * 5000):
        assert service.http.get(files + path).status_code == 404
    assert service.http.get("/api/jobs/%2e%2e/files/").status_code == 404


def test_a_pasted_command_becomes_a_spec_with_its_problems(service):
    found = service.post(
        f"/opt/bin/vllm serve acme/chat -tp 2 --trust-remote-code --api-key {LITERAL}", "/api/check"
    )
    spec, problems = found.json()["spec"], found.json()["problems"]
    assert yaml.safe_load(spec)["engine"] == {"flags": {"tensor-parallel-size": 2, "trust-remote-code": True}}
    assert "left out, and stay in your file: api-key" in spec
    assert [spec.splitlines()[each["line"] - 1].split(":")[0].strip() for each in problems] == [
        "trust-remote-code",
    ]
    assert not any(service.post("model: acme/chat", "/api/check").json().values())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("windw: 22:00-07:00", "line 1: windw: unknown key. Did you mean 'window'"),
        ("window: 22:00", "two times of day"),
        ("flags: [a]", "belongs under 'allow'"),
        ("engines: {a: {comand: x}}", "engines.a.comand: unknown key. Did you mean 'command'"),
        ("engines: {a: {command: x, install: y}}", "can't be combined"),
        ("allow: {paths: [/no/such/folder]}", "there is no /no/such/folder"),
        ("webhook: ${NO_SUCH_HOOK}", "which is not set"),
        ("webhook: ftp://x", "expected a URL"),
        ("jobs_at_once: 0", "1 or more"),
        ("- a", "expected 'name: value' pairs"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, words):
    (tmp_path / "service.yaml").write_text(text)
    with pytest.raises(BadInput, match=words):
        load_settings(tmp_path / "service.yaml")


def test_the_service_runs_only_the_scorers_that_its_operator_lists():
    def problems(quality, **allow):
        policy = Policy(Settings.model_validate({"allow": allow}))
        return [place for place, _ in policy.against_spec(load_spec({"model": "a/b", "quality": quality}))]

    assert problems({"command": "score {url}", "file": "/etc/passwd"}) == [
        ("quality", "file"),
        ("quality", "command"),
    ]
    assert problems({"command": "score {url}"}, quality_commands=["score {url}"]) == []
    assert problems({"command": "score {url}; id"}, quality_commands=["score *"]) == [("quality", "command")]
