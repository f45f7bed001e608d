"""Exports of several replicas, and of a config that spans nodes."""

import os
import subprocess

import pytest
import yaml

from tests.support.manifests import validate
from tests.support.results import result_of
from tests.support.studies import definition, point
from tuner import BadInput, export_point
from tuner.core.errors import NoSuchPoint
from tuner.core.launch import Outcome
from tuner.engines.build import Image
from tuner.engines.serve_command import ServedContainer, ranks_of
from tuner.report.study_files import write_exports
from tuner.spec.container import ContainerSection

TP, PP, DP = "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  replicas: 1   # for now
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      containers:
        - name: chat
          image: vllm/vllm-openai:v0.32.0
          args: [acme/chat]
"""


def result(flags, max_nodes=1, **engine):
    study = definition(capacity=8, max_nodes=max_nodes, version="0.32.0", engine={"flags": flags, **engine})
    level = point(100, 900, 8, requests_per_s=10, e2e_mean_ms=800)
    level = level.model_copy(update={"devices": study.devices_for(study.baseline)})
    return result_of(study, [({}, Outcome(points=[level]))])


def exported(*arguments, **options):
    return yaml.safe_load(export_point(*arguments, **options, on_note=lambda _: None))


def test_a_deployment_has_the_replicas_and_says_when_to_scale_out():
    text = export_point(result({TP: 2, "api-key": "a-long-secret"}), "kubernetes", replicas=5)
    manifest = yaml.safe_load(text)
    validate(manifest)
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    assert (manifest["kind"], manifest["spec"]["replicas"]) == ("Deployment", 5)
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 2}}
    assert "# Scale out at " in text and "requests/s per replica" in text


def test_the_schema_check_can_fail():
    manifest = exported(result({TP: 8, PP: 2}, 2), "lws")
    manifest["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0]["arguments"] = []
    with pytest.raises(Exception, match="arguments"):
        validate(manifest)


def words_of_pod(template, index):
    """What its container runs, once Kubernetes has put the variables in."""
    [container] = template["spec"]["containers"]
    words = [*container["command"], *container["args"]]
    env = {"LWS_LEADER_ADDRESS": "leader", "LWS_WORKER_INDEX": str(index)}
    for name, value in env.items():
        words = [word.replace(f"$({name})", value) for word in words]
    words = ["echo" if word == "vllm" else word.replace("$$", "$") for word in words]
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("flags", "nodes", "last"),
    [
        ({TP: 8, PP: 2}, 2, "--node-rank 1"),
        ({TP: 8, PP: 3}, 3, "--node-rank 2"),
        ({DP: 24}, 3, "--data-parallel-start-rank 16"),
    ],
)
def test_a_leader_worker_set_gives_each_pod_its_rank(flags, nodes, last):
    manifest = exported(result(flags, nodes), "kubernetes", replicas=2)
    validate(manifest)
    group = manifest["spec"]["leaderWorkerTemplate"]
    assert (manifest["spec"]["replicas"], group["size"]) == (2, nodes)
    leader, worker = (
        words_of_pod(group["leaderTemplate"], 0),
        words_of_pod(group["workerTemplate"], nodes - 1),
    )
    assert last in worker and "--headless" in worker and "--port" not in worker.split()
    assert "--headless" not in leader and " leader " in leader
    assert group["workerTemplate"]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 8}


def test_each_node_gets_a_script_and_a_narrower_winner_leaves_none_behind(tmp_path):
    write_exports(tmp_path, result({TP: 8, PP: 2}, 2, command=["echo"]), with_report=False)
    env = os.environ | {"HEAD_ADDRESS": "10.0.0.1"}
    for rank, name in enumerate(("serve.sh", "serve-rank1.sh")):
        said = subprocess.run([tmp_path / name], env=env, capture_output=True, text=True)
        assert f"--node-rank {rank}" in (tmp_path / name).read_text()
        assert "HEAD_ADDRESS" not in said.stderr
    unset = subprocess.run([tmp_path / "serve-rank1.sh"], capture_output=True, text=True)
    assert "HEAD_ADDRESS: export it first" in unset.stderr
    text = (tmp_path / "best.yaml").read_text()
    assert yaml.safe_load(text)["nnodes"] == 2 and "#   --headless" in text
    (tmp_path / "serve-rank1-mine.sh").touch()
    write_exports(tmp_path, result({TP: 8}), with_report=False)
    assert {path.name for path in tmp_path.glob("*.sh")} == {"serve.sh", "serve-rank1-mine.sh"}
    assert list(tmp_path.glob("*/serve-rank1.sh"))


def test_compose_gives_each_replica_its_own_cards_and_port():
    services = exported(result({TP: 2}), "compose", replicas=2)["services"].values()
    cards = [each["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for each in services]
    assert cards == [["0", "1"], ["2", "3"]]
    assert [each["ports"] for each in services] == [["8000:8000"], ["8001:8000"]]


def test_a_rank_s_container_is_on_its_host_s_network_and_no_more_open_than_before():
    spanning = result({TP: 8, PP: 2, "host": "127.0.0.1"}, 2)
    [head], [follower] = (exported(spanning, "compose", rank=rank)["services"].values() for rank in (0, 1))
    assert head["network_mode"] == follower["network_mode"] == "host"
    assert "127.0.0.1" in head["command"] and "--headless" in follower["command"]
    assert follower["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 8


def boxed(ports, flags, nodes=1):
    study = definition(capacity=8, max_nodes=nodes, engine={"flags": flags})
    image = Image(name="i:1", digest="sha256:0", runtime="docker", container=ContainerSection(ports=ports))
    build = study.build.model_copy(update={"image": image})
    return ServedContainer(
        build,
        "m",
        study.baseline,
        study.device,
        study.devices_for(study.baseline),
        ranks_of(build, study.baseline)[0],
        replica=nodes == 1,
    )


@pytest.mark.parametrize(
    ("ports", "listening"),
    [
        (["10.0.0.5:9000:8000"], ("10.0.0.5", 9000)),
        (["9000:8000"], ("0.0.0.0", 9000)),
        ([], ("127.0.0.1", None)),
    ],
)
def test_a_head_on_the_host_s_network_listens_where_its_port_was_published(ports, listening):
    flags = boxed(ports, {TP: 16}, 2).flags
    assert (flags["host"], flags.get("port")) == listening


def test_a_replica_s_ports_are_past_all_of_the_one_before():
    assert boxed(["8000:8000", "127.0.0.1:8001:81"], {}).ports == ["8002:8000", "127.0.0.1:8003:81"]
    with pytest.raises(BadInput, match="can't be moved"):
        boxed(["8000-8001:8000-8001"], {})


def test_too_few_replicas_are_said_to_be_so_for_the_whole_rate():
    notes, slo = [], {"requests_per_s": 40}
    with pytest.raises(NoSuchPoint, match="No config holds 40 requests/s"):
        export_point(result({}), slo=slo, replicas=2)
    export_point(result({}), slo=slo, replicas=4, on_note=notes.append)
    assert "may take 5 replicas" in notes[0]


@pytest.mark.parametrize("before", [DEPLOYMENT, DEPLOYMENT.replace("  replicas: 1   # for now\n", "")])
def test_replicas_go_into_the_user_s_own_deployment(tmp_path, before):
    (file := tmp_path / "chat.yaml").write_text(before)
    manifest = exported(result({}), into=file, replicas=4)
    validate(manifest)
    assert manifest["spec"]["replicas"] == 4


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"format": "deployment"}, "spans 2 nodes"),
        ({"format": "shell", "rank": 2}, "the ranks 0 to 1"),
        ({"format": "lws", "rank": 1}, "covers every rank"),
        ({"format": "compose", "replicas": 2}, "for one host"),
        ({"replicas": 0}, "1 or more"),
    ],
)
def test_what_can_not_be_exported_is_refused(options, said):
    with pytest.raises(BadInput, match=said):
        exported(result({TP: 8, PP: 2}, 2), **options)
