"""Where an engine listens: on loopback, unless its ranks must reach each other."""

import socket

import psutil

from tuner.core.hosts import is_loopback_host
from tuner.runtimes.runtime import Address

_LOOPBACK, _LOOPBACK_INTERFACE = "127.0.0.1", "lo"


def free_address(cluster_address: str | None) -> Address:
    """Its API stays on loopback even on a cluster, since the load comes from the head's own node."""
    if cluster_address is None:
        return Address(_LOOPBACK, _free_port(), _LOOPBACK, _LOOPBACK_INTERFACE)
    return Address(_LOOPBACK, _free_port(), cluster_address, _interface_with(cluster_address))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _interface_with(address: str) -> str | None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            return interface
    return _LOOPBACK_INTERFACE if is_loopback_host(address) else None
