"""Real Docker, Podman and Apptainer, on an image of the stand-in server."""

import contextlib
import json
import os
import signal
import subprocess

import httpx
import psutil
import pytest

from tests.support.images import container_runtime
from tests.support.lab import free_port, wait_until
from tests.support.programs import installed
from tests.support.registry import registry
from tests.support.vendor_tools import Host
from tuner.runtimes.native.process import GuardedProcess

pytestmark = pytest.mark.slow
SECRET = "sk-kept-out-of-sight"
CONFIG = {
    "Entrypoint": ["vllm", "serve"],
    "Env": ["PATH=/opt/engine/bin:/bin", "PYTHONPATH=/opt/engine/lib", "STAND_IN_DIR=/notes"],
}


@pytest.fixture(scope="module")
def image(containers):
    return containers.build("localhost/stand-in:1")


@pytest.fixture
def podman(image_root):
    with container_runtime("podman", image_root) as runtime:
        yield runtime


def spec_on(lab, containers, image, *, container=None, engine=None, **keys):
    (lab.folder / "notes").mkdir(exist_ok=True)
    lab.env |= containers.env
    container = {"runtime": containers.name, "volumes": ["./notes:/notes"], **(container or {})}
    return lab.spec(
        engine={"command": None, "image": image, "container": container, **(engine or {})}, **keys
    )


def launches(lab):
    return lab.notes("notes/launches")


def start_until_held(lab, spec):
    """A run whose engine has been sent a request, and answers none while the file `hold` is there."""
    (lab.folder / "notes" / "hold").touch()
    run = lab.start("run", spec)
    wait_until(lambda: lab.notes("notes/held") or run.poll() is not None)
    assert run.poll() is None, run.communicate()
    return run


def command_lines():
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found.append(" ".join(process.cmdline()))
    return found


def test_an_image_is_tuned_and_its_export_serves(lab, containers, image):
    lab.env |= {"VLLM_OF_THE_SHELL": "1", "UNRELATED": "1"}
    flags = {"token-ms": 20, "port": (port := free_port()), "host": "127.0.0.1"}
    spec = spec_on(lab, containers, image, flags=flags, container={"args": ["--network=host"]})
    searched = ["search.flags={token-ms: [2], behave: [null, oom]}", "search.env={LEVER: [x y]}"]
    said = lab.tuner("run", spec, *(f"--set={each}" for each in (*searched, "sampler=random"))).stderr
    result = lab.result()
    assert "VLLM_OF_THE_SHELL won't reach the container" in said
    assert result["best"]["flags"]["token-ms"] == 2
    assert result["engine"]["version"] == "0.1.0"
    assert [t["failure"]["kind"] for t in result["trials"] if t["failure"]] == ["out_of_memory"]
    assert containers("inspect", "--format", "{{.Id}}", image) in result["engine"]["image"]["digest"]
    last = launches(lab)[-1]
    assert last["env"]["LEVER"] == "x y"
    assert last["flags"]["host"] == "127.0.0.1"
    assert not last["env"].keys() & {"VLLM_OF_THE_SHELL", "UNRELATED"}
    assert last["sees"] == {"model": ["config.json", "model.safetensors"], "cache": [".starting"]}
    assert not containers.listed()

    server = GuardedProcess(
        ["sh", str(lab.reports() / "serve.sh"), "--served-model-name", "m"], lab.env, print
    )
    try:
        wait_until(lambda: len(launches(lab)) > len(result["trials"]) or server.ended.is_set())
        served = launches(lab)[-1]
        assert served["flags"]["token-ms"] == "2"
        assert served["env"]["LEVER"] == "x y"
        transport = httpx.HTTPTransport(retries=5)
        assert httpx.Client(transport=transport).get(f"http://127.0.0.1:{port}/health").is_success
    finally:
        containers("kill", *containers("ps", "-q").split())
        server.stop()


@pytest.mark.parametrize("victim", ["worker", "driver", "watchdog too"])
def test_kill_9_leaves_no_container_but_other_peoples(lab, containers, image, victim):
    other = containers("run", "-d", "--network=none", "--label=theirs", "--entrypoint=sleep", image, 600)
    flags = {
        "behave": "hold",
        "children": "stubborn",
        "api-key": SECRET,
        "x": '{"password": "hunter2-hunter2"}',
    }
    engine = {"env": {"DOCKER_TOKEN": SECRET}}  # named like a variable that the client reads
    spec = spec_on(lab.on_ray() if victim == "worker" else lab, containers, image, flags=flags, engine=engine)
    run = start_until_held(lab, spec)
    held = set(containers.listed())
    assert len(held) == 2  # the engine's and its resolver's
    assert launches(lab)[0]["env"]["VLLM_API_KEY"] == SECRET
    assert json.loads(launches(lab)[0]["flags"]["x"]) == {"password": "hunter2-hunter2"}
    assert not [line for line in command_lines() if SECRET in line or (" run " in line and "hunter2" in line)]
    victims = lab.processes("stream_task") if victim == "worker" else [psutil.Process(run.pid)]
    if victim == "watchdog too":
        victims = lab.processes("watchdog.py") + victims
    for process in victims:
        process.send_signal(signal.SIGSTOP)
    for process in victims:
        process.kill()
    if victim == "watchdog too":
        wait_until(lambda: not lab.processes("watchdog.py") and run.poll() is not None)
        for client in lab.processes(f"{containers.name} run"):
            client.kill()
        assert held & set(containers.listed())
    elif victim == "driver":
        wait_until(lambda: not containers.listed(), every_s=0.3)
    else:
        wait_until(lambda: not held <= set(containers.listed()), every_s=0.3)
    (lab.folder / "notes" / "hold").unlink()
    if victim == "worker":
        assert run.wait() == 0
    else:
        lab.tuner("run", spec)
    assert lab.states() == ["fail", "complete"]
    assert not containers.listed()
    assert containers("ps", "-q", "--no-trunc").split() == [other]
    containers("kill", other)


@pytest.mark.real  # the kernel counts its kill, and a test beside it would take that for its own
def test_a_memory_limit_is_a_host_oom_and_a_kill_from_outside_is_not(lab, containers, image):
    limited = {"args": ["--memory=100m", "--memory-swap=100m"]}
    lab.tuner("run", spec_on(lab, containers, image, container=limited, search={"take-mib": [400]}))
    failure = lab.result()["trials"][1]["failure"]
    assert failure["kind"] == "host_out_of_memory"
    assert not failure["fault"]

    run = start_until_held(lab, spec_on(lab, containers, image, name="other", flags={"behave": "hold"}))
    containers("kill", *containers.listed())
    (lab.folder / "notes" / "hold").unlink()
    assert run.wait() == 0
    assert lab.states("other") == ["fail", "complete"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("start", "toolkit"),
    [
        ({"entrypoint": ["/passes-on.sh"]}, "script"),
        ({"entrypoint": ["/wraps.sh"]}, "wrapper"),
        ({"entrypoint": [], "command": ["/bin/bash"]}, "bashrc"),
    ],
)
def test_a_vendors_image_is_started_through_what_sets_it_up(lab, podman, start, toolkit):
    lab.tuner("run", spec_on(lab, podman, podman.build(f"localhost/{toolkit}:1", **start)))
    launch = launches(lab)[-1]
    assert launch["env"]["TOOLKIT"] == toolkit
    assert launch["argv"][:2] == ["serve", str(lab.model)]
    assert lab.result()["engine"]["packages"] == {"vllm": "0.1.0"}


@pytest.mark.long
def test_an_image_that_needs_a_card_to_list_its_flags_is_given_one(lab, podman):
    lab.env["PATH"] = Host(lab.folder).hygon(60000, 0).env["PATH"] + os.pathsep + lab.env["PATH"]
    image = podman.build("localhost/dcu:1", STAND_IN_NEEDS="HIP_VISIBLE_DEVICES")
    spec = spec_on(lab, podman, image, device="dcu", flags={"max-model-lem": 99})
    (lab.folder / "notes" / "help").write_text("  --port PORT\n  --max-model-len LENGTH\n")
    assert "Did you mean 'max-model-len'" in lab.tuner("run", spec, expect=2).stderr


def test_what_is_wrong_with_a_container_is_said_before_any_trial(lab, containers, image):
    def refusal(name=image, status=2, **keys):
        return lab.tuner("run", spec_on(lab, containers, name, **keys), expect=status).stderr

    assert "can't get the image 127.0.0.1:1/none:1" in refusal("127.0.0.1:1/none:1")
    assert "there is no /no/such on this host" in refusal(container={"volumes": ["/no/such:/x"]})
    assert "unknown flag: --no-such" in refusal(container={"args": ["--no-such=1"]})
    assert "there is no `serve-it` in the image" in refusal(engine={"command": "serve-it"})
    assert "engine.flags.dtype: vllm 0.1.0 refuses it" in refusal(flags={"dtype": "int3"})
    spec = spec_on(lab, containers, image)
    lab.env |= dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{lab.folder}/none")
    assert "Start its daemon" in lab.tuner("run", spec, expect=5).stderr
    assert not launches(lab)


def test_a_model_that_only_the_image_has_is_read_from_inside(lab, podman):
    container = podman("create", podman.build("localhost/stand-in:1"))
    podman("cp", lab.model, f"{container}:/baked-in")
    podman("commit", "--quiet", container, image := "localhost/with-model:1")
    lab.tuner("run", spec_on(lab, podman, image, model="/baked-in"))
    assert (lab.states(), launches(lab)[0]["sees"]["model"]) == (
        ["complete"],
        ["config.json", "model.safetensors"],
    )
    assert "--volume /baked-in" not in (lab.reports() / "serve.sh").read_text()
    said = lab.tuner("run", spec_on(lab, podman, image, model="/nowhere"), expect=3).stdout
    assert "there is no /nowhere in its container" in said


def test_a_missing_image_is_pulled_before_the_clock_starts(lab, containers, image_root):
    with registry(image_root, CONFIG, delay_s=12) as address:
        settings = lab.folder / "registries.conf"
        settings.write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true\n')
        lab.env["CONTAINERS_REGISTRIES_CONF"] = str(settings)
        name = f"{address}/engine:1"
        assert "the first run pulls it" in lab.tuner("doctor", spec_on(lab, containers, name)).stdout
        run = lab.start("run", spec_on(lab, containers, name), "--time", "12s")
        said = run.communicate()[1]
    assert f"pulling {name}" in said
    assert "asking the engine for its version" in said  # which a spent budget would not begin


@pytest.mark.long
def test_a_retune_to_a_slower_image_exits_4_even_under_the_same_tag(lab, containers, image):
    containers("tag", image, tag := "localhost/deployed:latest")
    workload = {"input_tokens": 8, "output_tokens": 4, "concurrency": 2, "duration": 1}
    lab.tuner("run", spec_on(lab, containers, tag, flags={"token-ms": 30}, workload=workload))
    slower = containers.build("localhost/stand-in:2", STAND_IN_SLOWNESS=2)
    containers("tag", slower, tag)
    for new in (slower, tag):
        found = json.loads(
            lab.tuner("retune", lab.reports(), "--image", new, "--check", "--json", expect=4).stdout
        )
        assert found["verdict"] == "regressed"
        assert [change["what"] for change in found["changes"]] == ["image"]
        assert {launch["side"] for launch in found["launches"]} == {"old", "new"}
    assert not containers.listed()


@pytest.mark.long
def test_docker_run_as_the_command_gets_the_trials_variables(lab, podman):
    lab.env |= podman.env
    command = (
        f"podman run --rm -it -v {lab.folder}:/notes -e A=1 -p 9000:8000 {podman.build('localhost/own:1')}"
    )
    lab.tuner("run", lab.spec(engine={"command": command}), "--set", "search.env={B: [2]}")
    assert [(launch["env"]["A"], launch["env"].get("B")) for launch in lab.notes()] == [
        ("1", None),
        ("1", "2"),
    ]


@pytest.mark.long
def test_apptainer_tunes_an_image_and_kill_9_leaves_nothing(lab, podman):
    apptainer = installed("apptainer", "apptainer", "apptainer")
    lab.env["PATH"] = f"{os.path.dirname(apptainer)}:{lab.env['PATH']}"
    lab.env |= {"APPTAINER_CACHEDIR": str(lab.folder / "blobs"), "UNRELATED": "1"}
    podman(
        "save",
        "-q",
        "-o",
        lab.folder / "image.tar",
        podman.build("localhost/sif:1", entrypoint=["/passes-on.sh"]),
    )
    build = [apptainer, "-s", "build", "image.sif", "docker-archive:image.tar"]
    subprocess.run(build, env=lab.env, cwd=lab.folder, check=True)
    flags = {"behave": "hold", "children": "stubborn", "api-key": SECRET}
    spec = spec_on(lab, podman, "image.sif", container={"runtime": None, "args": ["--no-privs"]}, flags=flags)
    run = start_until_held(lab, spec)
    [launch] = launches(lab)
    assert launch["env"]["TOOLKIT"] == "script"
    assert launch["env"]["VLLM_API_KEY"] == SECRET
    assert "UNRELATED" not in launch["env"]
    assert not [line for line in command_lines() if SECRET in line]
    run.kill()
    wait_until(lambda: not any(map(psutil.pid_exists, (launch["pid"], *launch["children"]))))
    (lab.folder / "notes" / "hold").unlink()
    lab.tuner("run", spec)
    assert lab.states() == ["fail", "complete"]
    assert lab.result()["engine"]["image"]["runtime"] == "apptainer"
