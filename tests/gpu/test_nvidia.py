"""Detection and placement on a real, idle NVIDIA GPU. The server is the stand-in, with torch beside it."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import STAND_IN, free_port, wait_until
from tuner.devices import nvidia
from tuner.devices.vendors import is_idle

pytestmark = pytest.mark.gpu
ENGINE = {"command": [sys.executable, str(Path(STAND_IN[2]).with_name("card_user.py")), "serve"]}


def card():
    return nvidia.VENDOR.read({})[0]


def share(part):
    return int(card().kind.memory_gib * part)


@pytest.fixture(autouse=True)
def first_card_only(lab):
    if not importlib.util.find_spec("torch"):
        pytest.skip("the stand-in takes a card's memory through torch, which is not in this environment")
    wait_until(lambda: is_idle(card()), 30)
    lab.env["CUDA_VISIBLE_DEVICES"] = card().uid[:12]


def test_it_reads_what_nvidia_smi_shows(lab):
    query = ["--query-gpu=name,uuid,driver_version,compute_cap,memory.total", "--format=csv,noheader,nounits"]
    *facts, mib = subprocess.check_output(["nvidia-smi", "--id=0", *query], text=True).strip().split(", ")
    found = card()
    assert [found.kind.name, found.uid, found.driver, found.kind.architecture] == facts
    assert found.kind.memory_gib == pytest.approx(int(mib) / 1024, abs=0.01)
    assert found.kind.name in lab.tuner("doctor", lab.spec(device="auto")).stdout


def test_a_real_oom_is_pruned_and_each_trial_finds_the_memory_free(lab):
    sizes = [share(1.2), share(0.7), share(0.8)]
    spec = lab.spec(device="auto", engine=ENGINE, flags={"take-gib": share(0.6)}, search={"take-gib": sizes})
    lab.tuner("run", spec, "--set", "sampler=random")
    result = lab.result()
    failures = {t["flags"]["take-gib"]: t["failure"] for t in result["trials"]}
    assert [size for size, failure in failures.items() if failure] == sizes[:1]
    assert failures[sizes[0]]["kind"] == "out_of_memory"
    assert "CUDA out of memory" in failures[sizes[0]]["cause"]
    assert [note["uuid"] for note in lab.notes("cards")] == [card().uid] * 3
    assert (result["device"]["driver"], is_idle(card())) == (card().driver, True)


@pytest.mark.parametrize("part", [0.05, 0.5])
def test_a_card_that_someone_else_uses_is_left_alone(lab, part):
    own = ["m", "--host", "127.0.0.1", "--port", free_port(), "--take-gib", share(part)]
    other = lab.start(*own, command=ENGINE["command"])
    wait_until(lambda: lab.notes())
    lab.tuner("run", lab.spec(device="auto", engine={"stall_timeout": 2}), expect=5)
    assert {trial["failure"]["kind"] for trial in lab.result()["trials"]} == {"device_busy"}
    assert (len(lab.notes()), other.poll()) == (1, None)


def test_two_runs_take_turns_on_it(lab):
    keys = {"device": "auto", "engine": ENGINE, "flags": {"take-gib": share(0.6)}, "search": {"a": [1]}}
    runs = [lab.start("run", lab.spec(name, **keys), "--json") for name in ("one", "other")]
    results = [json.loads(run.communicate()[0])[0] for run in runs]
    assert [trial["state"] for result in results for trial in result["trials"]] == ["complete"] * 4


def test_its_memory_is_free_again_after_kill_9(lab):
    flags = {"take-gib": share(0.6), "behave": "stall", "children": "stubborn"}
    run = lab.start("run", lab.spec(device="auto", engine=ENGINE, flags=flags))
    wait_until(lambda: lab.notes("held"))
    assert not is_idle(card())
    run.kill()
    wait_until(lambda: is_idle(card()) and not lab.processes(), 30)


def test_a_shared_cluster_places_a_trial_on_it(lab):
    lab.env["CUDA_VISIBLE_DEVICES"] = "0"
    with lab.cluster({"num_cpus": 1, "num_gpus": 1}) as cluster:
        spec = lab.spec(device="auto", engine=ENGINE, flags={"take-gib": 1})
        lab.tuner("run", spec, "--ray-address", cluster.address)
    assert [note["uuid"] for note in lab.notes("cards")] == [card().uid]
