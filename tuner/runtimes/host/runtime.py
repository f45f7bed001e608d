"""A runtime on the worker's own host. A subclass says only how a command becomes a process."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

from tuner.core.channel import Channel
from tuner.devices import cpu, topology
from tuner.devices.device import Device
from tuner.runtimes.host.compile_cache import CompileCache, compile_cache
from tuner.runtimes.host.cores import client_processes, split_cores, thread_confined_to
from tuner.runtimes.host.device_claim import claim_devices, memory_is_freed
from tuner.runtimes.host.locks import LockedDevices
from tuner.runtimes.host.network import free_address
from tuner.runtimes.host.server import HostServer
from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import (
    Address,
    Claim,
    ClaimRequest,
    Command,
    Conversation,
    DevicesBusy,
    OnLine,
    Server,
)
from tuner.runtimes.short_command import wait_for_end


@dataclass(frozen=True, repr=False)
class ProcessOptions:
    environ: Mapping[str, str]  # the user's
    cwd: str | None
    cores: Sequence[int] = ()  # empty for all
    locks: Sequence[int] = ()  # these descriptors stay open until it is gone


class HostRuntime(ABC):
    is_isolated: ClassVar[bool]

    @abstractmethod
    def spawn(self, command: Command, options: ProcessOptions, on_line: OnLine) -> GuardedProcess:
        """It is called on a thread that has only `options.cores`, which a child inherits."""

    def lets_bind_memory(self, environ: Mapping[str, str]) -> bool:
        """Whether an engine can bind a process to a NUMA node. An image is taken to have numactl."""
        return self.is_isolated or shutil.which("numactl", path=environ.get("PATH")) is not None

    @contextmanager
    def claim(self, channel: Channel, request: ClaimRequest) -> Iterator[Claim]:
        shared_with = None if request.cluster_address is None else request.holder
        locked = claim_devices(
            channel, request.candidates, request.count, request.patience_s, request.most_used, shared_with
        )
        try:
            if len(locked.devices) < request.count:
                busy = ", ".join(str(device.index) for device in locked.busy)
                cause = f"other processes are using device {busy}" if busy else "Ray gave it other devices"
                raise DevicesBusy(cause)
            locked.sign(request.holder)
            with compile_cache(channel.environ, request.cache_key, for_any_user=self.is_isolated) as cache:
                address = free_address(request.cluster_address)
                yield _HostClaim(self, channel, locked, cache, address, request.patience_s)
        finally:
            locked.release()

    def run(
        self, channel: Channel, command: Command, on_line: OnLine, *, timeout_s: float, idle_s: float
    ) -> tuple[bool, list[str]]:
        def start(keep: OnLine) -> GuardedProcess:
            return self.spawn(command, ProcessOptions(channel.environ, channel.cwd), keep)

        return wait_for_end(start, channel, on_line=on_line, timeout_s=timeout_s, idle_s=idle_s)

    def converse(self, channel: Channel, command: Command, on_line: OnLine) -> Conversation:
        options = ProcessOptions(channel.environ, channel.cwd)
        return self.spawn(replace(command, takes_input=True), options, on_line)


@dataclass(frozen=True, repr=False)
class _HostClaim:
    runtime: HostRuntime
    channel: Channel
    locked: LockedDevices
    cache: CompileCache
    address: Address
    patience_s: float

    @property
    def devices(self) -> list[Device]:
        return self.locked.devices

    @property
    def cache_folder(self) -> str:
        return str(self.cache.folder)

    @property
    def client_processes(self) -> int:
        return client_processes(self.devices)

    def start(self, command: Command, environ: Mapping[str, str], on_line: OnLine) -> Server:
        command = replace(command, devices=self.devices, writes=[self.cache_folder], serves=True)
        # The watchdog holds the locks too, so a killed worker frees nothing that its engine still uses.
        locks = [*self.locked.locks, self.cache.lock]
        options = ProcessOptions(environ, self.channel.cwd, self._engine_cores(command), locks)

        def spawn() -> GuardedProcess:
            with thread_confined_to(options.cores):
                return self.runtime.spawn(command, options, on_line)

        return HostServer(f"http://{self.address.host}:{self.address.port}", spawn, command.vital_processes)

    def apart_from_engine(self) -> AbstractContextManager[None]:
        _, client_cores = split_cores(self.devices)
        return thread_confined_to(client_cores)

    def keep_cache(self, *, only_if_quiet: bool = False) -> None:
        if not only_if_quiet or self.cache.is_quiet():
            self.cache.mark_whole()

    def wait_until_freed(self) -> bool:
        return memory_is_freed(self.channel, self.devices, self.patience_s)

    def _engine_cores(self, command: Command) -> list[int]:
        if command.binds_cores or (command.binds_numa_nodes and self._can_bind_numa_nodes()):
            return []
        if self.devices[0].kind.is_cpu and self.runtime.is_isolated:
            return cpu.cores()  # a container does not inherit them
        engine_cores, _ = split_cores(self.devices)
        return engine_cores

    def _can_bind_numa_nodes(self) -> bool:
        return topology.numa_nodes() > 1 and self.runtime.lets_bind_memory(self.channel.environ)
