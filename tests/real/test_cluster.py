"""A real Ray cluster of two nodes on loopback, with two declared kinds of device and the stand-in server."""

import itertools
import json

import pytest

from tests.support.lab import is_alive, make_model, wait_until

pytestmark = [pytest.mark.real, pytest.mark.long]
DEVICES = [
    {"name": "Alpha", "memory_gib": 24, "variable": "ALPHA_VISIBLE_DEVICES", "resource": "NPU"},
    {"name": "Beta", "memory_gib": 48, "variable": "BETA_DEVICES", "resource": "BETA"},
]
NODES = {"num_cpus": 1, "resources": {"NPU": 2, "BETA": 1}}, {"num_cpus": 1, "resources": {"BETA": 2}}
WORKLOAD = {"input_tokens": 8, "output_tokens": 4, "concurrency": 2, "duration": 1.5}


def devices_of(launch):
    env = launch["env"]
    [variable] = [device["variable"] for device in DEVICES if device["variable"] in env]
    return {(env["STAND_IN_NODE"], variable, index) for index in env[variable].split(",")}


def test_studies_fill_a_mixed_cluster_and_a_killed_node_costs_only_its_running_trials(lab):
    models = [str(lab.model), str(make_model(lab.folder / "other"))]
    search = {"a": [1, 2, 3], "behave": ["hold"]}
    spec = lab.spec(model=models, device=DEVICES, search=search, workload=WORKLOAD)
    (lab.folder / "hold").touch()
    together = set()

    def watch():
        live = [launch for launch in lab.notes() if is_alive(launch["pid"])]
        live = [launch for launch in live if is_alive(launch["pid"])]  # so all were alive at one instant
        together.update(itertools.combinations(sorted(launch["pid"] for launch in live), 2))
        return live

    def logs():
        return (lab.folder / "trials").rglob("*.log")

    with lab.cluster(*NODES) as cluster:
        report = json.loads(lab.tuner("doctor", spec, "--ray-address", cluster.address, "--json").stdout)
        run = lab.start("run", spec, "--ray-address", cluster.address, stderr=(lab.folder / "said").open("w"))
        wait_until(lambda: watch() and len({held["pid"] for held in lab.notes("held")}) == 5, 180)
        # A worker sends its log in batches, and a killed node's last one is lost.
        wait_until(lambda: sum("startup complete" in log.read_text() for log in logs()) == len(lab.notes()))
        doomed = [launch["pid"] for launch in watch() if launch["env"]["STAND_IN_NODE"] == "1"]
        print(1, file=cluster.stdin, flush=True)
        wait_until(lambda: not any(map(is_alive, doomed)), 60)
        (lab.folder / "hold").unlink()
        wait_until(lambda: (watch(), run.poll())[1] is not None, 300)
    assert run.returncode == 0, (lab.folder / "said").read_text()
    assert sorted(len(node["devices"]) for node in report["nodes"]) == [3, 4]  # each has a CPU too

    launches = {launch["pid"]: launch for launch in lab.notes()}
    assert len(together) >= 10
    assert not any(devices_of(launches[one]) & devices_of(launches[other]) for one, other in together)
    assert len(set().union(*map(devices_of, launches.values()))) == 5

    results = [lab.result("job", f"{m}--{d}") for m in ("tiny", "other") for d in ("Alpha", "Beta")]
    assert all([t["state"] for t in result["trials"]].count("complete") == 4 for result in results)
    assert (len(doomed), len(launches)) == (2, 16 + 2)
    lost = [(r["device"]["name"], t) for r in results for t in r["trials"] if t["state"] == "fail"]
    assert {name for name, _ in lost} == {"Beta"}
    kept = [(lab.folder / trial["log"]).read_text() for _, trial in lost]
    assert sum("Application startup complete" in log for log in kept) == 2
    assert "has left the cluster" in (lab.folder / "said").read_text()
    wait_until(lambda: not lab.processes(), 90)
