"""Where an engine listens: on loopback, unless its ranks must reach each other."""

import socket
from collections.abc import Mapping

import psutil

from tuner.core.hosts import is_loopback_host
from tuner.engines import command

_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((command.HOST, 0))
        return int(probe.getsockname()[1])


def cluster_environment(address: str, users: Mapping[str, str]) -> dict[str, str]:
    """In place of the variables that keep it on loopback. The user may have chosen a faster interface."""
    interface = _interface_with(address)
    chosen = {name: users.get(name) or interface for name in _INTERFACE_VARIABLES}
    quiet = {name: value for name, value in command.QUIET_ENVIRONMENT.items() if name not in chosen}
    return quiet | {name: value for name, value in chosen.items() if value} | {"VLLM_HOST_IP": address}


def _interface_with(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    found = (name for name, addresses in interfaces if any(each.address == address for each in addresses))
    return next(found, "lo" if is_loopback_host(address) else None)
