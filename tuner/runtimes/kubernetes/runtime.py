"""The runtime whose every command is a Pod. The worker stays where it is, and needs no card."""

import socket
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault, TunerError
from tuner.devices.device import Device
from tuner.runtimes.host.cores import client_processes
from tuner.runtimes.kubernetes.cluster import Cluster, Refusal, place_of
from tuner.runtimes.kubernetes.manifest import CACHE_FOLDER, Manifest
from tuner.runtimes.kubernetes.pod import RunningPod
from tuner.runtimes.kubernetes.starting import DoesNotStart, is_over_quota, started_pod
from tuner.runtimes.runtime import (
    Address,
    Claim,
    ClaimRequest,
    Command,
    Conversation,
    DevicesBusy,
    Exit,
    FoundImage,
    KubernetesPlace,
    OnLine,
    Server,
)
from tuner.spec.container import ContainerSection

_ADDRESS = Address("0.0.0.0", 8000, "127.0.0.1", "lo", is_open_to_others=True)
_RIGHTS = (
    *((verb, "pods") for verb in ("create", "get", "list", "watch", "patch", "delete")),
    *(("get", "pods/log"), ("create", "secrets")),
)
_KEPT_LINES = 40
_REACH_S = 10.0


@dataclass(frozen=True)
class KubernetesRuntime:
    program: str
    image: str
    container: ContainerSection
    place: KubernetesPlace | None = None  # once it is pinned, since kubectl's may change in mid-run

    is_isolated = True

    def is_installed(self, search_path: str | None) -> bool:
        return True

    def path_inside(self, path: str) -> str:
        return path

    def cluster(self, environ: Mapping[str, str]) -> Cluster:
        return Cluster(
            environ, self.place or place_of(environ, self.container.template.metadata.get("namespace"))
        )

    def check(self, channel: Channel) -> None:
        cluster = self.cluster(channel.environ)
        if lacking := [f"{verb} {resource}" for verb, resource in _RIGHTS if not cluster.may(verb, resource)]:
            problem = f"in the namespace {cluster.place.namespace}, the tuner may not {', '.join(lacking)}."
            raise BadInput(problem, "docs/kubernetes.md lists the rights that it needs.")
        manifest = self.manifest(Command(["true", "${KEY}"], referenced={"KEY": "-"}), cache_key="check")
        pod = manifest.pod(slot=int(manifest.launch_id, 16))
        try:
            if secret := manifest.secret(cluster.create_pod(pod, only_check=True)):
                cluster.create_secret(secret, only_check=True)
        except Refusal as refusal:
            if not is_over_quota(refusal):  # other trials may hold it for now
                advice = "Check engine.container.pod, and the rights that docs/kubernetes.md lists."
                raise BadInput(f"{refusal.cause.rstrip('.')}.", advice) from None

    def get_image(self, channel: Channel, card: Device | None, *, may_pull: bool) -> FoundImage:
        """Only a Pod can tell. That one also shows that trials can be scheduled, and reached."""
        cluster = self.cluster(channel.environ)
        channel.phase(f"starting a Pod of {self.image} in the namespace {cluster.place.namespace}")
        waits = Command(["sleep", "600"], devices=[card] if card else [])
        pod = _helper(channel, cluster, self.manifest(waits, cache_key="check"), lambda line: None)
        try:
            if ending := pod.exit():
                why = ending.start_error or ending.evicted or "it ended at once"
                raise BadInput(f"the image {self.image} does not start: {why}.", "It needs `sh` and `sleep`.")
            _check_reachable(pod.address)
            [status] = (
                each for each in pod.latest["status"]["containerStatuses"] if each["name"] == "engine"
            )
        finally:
            pod.stop(quickly=True)
        return _found_image(self.image, status["imageID"], cluster.place._replace(node=pod.node))

    def pinned_to(self, found: FoundImage) -> "KubernetesRuntime":
        return replace(self, image=found.in_registry or self.image, place=found.place)

    def manifest(self, command: Command, cache_key: str | None = None) -> Manifest:
        return Manifest(self.container.template, self.image, command, cache_key)

    @contextmanager
    def claim(self, channel: Channel, request: ClaimRequest) -> Iterator[Claim]:
        """The cards are the Pod's, so they are only waited for as it starts."""
        claim = _PodClaim(self, channel, request)
        try:
            yield claim
        finally:
            if claim.pod:
                claim.pod.stop(quickly=True)

    def run(
        self, channel: Channel, command: Command, on_line: OnLine, *, timeout_s: float, idle_s: float
    ) -> tuple[bool, list[str]]:
        tail: deque[str] = deque(maxlen=_KEPT_LINES)

        def keep(line: str) -> None:
            tail.append(line)
            on_line(line)

        pod = _helper(channel, self.cluster(channel.environ), self.manifest(command), keep)
        try:
            is_in_time = channel.wait_for(lambda: pod.exit() is not None, timeout_s)
        finally:
            ending = pod.stop(quickly=True)
        if ending.evicted:
            raise MachineFault(f"a step of the preparation was cut short: {ending.evicted}.")
        return is_in_time and ending.code == 0, [ending.start_error] if ending.start_error else list(tail)

    def converse(self, channel: Channel, command: Command, on_line: OnLine) -> Conversation:
        cluster = self.cluster(channel.environ)
        manifest = self.manifest(replace(command, takes_input=True, only_near_devices=True))
        try:
            pod = started_pod(channel, cluster, manifest, on_line, _node_for(manifest, cluster))
            return _PodConversation(cluster, pod, on_line)
        except (DoesNotStart, Refusal) as failed:
            raise MachineFault(str(failed)) from None


def _helper(channel: Channel, cluster: Cluster, manifest: Manifest, on_line: OnLine) -> RunningPod:
    try:
        return started_pod(channel, cluster, manifest, on_line, _node_for(manifest, cluster))
    except DoesNotStart as failed:
        if failed.obstacle.kind == "wrong":
            advice = "Check engine.image and engine.container.pod, whose metadata may name another namespace."
            raise BadInput(f"in the namespace {cluster.place.namespace}, {failed}.", advice) from None
        raise MachineFault(f"{failed}.") from None


def _node_for(manifest: Manifest, cluster: Cluster) -> str | None:
    """Without a card it could land anywhere, and there hold a claim that trials must follow."""
    command = manifest.command
    return cluster.place.node if command.only_near_devices or not command.devices else None


def _check_reachable(address: str | None) -> None:
    """Nothing listens there yet, so a refusal shows that the Pod itself has answered."""
    if address is None:
        raise BadInput("a trial's Pod has no IPv4 address, and only those are supported.")
    try:
        with suppress(ConnectionRefusedError):
            socket.create_connection((address, _ADDRESS.port), _REACH_S).close()
    except OSError:
        problem = f"a trial's Pod, at {address}, can't be reached from here."
        advice = (
            "A port-forward would distort latency, so run the tuner inside the cluster, "
            "with the Helm chart of docs/kubernetes.md. "
            f"If it is there already, let its network policies pass port {_ADDRESS.port}."
        )
        raise BadInput(problem, advice) from None


def _found_image(name: str, image_id: str, place: KubernetesPlace) -> FoundImage:
    """An image that was loaded onto the node has no digest in a registry, or one under a made-up name."""
    exact = image_id.rpartition("://")[2]
    repository, _, digest = exact.rpartition("@")
    last_part = name.partition("@")[0].rpartition("/")[2].partition(":")[0]
    is_in_registry = repository.rpartition("/")[2] == last_part
    return FoundImage(digest, exact if is_in_registry else None, place=place)


@dataclass(repr=False)
class _PodClaim:
    runtime: KubernetesRuntime
    channel: Channel
    request: ClaimRequest
    pod: RunningPod | None = None

    address = _ADDRESS
    cache_folder = CACHE_FOLDER

    @property
    def devices(self) -> Sequence[Device]:
        return self.request.candidates[: self.request.count]

    @property
    def client_processes(self) -> int:
        return client_processes(self.devices)

    def start(self, command: Command, environ: Mapping[str, str], on_line: OnLine) -> Server:
        command = replace(command, devices=self.devices, serves=True)
        manifest = self.runtime.manifest(command, self.request.cache_key)
        cluster = self.runtime.cluster(self.channel.environ)
        try:
            self.pod = started_pod(self.channel, cluster, manifest, on_line, self.request.node)
        except (DoesNotStart, Refusal) as failed:
            raise DevicesBusy(str(failed)) from None
        return _PodServer(self.pod)

    def apart_from_engine(self) -> AbstractContextManager[None]:
        return nullcontext()

    def keep_cache(self, *, only_if_quiet: bool = False) -> None:
        if self.pod:
            self.pod.keep_cache()

    def wait_until_freed(self) -> bool:
        """No other Pod is given its cards while it has them."""
        return True


@dataclass(frozen=True, repr=False)
class _PodServer:
    """Its processes can't be seen from here, so only its exit and its log tell of them."""

    pod: RunningPod

    @property
    def url(self) -> str:
        # One that was evicted before it started has no address, and nothing listens on port 0.
        return f"http://{self.pod.address}:{_ADDRESS.port}" if self.pod.address else "http://127.0.0.1:0"

    @property
    def node(self) -> str | None:
        return self.pod.node

    def exit(self) -> Exit | None:
        return self.pod.exit()

    def dead_process(self) -> None:
        return None

    def activity(self) -> None:
        return None

    def on_ready(self) -> None:
        return None

    def stop(self, *, quickly: bool = False) -> Exit:
        return self.pod.stop(quickly=quickly)


class _PodConversation:
    """It answers in its log. Each line goes in through a connection of its own, since idle ones get cut."""

    def __init__(self, cluster: Cluster, pod: RunningPod, on_line: OnLine) -> None:
        self._cluster, self._pod, self._on_line = cluster, pod, on_line
        self._input: Any = None
        self._is_cut_off = False

    @property
    def has_ended(self) -> bool:
        return self._is_cut_off or self._pod.exit() is not None

    def send(self, line: str) -> None:
        self._close_input()
        try:
            self._input = self._cluster.attach(self._pod.latest)
            self._input.write_stdin(f"{line}\n")
        except (TunerError, OSError) as error:
            self._on_line(f"its Pod can't be attached to: {error}")
            self._is_cut_off = True

    def stop(self, *, quickly: bool = False) -> None:
        self._close_input()
        self._pod.stop(quickly=True)

    def _close_input(self) -> None:
        if self._input:
            self._input.close()
            self._input = None
