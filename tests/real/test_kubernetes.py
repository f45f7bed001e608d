"""The stand-in in Pods of a real Kubernetes, on faked cards."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.into import changed_lines
from tests.support.kubernetes import CHECKOUT, STAND_IN_IMAGE, TUNER_FOLDERS, TUNER_IMAGE
from tests.support.kubernetes_node import NODE
from tests.support.lab import make_model, wait_until
from tests.support.released import studies_in
from tests.support.unreliable_api import unreliable_api

pytestmark = pytest.mark.real
SECRET = "hf_kept_in_the_cluster"
VALUES = """\
servingEngineSpec:
  runtimeClassName: ""
  modelSpec:
    - name: chat
      repository: localhost/stand-in
      tag: "1"
      modelURL: /data/tiny
      replicaCount: 2
      requestCPU: 100m
      requestMemory: 100Mi
      limitMemory: 300Mi
      requestGPU: 1
      pvcStorage: 1Gi
      podLabels: {serves: production}
      hf_token: {secretName: hub, secretKey: token}
      extraVolumes: [{name: notes, hostPath: {path: NOTES}}]
      extraVolumeMounts: [{name: notes, mountPath: /notes}]
      vllmConfig:
        enablePrefixCaching: true
        maxNumSeqs: 1   # a guess
        extraArgs: [--behave, hold]
"""
SEARCH = """\
workload: {input_tokens: 8, output_tokens: 8, concurrency: 8, duration: 0.5}
search: {flags: {}, try: [{flags: {max-num-seqs: 8}}, {flags: {max-num-seqs: 2}}, {flags: {take-mib: 600}}]}
soak: 0
budget: {explain: 0}
"""


@pytest.fixture
def notes(lab):
    (folder := lab.folder / "notes").mkdir(mode=0o777)
    return folder


def spec_in_pods(lab, notes, *, pod=None, container=None, image=STAND_IN_IMAGE, **keys):
    """Its model is in a volume, at a path that the host does not have."""
    folders = {"/notes": notes, "/models/tiny": lab.model}
    volumes = [{"name": f"v{n}", "hostPath": {"path": str(path)}} for n, path in enumerate(folders.values())]
    mounts = [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(folders)]
    spec = {"volumes": volumes, "containers": [{"volumeMounts": mounts, **(container or {})}], **(pod or {})}
    engine = {"command": None, "image": image, "container": {"pod": {"spec": spec}}}
    return lab.spec(engine=engine, **{"model": "/models/tiny", "device": "auto"} | keys)


def start_until_held(lab, notes, spec):
    (notes / "hold").touch()
    run = lab.start("run", spec)
    wait_until(lambda: lab.notes("notes/held") or run.poll() is not None, 180)
    assert run.poll() is None, run.communicate()
    return run


def evict(cluster, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    route = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/eviction"
    cluster.kubectl("create", "--raw", route, "-f", "-", given=json.dumps(eviction))


def own_source():
    """The volumes and mounts that make the tuner's image whole."""
    volumes = [{"name": f"own-{n}", "hostPath": {"path": path}} for n, path in enumerate(TUNER_FOLDERS)]
    return volumes, [
        {"name": f"own-{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(TUNER_FOLDERS)
    ]


def install_the_chart(lab, cluster, **values):
    (storage := lab.folder / "storage").mkdir()
    storage.chmod(0o777)
    cluster.claim("studies", storage)
    volumes, mounts = own_source()
    values |= {
        "image": TUNER_IMAGE,
        "storage": {"existingClaim": "studies"},
        "volumes": volumes,
        "volumeMounts": mounts,
    }
    values |= {"resources": {"requests": {"cpu": "100m"}}}
    (lab.folder / "chart.yaml").write_text(yaml.safe_dump(values))
    given = ["-f", lab.folder / "chart.yaml", "--set-file", f"spec={lab.folder}/chat.yaml"]
    cluster.helm("install", "tuner", CHECKOUT / "chart", *given, "--wait", "--timeout", "3m")
    [pod] = cluster.pods("app.kubernetes.io/name=tuner")
    token = cluster.kubectl("get", "secret", "tuner", "-o", "go-template={{.data.token | base64decode}}")
    lab.env |= {"TUNER_URL": f"http://{pod['status']['podIP']}:8765", "TUNER_TOKEN": token}


def import_values(lab, cluster, notes):
    make_model(lab.folder / "weights" / "tiny")
    cluster.claim("vllm-chat-storage-claim", lab.folder / "weights")
    cluster.kubectl("create", "secret", "generic", "hub", f"--from-literal=token={SECRET}")
    (lab.folder / "values.yaml").write_text(values := VALUES.replace("NOTES", str(notes)))
    (lab.folder / "chat.yaml").write_text(
        lab.tuner("import", "values.yaml", "--release", "vllm").stdout + SEARCH
    )
    return values


def test_from_helm_values_through_the_chart_and_back(lab, cluster, notes):
    values = import_values(lab, cluster, notes)
    device = {"name": "H100", "memory_gib": 80, "count": 2, "resource": "nvidia.com/gpu"}
    settings = {"allow": {"flags": ["take-mib"]}, "devices": [device]}
    install_the_chart(lab, cluster, settings=settings, readNodes=False)
    privileged = "engine.container.pod={spec: {containers: [{securityContext: {privileged: true}}]}}"
    assert (
        "is the operator's to set" in lab.tuner("submit", "chat.yaml", "--set", privileged, expect=2).stderr
    )

    (notes / "hold").touch()
    (notes / "pass-once").touch()  # the baseline runs alone
    submit = lab.start("submit", "chat.yaml", "--wait")
    wait_until(lambda: (lab.notes("notes/held") and len(cluster.trials()) == 2) or submit.poll(), 240, 0.5)
    assert submit.poll() is None, submit.communicate()
    trials = cluster.trials()
    assert not any("serves" in pod["metadata"]["labels"] for pod in trials)
    request = {"model": "/data/tiny", "prompt": "a", "max_tokens": 1}
    url = f"http://{trials[0]['status']['podIP']}:8000/v1/completions"
    transport = httpx.HTTPTransport(retries=6)
    assert httpx.Client(transport=transport).post(url, json=request).status_code == 401
    evict(cluster, trials[0])
    wait_until(lambda: trials[0]["metadata"]["uid"] not in json.dumps(cluster.pods()), every_s=0.3)
    (notes / "hold").unlink()
    _, said = submit.communicate()
    assert submit.returncode == 0, said

    result = lab.result("chat")
    failures = {(each["state"], each["failure"]["kind"]) for each in result["trials"] if each["failure"]}
    assert failures == {("fail", "device_busy"), ("pruned", "host_out_of_memory")}
    assert (result["verdict"], result["defaults"]["source"]) == ("improved", "engine")
    [study] = studies_in(next(lab.folder.glob("storage/jobs/*/trials/chat/study.db")))
    assert {each.node for each in study.launches} == {NODE}
    launches = lab.notes("notes/launches")
    assert {each["env"]["HF_TOKEN"] for each in launches} == {SECRET}
    assert len({each["env"]["VLLM_API_KEY"] for each in launches}) == len(launches)
    assert list((lab.folder / "weights").glob(".tuner/compiled/*/1"))
    after = lab.tuner("export", lab.reports("chat"), "--into", "values.yaml").stdout
    assert changed_lines(values, after) == ["- maxNumSeqs: 1   # a guess", "+ maxNumSeqs: 8   # a guess"]
    wait_until(
        lambda: (
            not cluster.pods()
            and len(cluster.get("secrets", "-l", "app.kubernetes.io/managed-by=tuner")["items"]) == 0
        ),
        every_s=0.5,
    )


def test_kill_9_leaves_no_pod_but_other_peoples(lab, cluster, notes):
    cluster.kubectl("run", "theirs", f"--image={STAND_IN_IMAGE}", "--command", "--", "sleep", "600")
    run = start_until_held(lab, notes, spec_in_pods(lab, notes, flags={"behave": "hold"}))
    assert cluster.trials()
    run.kill()
    wait_until(lambda: not cluster.pods(), 60, 0.5)
    assert [pod["metadata"]["name"] for pod in cluster.get("pods")["items"]] == ["theirs"]


@pytest.mark.long
def test_a_pod_ends_itself_when_the_tuners_node_is_lost(lab, cluster, notes):
    start_until_held(lab, notes, spec_in_pods(lab, notes, flags={"behave": "hold"}))
    processes = lab.processes()
    for each in (signal.SIGSTOP, signal.SIGKILL):  # all at once, so that none can clean up
        for process in processes:
            os.kill(process.pid, each)
    assert cluster.trials()
    wait_until(lambda: {pod["status"]["phase"] for pod in cluster.pods()} == {"Failed"}, 120, 2)


@pytest.mark.long
def test_a_lost_node_is_a_fault_and_is_retried(lab, cluster, notes):
    run = start_until_held(lab, notes, spec_in_pods(lab, notes, flags={"behave": "hold"}))
    kubelet = cluster.daemon("kubelet")
    kubelet.suspend()
    try:
        next(line for line in run.stderr if "stopped answering" in line)
    finally:
        kubelet.resume()
    (notes / "hold").unlink()
    assert run.wait() == 0, run.communicate()
    assert lab.states() == ["fail", "complete"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"pod": {"nodeSelector": {"pool": "none"}}}, "nodeSelector rules it out"),
        ({"container": {"resources": {"requests": {"memory": "9Ti"}}}}, "asks for 9Ti of memory"),
        ({"pod": {"runtimeClassName": "missing"}}, 'RuntimeClass "missing" not found'),
        ({"pod": {"tolerations": [{"kye": "a"}]}}, "unknown field"),
        ({"image": "localhost/missing:1"}, "its image can't be pulled"),
        ({"container": {"envFrom": [{"secretRef": {"name": "missing"}}]}}, 'secret "missing" not found'),
        (
            {"device": {"name": "MI300X", "memory_gib": 192, "resource": "amd.com/gpu"}},
            "Insufficient amd.com/gpu",
        ),
    ],
)
def test_a_pod_that_can_never_start_is_refused_before_any_trial(lab, cluster, notes, changes, said):
    assert said in lab.tuner("run", spec_in_pods(lab, notes, **changes), expect=2).stderr
    assert not lab.notes("notes/launches")
    assert not cluster.pods()


@pytest.mark.long
def test_waiting_for_cards_is_not_start_up_time(lab, cluster, notes):
    spec = spec_in_pods(lab, notes, flags={"behave": "hold"}, search={"token-ms": [2]}, max_devices=1)
    spec.write_text(spec.read_text().replace("  image:", "  startup_timeout: 10s\n  image:"))
    cards = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    container = {"name": "c", "image": STAND_IN_IMAGE, "command": ["sleep", "600"], **cards}
    elsewhere = {"name": "production", "namespace": "default"}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": elsewhere, "spec": {"containers": [container]}}
    )
    try:
        run = start_until_held(lab, notes, spec)
        cluster.pretend_cards(1)
        (notes / "hold").unlink()
        next(line for line in run.stderr if "Insufficient nvidia.com/gpu" in line)
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(30)  # past the patience with a Pod that no node fits, too
        cluster.pretend_cards(2)
        assert run.wait() == 0, run.communicate()
    finally:
        cluster.kubectl("delete", "pod", "production", "--namespace=default", "--grace-period=1")
    assert lab.states() == ["complete", "complete"]


@pytest.mark.long
def test_a_busy_api_server_that_drops_streams_loses_nothing(lab, cluster, notes):
    spec = spec_in_pods(lab, notes, search={"behave": ["oom"]}, flags={"compile-s": 2})
    with unreliable_api(cluster, lab.folder / "kubeconfig") as troubles:
        lab.env["KUBECONFIG"] = str(lab.folder / "kubeconfig")
        lab.tuner("run", spec)
    assert troubles["refused"] and troubles["dropped"]
    baseline, tried = lab.result()["trials"]
    assert (baseline["state"], tried["failure"]["kind"]) == ("complete", "out_of_memory")
    log = (lab.folder / baseline["log"]).read_text()
    assert log.count("non-default args") == log.count("startup complete") == 1


@pytest.mark.long
def test_pods_that_cannot_be_reached_point_to_the_chart(lab, cluster, notes):
    def route(change):
        subprocess.run(["ip", "route", change, "unreachable", "10.80.1.0/25"], env=lab.env, check=True)

    route("add")
    try:
        assert "with the Helm chart" in lab.tuner("run", spec_in_pods(lab, notes), expect=2).stderr
    finally:
        route("delete")


@pytest.mark.long
def test_without_the_right_to_delete_pods_none_is_made(lab, cluster, notes):
    cluster.kubectl(
        "create", "role", "some", "--verb=create,get,list,watch,patch", "--resource=pods,pods/log,secrets"
    )
    cluster.kubectl(
        "create", "rolebinding", "some", "--role=some", f"--serviceaccount={cluster.namespace}:default"
    )
    config = yaml.safe_load(Path(cluster.env["KUBECONFIG"]).read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "default").strip()}
    (lab.folder / "kubeconfig").write_text(json.dumps(config))
    lab.env["KUBECONFIG"] = str(lab.folder / "kubeconfig")
    device = {"name": "H100", "memory_gib": 80, "resource": "nvidia.com/gpu"}
    assert (
        "may not delete pods." in lab.tuner("run", spec_in_pods(lab, notes, device=device), expect=2).stderr
    )
    assert not cluster.pods()


@pytest.mark.long
def test_the_job_of_the_docs_prints_a_result(lab, cluster, notes):
    values = import_values(lab, cluster, notes)
    (lab.folder / "docs").mkdir()
    (lab.folder / "chart").symlink_to(CHECKOUT / "chart")
    job = yaml.safe_load(Path(CHECKOUT, "docs/tuner-job.yaml").read_text())
    pod, (volumes, mounts) = job["spec"]["template"]["spec"], own_source()
    pod["volumes"] += volumes
    pod["containers"][0]["volumeMounts"] += mounts
    (lab.folder / "docs/tuner-job.yaml").write_text(yaml.safe_dump(job))
    steps = Path(CHECKOUT, "docs/kubernetes.md").read_text().rpartition("```sh")[2].partition("```")[0]
    env = lab.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{lab.env['PATH']}"}
    script = steps.replace("REGISTRY/tuner:0.2.0", TUNER_IMAGE)
    subprocess.run(["sh", "-ec", script], cwd=lab.folder, env=env, check=True)
    assert "+ maxNumSeqs: 8   # a guess" in changed_lines(values, (lab.folder / "values.yaml").read_text())
    assert json.loads((lab.folder / "result.json").read_text())["device"]["name"] == "NVIDIA H100 80GB HBM3"
