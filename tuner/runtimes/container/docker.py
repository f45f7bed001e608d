"""Docker and Podman, which take the same options but for NVIDIA's cards."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import is_secret_name, references, resolve
from tuner.devices.container_access import CDI_GPU, PassedDevices, passed_devices
from tuner.runtimes.container.base import HostContainerRuntime, expanded_inside
from tuner.runtimes.container.mounts import check_volumes, volumes_for
from tuner.runtimes.container.process import ContainerProcess, Label, remove_leftovers
from tuner.runtimes.host.runtime import ProcessOptions
from tuner.runtimes.runtime import Command, FoundImage, OnLine
from tuner.runtimes.short_command import run_to_end
from tuner.spec.container import SHARED_MEMORY, Volume

_ANSWER_S = 60.0
_READ_BY_CLIENTS = re.compile(r"(PATH|HOME)$|(LD|XDG|DOCKER|CONTAINERS?)_")


class DockerRuntime(HostContainerRuntime):
    def check(self, channel: Channel) -> None:
        check_volumes(self.container, channel.cwd)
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
        is_there, _ = run_to_end(argv, channel.environ, channel, on_line=lines.append, timeout_s=_ANSWER_S)
        if not is_there:
            return None
        from_json_on = "".join(lines[lines.index("[") :])  # warnings may come before it and after
        [found], _ = json.JSONDecoder().raw_decode(from_json_on)
        config = found.get("Config") or {}
        return FoundImage(
            digest="sha256:" + found["Id"].removeprefix("sha256:"),
            in_registry=next(iter(found.get("RepoDigests") or ()), None),
            entrypoint=config.get("Entrypoint") or [],
            command=config.get("Cmd") or [],
        )

    def pull(self, channel: Channel) -> tuple[bool, list[str]]:
        return run_to_end([self.program, "pull", self.image], channel.environ, channel)

    def lets_bind_memory(self, environ: Mapping[str, str]) -> bool:
        allowed = re.search(r"SYS_NICE|seccomp[=:]unconfined", " ".join(self.container.args), re.IGNORECASE)
        return bool(allowed) or self.container.is_privileged or not self._is_docker

    def pinned_to(self, found: FoundImage) -> "DockerRuntime":
        return replace(self, image=found.digest)

    def spawn(self, command: Command, options: ProcessOptions, on_line: OnLine) -> ContainerProcess:
        passed = passed_devices(command.devices, self.container.devices, self.container.is_privileged)
        passed = replace(passed, files=list(filter(os.path.exists, passed.files)))  # drivers differ in these
        shown, hidden = _variables(replace(command, env={**command.env, **passed.env}))
        # The daemon's log would keep whatever secret the engine prints.
        words = ["--network", "host" if command.serves else "none", "--log-driver=none", "--no-healthcheck"]
        if command.takes_input:
            words.append("--interactive")
        if self._is_docker:  # Podman may lack an init, and its container inherits its cores
            words += ["--init", f"--cpuset-cpus={','.join(map(str, options.cores))}"]
        # An image that does not run as root needs these to open the devices.
        groups = sorted({os.stat(file).st_gid for file in passed.files} - {0})
        words += [f"--group-add={group}" for group in groups]
        words += [f"--env={variable}" for variable in (*shown, *hidden)]
        words += self._options(passed, volumes_for(command, self.container))
        words += self._image_and_program(expanded_inside(command.argv))
        label = Label.new(self.program, options.environ)
        return ContainerProcess(
            label,
            [self.program, "run", *label.options, *words],
            {**options.environ, **hidden},
            on_line,
            locks=options.locks,
            has_memory_limit=self.container.option("-m", "--memory") is not None,
            takes_input=command.takes_input,
        )

    def words(self, command: Command, network: Sequence[str]) -> list[str]:
        passed = passed_devices(command.devices, self.container.devices, self.container.is_privileged)
        words = [self.program, "run", "--rm", *network]
        for name in command.env:
            words += ["--env", name]
        for name, value in passed.env.items():
            words += ["--env", f"{name}={value}"]
        words += self._options(passed, volumes_for(command, self.container, for_export=True))
        return words + self._image_and_program(command.argv)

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
        devices = [*passed.files, *passed.others]
        if not self._is_docker:
            devices += [CDI_GPU + gpu for gpu in passed.gpus]
        elif passed.gpus:
            yield from ("--gpus", f'"device={",".join(passed.gpus)}"')
        for device in devices:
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
    hidden = {}
    for name, value in values.items():
        would_steer_the_client = _READ_BY_CLIENTS.match(name) and not is_secret_name(name)
        if references(command.env[name]) and not would_steer_the_client:
            hidden[name] = value
    for name in references(list(command.argv)):
        hidden[name] = command.referenced[name]
    shown = [f"{name}={value}" for name, value in values.items() if name not in hidden]
    return shown, hidden
