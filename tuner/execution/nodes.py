"""What a node of the cluster holds."""

import socket
from collections.abc import Collection
from dataclasses import dataclass, field

from tuner.core.channel import Channel
from tuner.core.version import __version__
from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import detect_all, is_idle
from tuner.engines.registry import is_tuning_variable
from tuner.runtimes.free_resources import shared_memory_gib, used_by_others
from tuner.runtimes.kubernetes.nodes import Offer


@dataclass(frozen=True, repr=False)
class Survey:
    hostname: str
    devices: list[Device]
    in_use: list[Device]  # by other processes, however little
    problems: list[str]
    cores: list[int]
    restrictions: dict[str, str]  # the variables of described devices, where they are set
    tuning_env: dict[str, str]
    tuner_version: str
    shared_gib: float = 0  # of host memory, that engines may keep in /dev/shm
    offers: list[Offer] = field(default_factory=list)  # of a Kubernetes cluster, in place of `devices`

    @property
    def busy(self) -> list[Device]:
        return [device for device in self.in_use if not is_idle(device)]


@dataclass(eq=False)
class Node:
    id: str
    address: str
    resources: dict[str, float] | None  # what it declares to a shared cluster
    survey: Survey = field(init=False)


def survey_node(channel: Channel, variables: Collection[str] = ()) -> Survey:
    environ, found = channel.environ, detect_all(channel.environ)
    return Survey(
        hostname=socket.gethostname(),
        devices=found.devices,
        in_use=used_by_others(found.devices, environ),
        problems=found.problems,
        cores=cpu.cores(),
        restrictions={name: environ[name] for name in variables if name in environ},
        tuning_env={name: value for name, value in environ.items() if is_tuning_variable(name)},
        tuner_version=__version__,
        shared_gib=shared_memory_gib(),
    )
