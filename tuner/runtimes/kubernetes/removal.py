"""Removes Pods whose launch is gone. As a program, it deletes the one that its arguments name."""

import os
import sys
import time

from tuner.runtimes.kubernetes.cluster import Cluster
from tuner.runtimes.kubernetes.manifest import HEARTBEAT, LAUNCH_LABEL
from tuner.runtimes.runtime import KubernetesPlace
from tuner.spec.pod import Json

_ABANDONED_S = 100  # just past the patience of the guard, which ends only those that run
_GRACE_S = 2


def remove_abandoned(cluster: Cluster) -> None:
    for pod in cluster.pods(LAUNCH_LABEL):
        if pod["status"].get("phase") != "Running" and _silence_s(pod) > _ABANDONED_S:
            cluster.delete(pod, _GRACE_S)


def _silence_s(pod: Json) -> float:
    """0 for a Pod that has no heartbeat, and so is not the tuner's."""
    beat = pod["metadata"].get("annotations", {}).get(HEARTBEAT, "").partition(" ")[0]
    return time.time() - int(beat) if beat.isdigit() else 0


def main(context: str, namespace: str, name: str, uid: str) -> None:
    cluster = Cluster(os.environ, KubernetesPlace(context or None, namespace))
    cluster.delete({"metadata": {"name": name, "uid": uid}}, _GRACE_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
