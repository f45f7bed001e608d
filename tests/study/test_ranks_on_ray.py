"""Launches of the stand-in that span the nodes of a real Ray cluster on loopback."""

import pytest

from tests.support.lab import is_alive, wait_until

CARD = {"name": "Alpha", "memory_gib": 24, "variable": "ALPHA_VISIBLE_DEVICES", "resource": "NPU"}
NODE = {"num_cpus": 1, "resources": {"NPU": 2}}
PIPELINE = {"tensor-parallel-size": 2, "pipeline-parallel-size": 2}


@pytest.mark.slow
def test_a_launch_spans_two_nodes_and_a_failure_is_that_of_the_first_rank_to_fail(lab):
    spec = lab.spec(device=[CARD], max_nodes=2, flags=PIPELINE, search={})
    tries = [f"--try={each}" for each in ("follower=oom", "follower=assert", "behave=crash-under-load")]
    with lab.on_ray().cluster(NODE, NODE) as cluster:
        said = lab.tuner("run", spec, *tries, "--ray-address", cluster.address).stdout
    trials = {(t["flags"].get("follower"), t["flags"].get("behave")): t for t in lab.result()["trials"]}
    assert (lab.result()["best"]["devices"], lab.result()["best"]["flags"]["nnodes"]) == (4, 2)
    assert "serve-rank1.sh" in said
    causes = {
        ("oom", None): "on rank 1: torch.OutOfMemoryError",
        ("assert", None): "on rank 1: AssertionError: assert tensors is not None",
        (None, "crash-under-load"): "on rank 0: RuntimeError: CUDA error",
    }
    for key, cause in causes.items():
        assert trials[key]["state"] == "pruned" and trials[key]["failure"]["cause"].startswith(cause)
    logs = trials["assert", None]["rank_logs"]
    assert trials["assert", None]["log"] == logs[1] and "KeyError" in (lab.folder / logs[0]).read_text()
    for launch in lab.notes():
        assert launch["env"]["ALPHA_VISIBLE_DEVICES"] == "0,1" and not is_alive(launch["pid"])
    assert {launch["env"]["STAND_IN_NODE"] for launch in lab.notes()[:2]} == {"0", "1"}


@pytest.mark.slow
@pytest.mark.parametrize("rank", [pytest.param(0, marks=pytest.mark.long), 1])
def test_a_lost_node_leaves_no_rank_running_and_the_launch_is_retried(lab, rank):
    spec = lab.spec(device=[CARD], max_nodes=2, flags=PIPELINE | {"behave": "hold"})
    (lab.folder / "hold").touch()
    with lab.on_ray().cluster({"num_cpus": 1}, NODE, NODE, NODE) as cluster:
        run = lab.start("run", spec, "--ray-address", cluster.address)
        wait_until(lambda: lab.notes("held"), 240)
        first = sorted(lab.notes(), key=lambda launch: launch["flags"]["node-rank"])
        print(first[rank]["env"]["STAND_IN_NODE"], file=cluster.stdin, flush=True)
        wait_until(lambda: not any(is_alive(launch["pid"]) for launch in first))
        (lab.folder / "hold").unlink()
        said = run.communicate()[1]
    assert run.returncode == 0, said
    assert (lab.states()[0], lab.states()[-1]) == ("fail", "complete") and "pruned" not in lab.states()
