"""Docker and Podman, which take the same options but for NVIDIA's cards."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from tuner.core.cdi import CDI_GPU
from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import REFERENCE, is_secret_name, references, resolve
from tuner.devices.container_access import PassedDevices, passed_devices
from tuner.runtimes.container.image import FoundImage
from tuner.runtimes.container.mounts import volumes_for
from tuner.runtimes.container.process import ContainerProcess, Label, remove_leftovers
from tuner.runtimes.helpers import run_to_end
from tuner.runtimes.runtime import Command, Process
from tuner.spec.container import SHARED_MEMORY, ContainerSection, Volume

_ANSWER_S = 60.0
_READ_BY_CLIENTS = re.compile(r"(PATH|HOME)$|(LD|XDG|DOCKER|CONTAINERS?)_")


@dataclass(frozen=True)
class DockerRuntime:
    program: str  # docker or podman
    image: str
    container: ContainerSection

    def check(self, channel: Channel) -> None:
        if self._is_remote(channel):
            raise BadInput(f"{self.program} is set to use another machine. Run the tuner on that one.")
        answers, lines = run_to_end([self.program, "ps", "-q"], channel.environ, channel, timeout_s=_ANSWER_S)
        if not answers:
            said = " ".join(lines[-3:]) or f"it gave no answer in {_ANSWER_S:.0f} s"
            advice = "Start its daemon, and check that this user may use it (for Docker: the docker group)."
            raise MachineFault(f"`{self.program} ps` failed: {said.rstrip('.')}.", advice)

    def find(self, channel: Channel) -> FoundImage | None:
        remove_leftovers(self.program, channel.environ)
        argv = [self.program, "image", "inspect", self.image]
        lines: list[str] = []
        if not run_to_end(argv, channel.environ, channel, on_line=lines.append, timeout_s=_ANSWER_S)[0]:
            return None
        [found] = json.JSONDecoder().raw_decode("".join(lines[lines.index("[") :]))[0]  # amid any warnings
        config = found.get("Config") or {}
        return FoundImage(
            digest="sha256:" + found["Id"].removeprefix("sha256:"),
            in_registry=next(iter(found.get("RepoDigests") or ()), None),
            entrypoint=config.get("Entrypoint") or [],
            command=config.get("Cmd") or [],
        )

    def pull(self, channel: Channel) -> tuple[bool, list[str]]:
        return run_to_end([self.program, "pull", self.image], channel.environ, channel)

    def start(
        self,
        command: Command,
        environ: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None,
        locks: Sequence[int] = (),
    ) -> Process:
        passed = passed_devices(command.devices, self.container.devices, self.container.is_privileged)
        passed = replace(passed, files=list(filter(os.path.exists, passed.files)))  # drivers differ in these
        shown, hidden = _variables(replace(command, env={**command.env, **passed.env}))
        # The daemon's log would keep whatever secret the engine prints.
        options = ["--network", "host" if command.serves else "none", "--log-driver=none", "--no-healthcheck"]
        if self._is_docker:  # Podman may lack an init, and its container inherits its cores
            options += ["--init", f"--cpuset-cpus={','.join(map(str, command.cores))}"]
        # An image that does not run as root needs these to open the devices.
        groups = sorted({os.stat(file).st_gid for file in passed.files} - {0})
        options += [f"--group-add={group}" for group in groups]
        options += [f"--env={variable}" for variable in (*shown, *hidden)]
        options += self._options(passed, volumes_for(command, self.container))
        label = Label.new(self.program, environ)
        argv = [
            self.program,
            "run",
            *label.options,
            *options,
            *self._image_and_program(expanded_inside(command.argv)),
        ]
        has_limit = self.container.option("-m", "--memory") is not None
        return ContainerProcess(label, argv, {**environ, **hidden}, on_line, locks, command.cores, has_limit)

    def words(self, command: Command, network: Sequence[str]) -> list[str]:
        """What serves it from a shell, once its variables are exported."""
        passed = passed_devices(command.devices, self.container.devices, self.container.is_privileged)
        variables = [*command.env, *(f"{name}={value}" for name, value in passed.env.items())]
        options = [
            *network,
            *(w for each in variables for w in ("--env", each)),
            *self._options(passed, volumes_for(command, self.container, for_export=True)),
        ]
        return [self.program, "run", "--rm", *options, *self._image_and_program(command.argv)]

    def path_inside(self, path: str) -> str:
        return self.container.path_inside(path) or path

    @property
    def _is_docker(self) -> bool:
        return self.program == "docker"

    def _is_remote(self, channel: Channel) -> bool:
        address = channel.environ.get("DOCKER_HOST" if self._is_docker else "CONTAINER_HOST", "")
        if self._is_docker and not address:
            argv = [self.program, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
            answers, lines = run_to_end(argv, channel.environ, channel, timeout_s=_ANSWER_S)
            address = "".join(lines[-1:]) if answers else ""
        if host := urlsplit(address).hostname:
            return not is_loopback_host(host)
        return not self._is_docker and "CONTAINER_CONNECTION" in channel.environ

    def _options(self, passed: PassedDevices, volumes: list[Volume]) -> Iterator[str]:
        if self.container.option("--ipc") != "host":
            yield from ("--shm-size", self.container.shm_size or SHARED_MEMORY)
        if not self._is_docker:  # SELinux would bar it from the model and the cards
            yield from ("--security-opt", "label=disable")
        if passed.gpus and self._is_docker:
            yield from ("--gpus", f'"device={",".join(passed.gpus)}"')
        for device in (
            *passed.files,
            *passed.others,
            *(CDI_GPU + g for g in passed.gpus if not self._is_docker),
        ):
            yield from ("--device", device)
        if passed.needs_privileges and not self.container.is_privileged:
            yield "--privileged"
        for volume in volumes:
            yield from ("--volume", str(volume))
        yield from self.container.args_without("--network", "--net")

    def _image_and_program(self, argv: Sequence[str]) -> list[str]:
        return ["--entrypoint", argv[0], self.image, *argv[1:]]


def _variables(command: Command) -> tuple[list[str], dict[str, str]]:
    """Assignments for the command line, which any user can read, and what goes through the environment."""
    values: dict[str, str] = resolve(dict(command.env), command.referenced)
    referring = (name for name in values if references(command.env[name]))
    names = [name for name in referring if is_secret_name(name) or not _READ_BY_CLIENTS.match(name)]
    hidden = {name: values.pop(name) for name in names}
    hidden |= {name: command.referenced[name] for name in references(list(command.argv))}
    return [f"{name}={value}" for name, value in values.items() if name not in hidden], hidden


def expanded_inside(argv: Sequence[str]) -> Sequence[str]:
    """A shell in the container puts the references' values in, so the runtime never sees them in words."""

    def quoted(word: str) -> str:
        return "".join(f'"${p}"' if n % 2 else shlex.quote(p) for n, p in enumerate(REFERENCE.split(word)))

    return ["sh", "-c", f"exec {' '.join(map(quoted, argv))}"] if references(list(argv)) else argv
