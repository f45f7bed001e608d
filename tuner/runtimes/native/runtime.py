"""Starts an engine as a process of the node."""

from tuner.core.secrets import resolve
from tuner.devices.vendors import confinement
from tuner.runtimes.host.runtime import HostRuntime, ProcessOptions
from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import Command, OnLine


class NativeRuntime(HostRuntime):
    is_isolated = False

    def spawn(self, command: Command, options: ProcessOptions, on_line: OnLine) -> GuardedProcess:
        argv = resolve(list(command.argv), command.referenced)
        env = {**options.environ, **resolve(dict(command.env), command.referenced)}
        if command.devices:
            env |= confinement(command.devices)
        return GuardedProcess(
            argv, env, on_line, cwd=options.cwd, locks=options.locks, takes_input=command.takes_input
        )

    def path_inside(self, path: str) -> str:
        return path
