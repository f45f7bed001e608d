"""What a node of the cluster holds."""

import socket
from dataclasses import dataclass, field

from tuner.channel import Channel
from tuner.devices.device import Device, DeviceKind
from tuner.devices.vendors import detect_all
from tuner.engines.vllm_flags import is_tuning_variable
from tuner.version import __version__


@dataclass(frozen=True, repr=False)
class Survey:
    hostname: str
    devices: list[Device]
    tuning_env: dict[str, str]
    tuner_version: str


@dataclass(eq=False)
class Node:
    id: str
    address: str
    resources: dict[str, float]
    survey: Survey = field(init=False)

    def devices_of(self, kind: DeviceKind) -> list[Device]:
        return [device for device in self.survey.devices if device.kind.identity == kind.identity]


def survey_node(channel: Channel) -> Survey:
    return Survey(
        hostname=socket.gethostname(),
        devices=detect_all(channel.environ),
        tuning_env={name: value for name, value in channel.environ.items() if is_tuning_variable(name)},
        tuner_version=__version__,
    )
