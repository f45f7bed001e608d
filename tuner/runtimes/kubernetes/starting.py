"""Creates a Pod and waits until its container runs, or until it is clear that it won't."""

import itertools
import time
from collections.abc import Callable

from tuner.core.channel import Channel
from tuner.core.units import duration_text
from tuner.runtimes.kubernetes.cluster import CONFLICT, Cluster, Refusal
from tuner.runtimes.kubernetes.manifest import LAUNCH_LABEL, Manifest
from tuner.runtimes.kubernetes.nodes import node_of_its_claims
from tuner.runtimes.kubernetes.pod import RunningPod
from tuner.runtimes.kubernetes.removal import remove_abandoned
from tuner.runtimes.kubernetes.status import Obstacle, obstacle_of
from tuner.runtimes.runtime import OnLine
from tuner.spec.pod import Json

# By its kind, how long an obstacle may last. An autoscaler takes ten seconds to answer, and a cloud's
# disk six minutes to leave another node.
PATIENCE_S = {"wrong": 25.0, "slow": 420.0, "taken": 900.0}
_LOOK_EVERY_S = 2.0


class DoesNotStart(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        waited = f", after {duration_text(PATIENCE_S[obstacle.kind])}" if obstacle.kind != "wrong" else ""
        super().__init__(f"a Pod did not start{waited}: {obstacle.what.rstrip('.')}")
        self.obstacle = obstacle


def is_over_quota(refusal: Refusal) -> bool:
    return "exceeded quota" in refusal.cause


def started_pod(
    channel: Channel, cluster: Cluster, manifest: Manifest, on_line: OnLine, node: str | None = None
) -> RunningPod:
    """On that `node`, unless it can no longer take the Pod. It may have ended already."""
    try:
        return _started(channel, cluster, manifest, on_line, node)
    except DoesNotStart as failed:
        if not (node and failed.obstacle.is_of_the_node):
            raise
    channel.phase(f"leaving {node}, which can no longer take it")
    return _started(channel, cluster, manifest, on_line, None)


def _started(
    channel: Channel, cluster: Cluster, manifest: Manifest, on_line: OnLine, node: str | None
) -> RunningPod:
    remove_abandoned(cluster)
    patience = _Patience(channel, cluster)
    created = _created(cluster, manifest, node_of_its_claims(cluster, manifest.template) or node, patience)
    pod = RunningPod(cluster, created, channel.environ, on_line)
    try:
        if secret := manifest.secret(created):
            cluster.create_secret(secret)
        while not patience.wait_for(lambda: pod.has_started or pod.exit() is not None):
            patience.endure(obstacle_of(pod.latest, cluster.events_of(created), manifest.secret_name))
    except BaseException:
        pod.stop(quickly=True)
        raise
    return pod


def _created(cluster: Cluster, manifest: Manifest, node: str | None, patience: "_Patience") -> Json:
    slots = itertools.count()
    wanted = manifest.pod(next(slots), node)
    while True:
        try:
            return cluster.create_pod(wanted)
        except Refusal as refusal:
            if not (is_over_quota(refusal) or refusal.status == CONFLICT):
                raise
            if own := cluster.pods(f"{LAUNCH_LABEL}={manifest.launch_id}"):
                return own[0]  # the answer to an earlier attempt was lost
            if is_over_quota(refusal):
                patience.endure(Obstacle("taken", refusal.cause))
                patience.wait_for(lambda: False)
            else:
                wanted = manifest.pod(next(slots), node)


class _Patience:
    def __init__(self, channel: Channel, cluster: Cluster) -> None:
        self._channel, self._cluster = channel, cluster
        self._kind: str | None = None
        self._since = 0.0

    def wait_for(self, condition: Callable[[], bool]) -> bool:
        return self._channel.wait_for(condition, _LOOK_EVERY_S)

    def endure(self, obstacle: Obstacle | None) -> None:
        """Raises `DoesNotStart` once one of its kind has lasted too long."""
        if obstacle is None:
            self._kind = None
            return
        if obstacle.kind != self._kind:
            self._kind, self._since = obstacle.kind, time.monotonic()
            self._channel.phase(f"waiting for its Pod: {obstacle.what}")
        if obstacle.kind == "taken":
            remove_abandoned(self._cluster)
        if time.monotonic() - self._since <= PATIENCE_S[obstacle.kind]:
            return
        if obstacle.kind != "taken" or not self._is_behind_trials():
            raise DoesNotStart(obstacle)
        self._since = time.monotonic()

    def _is_behind_trials(self) -> bool:
        """Their cards are sure to come free."""
        pods = self._cluster.pods(LAUNCH_LABEL)
        running = (each["metadata"]["name"] for each in pods if each["status"].get("phase") == "Running")
        return any(not name.startswith("tuner-helper-") for name in running)
