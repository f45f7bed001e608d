"""What is said of containers in specs, imports and exports. tests/real/ starts them."""

import shlex

import pytest
import yaml

from tests.support.results import curve, result_of
from tests.support.studies import definition
from tuner import BadInput, export_point, import_spec, load_spec
from tuner.core.config import Config
from tuner.devices.container_access import cards_among
from tuner.devices.device import Device
from tuner.devices.names import imagined
from tuner.engines.build import Build, Image
from tuner.jobs.admission import admit_spec, runnable_spec
from tuner.jobs.pasted import imported
from tuner.jobs.settings import Settings
from tuner.runtimes.container.mounts import volumes_for
from tuner.runtimes.container.runtimes import runtime_named
from tuner.runtimes.runtime import Command
from tuner.spec.container import ContainerSection
from tuner.study.preparation.downloads import wanted_for

COMPOSE = """
services:
  chat:
    image: registry.example/team/vllm:0.32-cu129
    command: /models/chat --port 8000 --tensor-parallel-size 2
    ports: ["10.0.4.7:9000:8000"]
    volumes: [/data/models:/models:ro, cache:/var/cache]
    shm_size: 8gb
    ulimits: {memlock: -1}
    healthcheck: {test: [CMD, "true"]}
    deploy:
      resources:
        limits: {memory: 64G}
        reservations: {devices: [{driver: nvidia, device_ids: ["2", "3"], capabilities: [gpu]}]}
"""
RUN = """docker run -d --restart always --name chat -p 10.0.4.7:9000:8000 --gpus '"device=2,3"' \\
  --shm-size=8gb --mount type=bind,src=/data/models,dst=/models,readonly --ulimit memlock=-1 -m 64G \\
  registry.example/team/vllm:0.32-cu129 /models/chat --port 8000 --tensor-parallel-size 2"""
CONTAINER = {
    "volumes": ["/data/models:/models:ro"],
    "devices": ["nvidia.com/gpu=2", "nvidia.com/gpu=3"],
    "shm_size": "8gb",
    "ports": ["10.0.4.7:9000:8000"],
    "args": ["--ulimit=memlock=-1", "--memory=64G"],
}
POD = """
spec:
  containers:
  - name: chat
    image: vllm/vllm-openai:v0.32.0
    args: [--model, /models/chat]
    resources: {limits: {nvidia.com/gpu: 2, memory: 64Gi, cpu: 1500m}}
    volumeMounts: [{name: m, mountPath: /models}, {name: s, mountPath: /dev/shm}, {name: c, mountPath: /c}]
  volumes:
  - {name: m, hostPath: {path: /data/models}}
  - {name: s, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
  - {name: c, persistentVolumeClaim: {claimName: c}}
"""


def engine(**keys):
    return load_spec({"model": "m", "engine": keys}).engine


def measured(
    device="H100", version="0.32.0", image=None, flags=None, env=None, model="acme/chat", **container
):
    """`image` is its name, or all of its record's fields."""
    study = definition(kind=imagined(device), engine={"flags": flags or {}, "env": env or {}})
    fields = {"name": image} if isinstance(image, str) else image
    own = {"digest": "sha256:abc", "runtime": "docker", "container": ContainerSection(**container)}
    build = Build(command=["vllm", "serve"], version=version, image=fields and Image(**own | fields))
    study = study.model_copy(update={"build": build, "model": model, "max_devices": 8})
    point = curve((1, 100, 50)).points[0].model_copy(update={"devices": study.devices_for(study.baseline)})
    return result_of(study, [({}, curve().model_copy(update={"points": [point]}))])


def service_of(result):
    return yaml.safe_load(export_point(result, "compose"))["services"]["vllm"]


@pytest.mark.parametrize(
    ("text", "unused"), [(COMPOSE, "the volume cache:/var/cache, healthcheck"), (RUN, "--restart")]
)
def test_import_carries_the_container_and_names_the_rest(text, unused):
    imported = import_spec(text)
    spec = yaml.safe_load(imported)
    assert (spec["engine"]["image"], spec["engine"]["container"]) == (
        "registry.example/team/vllm:0.32-cu129",
        CONTAINER,
    )
    assert f"Trials run without: {unused}." in imported
    assert wanted_for(load_spec(spec).engine, spec["model"], Config(), {})[0].model == "/data/models/chat"


def test_import_carries_a_pod_over_to_docker():
    imported = import_spec(POD, runtime="docker")
    spec = yaml.safe_load(imported)
    assert (spec["max_devices"], "the volume at /c" in imported) == (2, True)
    assert spec["engine"]["container"] == {
        "runtime": "docker",
        "args": ["--memory=64g", "--cpus=1.5"],
        "volumes": ["/data/models:/models"],
        "shm_size": "2Gi",
        "ports": [],
    }


def test_a_toolkit_that_the_script_sources_is_sourced_for_trials_too():
    spec = yaml.safe_load(
        import_spec("docker run img bash -c '. /opt/env.sh && pip install x && vllm serve a/b'")
    )
    assert spec["engine"]["command"] == [
        "bash",
        "-c",
        'source /opt/env.sh && exec "$@"',
        "bash",
        "vllm",
        "serve",
    ]


def test_a_fresh_export_is_the_container_that_was_measured():
    result = measured(image="team/vllm:7", flags={"tp": 2, "port": 8000}, model="/models/chat", **CONTAINER)
    service = service_of(result)
    assert (service["image"], service["ports"], service["shm_size"]) == (
        "team/vllm:7",
        CONTAINER["ports"],
        "8gb",
    )
    assert (service["volumes"], service["command"][0]) == (CONTAINER["volumes"], "/models/chat")
    assert (service["mem_limit"], service["ulimits"]) == ("64G", {"memlock": {"soft": -1, "hard": -1}})
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["2", "3"]
    again = yaml.safe_load(import_spec(export_point(result, "shell")))["engine"]["container"]
    assert again == CONTAINER


def test_a_file_of_the_image_is_not_mounted_over():
    flags = {"chat-template": "/vllm-workspace/t.jinja", "tokenizer": "/data/tokenizer"}
    result = measured(image={"name": "i:1", "host_files": ["/data/tokenizer"]}, flags=flags, model="/m")
    assert service_of(result)["volumes"] == ["/m:/m:ro", "/data/tokenizer:/data/tokenizer:ro"]


def test_a_service_that_is_built_says_what_it_loses():
    imported = import_spec("services:\n  a:\n    build: .\n    mem_limit: 1g\n    command: vllm serve a/b\n")
    assert "It names no image, so the container's own settings" in imported
    assert "image: team/llm:1" in import_spec("docker run team/llm:1 --model a/b -tp 2")


def test_an_export_keeps_the_builds_variant_and_pins_a_tag_that_moves():
    assert service_of(measured(version="0.32.0+cu129"))["image"] == "vllm/vllm-openai:v0.32.0-cu129"
    latest = {"name": "registry.example:5000/vllm", "in_registry": "registry.example:5000/vllm@sha256:def"}
    assert service_of(measured(image=latest))["image"] == latest["in_registry"]


@pytest.mark.parametrize(
    ("keys", "ports"),
    [
        ({}, ["8000:8000"]),
        ({"flags": {"host": "10.0.4.7", "port": 81}}, ["10.0.4.7:81:81"]),
        ({"flags": {"host": "fd00::7"}}, ["[fd00::7]:8000:8000"]),
        ({"flags": {"host": "gpu-box.lan"}}, ["127.0.0.1:8000:8000"]),
        ({"flags": {"uds": "/run/vllm.sock"}}, ["127.0.0.1:8000:8000"]),
        ({"image": "i:1"}, ["127.0.0.1:8000:8000"]),
        ({"image": "i:1", "flags": {"host": "0.0.0.0"}, "ports": []}, None),
        ({"image": "i:1", "flags": {"host": "127.0.0.1"}, "args": ["--network=host"]}, None),
    ],
)
def test_no_port_is_published_more_widely_than_the_user_did(keys, ports):
    service = service_of(measured(**keys))
    assert service.get("ports") == ports
    assert service.get("network_mode") != "host" or "0.0.0.0" not in service["command"]


def cards(name, indexes, file=None):
    return [Device(kind=imagined(name), index=n, uid=f"u{n}", file=file and file(n)) for n in indexes]


@pytest.mark.parametrize(
    ("runtime", "devices", "wanted", "unwanted"),
    [
        (
            "docker",
            cards("H100", [5, 2]),
            ["--gpus '\"device=2,5\"'", "CUDA_VISIBLE_DEVICES=0,1"],
            "--device n",
        ),
        ("podman", cards("H100", [5, 2]), ["--device nvidia.com/gpu=2 --device nvidia.com/gpu=5"], "--gpus"),
        (
            "docker",
            cards("MI300X", [3], lambda n: f"/dev/dri/renderD{128 + 8 * n}"),
            ["--device /dev/kfd --device /dev/dri/renderD152", "HIP_VISIBLE_DEVICES=0"],
            "/dev/dri ",
        ),
        (
            "docker",
            cards("K100", [3]),
            ["--device /dev/dri ", "HIP_VISIBLE_DEVICES=3", "/opt/hyhal:ro"],
            "renderD",
        ),
        (
            "docker",
            cards("910B", [4, 5], "/dev/davinci{}".format),
            ["/dev/davinci4 --device /dev/davinci5", "davinci_manager", "DEVICES=0,1", "Ascend/driver:ro"],
            "davinci7",
        ),
        ("docker", cards("S60", [2]), ["--privileged", "TOPS_VISIBLE_DEVICES=2"], "--gpus"),
        ("apptainer", cards("H100", [5]), ["--nv", "APPTAINERENV_CUDA_VISIBLE_DEVICES=5"], "--rocm"),
    ],
)
def test_each_vendors_container_gets_exactly_the_trials_devices(runtime, devices, wanted, unwanted):
    container = ContainerSection(devices=["/dev/davinci7", "/dev/infiniband", "nvidia.com/gpu=all"])
    line = shlex.join(runtime_named(runtime, "i:1", container).words(Command(["vllm"], devices=devices), []))
    assert [words for words in wanted if words not in line] == []
    assert unwanted not in line
    assert "/dev/infiniband" in line or runtime == "apptainer"


def test_a_containers_cards_limit_those_that_trials_use():
    chips = cards("910B", range(4), "/dev/davinci{}".format)
    assert cards_among(["/dev/davinci2:/dev/davinci0", "/dev/davinci_manager"], chips) == [chips[2]]
    assert cards_among(["/dev/davinci_manager"], chips) == chips
    assert [card.index for card in cards_among(CONTAINER["devices"], cards("H100", range(8)))] == [2, 3]


def test_a_hubs_links_are_followed_into_the_container(tmp_path):
    (snapshot := tmp_path / "models--a" / "snapshots" / "1").mkdir(parents=True)
    (blobs := tmp_path / "models--a" / "blobs").mkdir()
    (blobs / "f").touch()
    (snapshot / "config.json").symlink_to("../../blobs/f")
    command = Command([], reads=[str(snapshot)], serves=True)
    assert [volume.source for volume in volumes_for(command, ContainerSection())] == [
        str(blobs),
        str(snapshot),
    ]
    assert len(volumes_for(command, ContainerSection(volumes=[f"{tmp_path}:/hub"]))) == 1
    (snapshot / "elsewhere").symlink_to("/etc")
    assert len(volumes_for(command, ContainerSection(volumes=[f"named:{tmp_path}"]))) == 3


def test_an_option_keeps_its_own_value():
    container = ContainerSection(args=["-m64g", "--writable", "--ipc", "host"])
    assert container.args_without() == ["-m=64g", "--writable", "--ipc=host"]


def test_a_model_is_fetched_into_the_cache_that_the_container_is_shown():
    own = engine(image="i:1", container={"volumes": ["/data/hub:/cache"]})
    env = {"HF_HOME": "/cache/hf", "PYTHONPATH": "/inside", "HF_ENDPOINT": "https://mirror.example"}
    assert wanted_for(own, "a/b", Config(env=env), {})[1] == {
        "HF_HOME": "/data/hub/hf",
        "HF_ENDPOINT": env["HF_ENDPOINT"],
    }


def test_the_digest_is_in_the_fingerprint_and_the_name_and_ports_are_not():
    first = measured(image="i:1").fingerprint
    assert measured(image="mirror/i:1", ports=["81:81"]).fingerprint == first
    assert measured(image={"name": "i:1", "digest": "sha256:new"}).fingerprint != first
    assert measured(image="i:1", args=["--cpus=2"]).fingerprint != first


def test_docker_run_as_a_command_is_translated():
    found = engine(command="docker run --rm --gpus all -e A=1 -v /m:/m --ipc=host i:1", env={"B": "2"})
    assert (found.image, found.command, found.env) == ("i:1", None, {"A": "1", "B": "2"})
    assert (found.container.volumes, found.container.args) == (["/m:/m"], ["--ipc=host"])
    assert engine(image="ggml-org/llama.cpp:server").kind == "llama.cpp"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            {"command": "docker run i:1 --seed 1"},
            "Its container is:\nengine:\n  image: i:1",
        ),
        ({"command": "docker run -e A=1 i:1 a/b"}, "env: {A: '1'}"),
        ({"command": "env A=1 sudo -u bob docker run i:1"}, "more before `run`"),
        ({"command": "docker run i:1 vllm serve /m"}, "command: [vllm, serve]"),
        ({"command": "docker compose run chat"}, "more before `run`"),
        ({"command": "docker run --network mine i:1"}, "has --network, which a trial can't have"),
        ({"image": "i", "container": {"args": ["-p8000:8000"]}}, "under engine.container.ports"),
        ({"image": "i:1", "install": "vllm"}, "can't be combined with 'image'"),
        ({"image": "docker pull i:1"}, "expected an image's name alone"),
        ({"image": "--privileged"}, "expected an image's name alone"),
        ({"container": {"shm_size": "1g"}}, "Name one under engine.image"),
        ({"volumes": ["/a:/a"]}, "It belongs under 'container'"),
        ({"image": "i", "container": {"runtime": "lxc"}}, "expected 'docker', 'podman', 'apptainer' or"),
        ({"image": "i", "container": {"volumes": ["/a:b"]}}, "expected HOST_PATH:PATH_INSIDE"),
        ({"image": "i", "container": {"shm_size": "lots"}}, "expected a size"),
        ({"image": "i", "container": {"args": "--gpus all"}}, "A trial gets only its own cards"),
        ({"image": "i", "container": {"args": ["-e", "A=1"]}}, "under engine.env"),
        ({"image": "i", "container": {"args": ["--network", "mine"]}}, "always on the host's network"),
        ({"image": "i", "container": {"args": ["--label=${HF_TOKEN}"]}}, "on a command line"),
    ],
)
def test_a_mistake_says_where_it_belongs(keys, said):
    with pytest.raises(BadInput) as error:
        engine(**keys)
    assert said in str(error.value)


def test_the_service_allows_only_the_operators_images_and_mounts():
    offered = {"image": "team/vllm:7", "container": {"volumes": ["/data/models:/models:ro"]}}
    settings = Settings.model_validate({"engines": {"native": "vllm serve", "boxed": offered}})

    def admitted(**keys):
        return admit_spec(yaml.safe_dump({"model": "a/b", "engine": keys}).encode(), {}, None, settings)

    job = admitted(image="team/vllm:7", container={"ports": ["81:8000"]})
    run = runnable_spec(job, settings).engine
    assert (job.engine, run.container.volumes, run.container.ports) == (
        "boxed",
        ["/data/models:/models:ro"],
        ["81:8000"],
    )
    assert runnable_spec(admitted(), settings).engine.image is None
    for container in (
        {"volumes": ["/data/models:/models"]},
        {"args": ["--privileged"]},
        {"devices": ["/dev/sda"]},
    ):
        with pytest.raises(BadInput, match="is the operator's to set"):
            admitted(image="team/vllm:7", container=container)
    with pytest.raises(BadInput, match="holds a reference"):
        admitted(image="team/vllm:7", container={"ports": ["${HOOK_URL}"]})
    for keys in ({"image": "mine:1"}, {"command": "docker run mine:1"}):
        with pytest.raises(BadInput, match=r"images that this service allows \(team/vllm:7\)"):
            admitted(**keys)
    assert yaml.safe_load(imported(RUN, 1).spec)["engine"].keys() == {"flags"}
    assert imported(RUN, 1).spec.startswith("# Made from line ")
    assert "# Its program or image is left out" in imported(RUN, 1).spec
    assert "left out" not in imported("vllm serve a/b --seed 1", 1).spec
