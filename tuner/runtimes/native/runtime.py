"""Starts an engine as a process of the node."""

from collections.abc import Callable, Mapping, Sequence

from tuner.core.secrets import resolve
from tuner.devices.vendors import confinement
from tuner.runtimes.native.process import GuardedProcess, thread_confined_to
from tuner.runtimes.runtime import Command, Process


class NativeRuntime:
    def start(
        self,
        command: Command,
        environ: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None,
        locks: Sequence[int] = (),
    ) -> Process:
        argv, env = resolve([list(command.argv), dict(command.env)], command.referenced)
        env = {**environ, **env, **(confinement(command.devices) if command.devices else {})}
        with thread_confined_to(command.cores):
            return GuardedProcess(argv, env, on_line, cwd=cwd, locks=locks)

    def path_inside(self, path: str) -> str:
        return path
