"""What the tuner adds to a trial in a Pod, on a real Kubernetes and the stand-in. It needs root."""

import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tests.real.test_kubernetes import spec_in_pods
from tests.support.images import write_root
from tests.support.kubernetes import STAND_IN_IMAGE, Cluster, kubernetes_cluster
from tests.support.lab import Lab, wait_until

TRIALS, BARE_PODS, TARGET_S = 20, 10, 5


def seconds_to_start(lab: Lab, cluster: Cluster, number: int) -> float:
    """From asking for a plain Pod until the stand-in in it notes its launch."""
    arguments = ["/models/tiny", "--host", "0.0.0.0", "--port", "8000"]
    mounts = [{"name": "notes", "mountPath": "/notes"}]
    container = {"name": "c", "image": STAND_IN_IMAGE, "args": arguments, "volumeMounts": mounts}
    spec = {
        "containers": [container],
        "volumes": [{"name": "notes", "hostPath": {"path": f"{lab.folder}/notes"}}],
    }
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"plain-{number}"}, "spec": spec})
    asked_at = time.time()  # after kubectl's own start, which the tuner does not pay
    launch = wait_until(lambda: lab.notes("notes/launches")[number:])[0]
    cluster.kubectl("delete", "pod", f"plain-{number}", "--grace-period=1")
    return launch["at"] - asked_at


def seconds_between_trials(lab: Lab) -> list[float]:
    """From launch to launch, less the load."""
    space = {"max-num-seqs": {"low": 1, "high": 1000}, "max-num-batched-tokens": {"low": 4096, "high": 65536}}
    budget = {"trials": TRIALS, "stop_early": False}
    lab.tuner("run", spec_in_pods(lab, lab.folder / "notes", search=space, budget=budget))
    starts = [launch["at"] for launch in lab.notes("notes/launches")[BARE_PODS:]]
    loads = [trial["load_s"] for trial in lab.result()["trials"]]
    assert len(starts) == len(loads) == TRIALS
    return [after - before - load for (before, after), load in zip(pairwise(starts), loads, strict=False)]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder)).on_ray()
        (lab.folder / "notes").mkdir()
        with kubernetes_cluster(write_root(lab.folder / "root.tar")) as cluster, cluster.new_namespace():
            cluster.pretend_cards(1)
            lab.env |= cluster.env
            own_s = statistics.fmean(seconds_to_start(lab, cluster, number) for number in range(BARE_PODS))
            added = [seconds - own_s for seconds in seconds_between_trials(lab)]
    print(f"The cluster starts a Pod in {own_s:.2f} s.")
    mean_s = statistics.fmean(added)
    print(f"The tuner adds {mean_s:.2f} s a trial, and at worst {max(added):.2f} (target {TARGET_S}).")
    return max(added) >= TARGET_S


if __name__ == "__main__":
    sys.exit(main())
