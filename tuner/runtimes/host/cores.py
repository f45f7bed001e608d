"""Shares the host cores of a launch's devices out between its engine and its load client."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from tuner.devices import cpu
from tuner.devices.device import Device

_MOST_CLIENT_CORES = 8


def split_cores(devices: Sequence[Device]) -> tuple[list[int], list[int]]:
    """The engine's cores and the client's. Both are empty where the host has too few to share out."""
    own = [core for device in devices for core in device.host_cores]
    for_engine = len(own) - _client_share(len(own))
    return own[:for_engine], own[for_engine:]


def client_processes(devices: Sequence[Device]) -> int:
    if devices[0].kind.is_cpu:
        return 1  # the engine needs every core, so more would only slow it
    _, client_cores = split_cores(devices)
    return len(client_cores) or _client_share(len(cpu.cores()))


@contextlib.contextmanager
def thread_confined_to(cores: Sequence[int]) -> Iterator[None]:
    """Processes that the thread starts inherit it. With no cores, it stays as it is."""
    before = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):  # a container's cores may have changed since they were listed
        os.sched_setaffinity(0, cores or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _client_share(cores: int) -> int:
    return max(1, min(_MOST_CLIENT_CORES, cores // 4))
