"""The shell command that serves a config outside a trial: the engine's own, or its container's."""

import os
import re
from collections.abc import Mapping
from ipaddress import ip_address
from itertools import chain
from typing import Any

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.devices.container_access import deployed_devices
from tuner.devices.device import Device, DeviceKind
from tuner.devices.vendors import access_of, confinement_variables, vendor_of
from tuner.engines.build import Build
from tuner.engines.command import HOST, command_groups, secrets_as_variables
from tuner.engines.named_files import files_named, with_paths
from tuner.engines.ranks import Rank
from tuner.engines.registry import ENGINES, uses_modelscope
from tuner.engines.scripts import assignments, shell_groups, shell_word
from tuner.models.hub_cache import CACHES_IN_IMAGES, USUAL_CACHES
from tuner.runtimes.container.base import HostContainerRuntime
from tuner.runtimes.container.runtimes import runtime_named
from tuner.runtimes.runtime import Command
from tuner.spec.container import ContainerSection, Volume

HEAD_ADDRESS, _MEETING_PORT = "HEAD_ADDRESS", 29500
_PUBLISHED = re.compile(r"(?P<host>.+:)?(?P<outer>\d+):(?P<inner>\d+)(?P<protocol>/\w+)?")


def ranks_of(build: Build, config: Config, head: str = HEAD_ADDRESS) -> list[Rank | None]:
    """They find the head by the variable `head`. A config for one node has no rank."""
    nodes = ENGINES[build.kind].ranks.nodes(config)
    return [Rank(number, f"${{{head}}}", _MEETING_PORT) for number in range(nodes)] if nodes > 1 else [None]


def config_of(build: Build, config: Config, rank: Rank | None) -> Config:
    return ENGINES[build.kind].ranks.config_of(config, rank) if rank else config


class ServedContainer:
    """A config as it is served from a container, with the user's own volumes, cards and ports."""

    def __init__(
        self,
        build: Build,
        model: str,
        config: Config,
        kind: DeviceKind,
        count: int,
        rank: Rank | None = None,
        *,
        replica: int = 0,
        is_pod: bool = False,
    ) -> None:
        """`count` is over all ranks. Each further `replica` on a host takes the next cards and port."""
        engine = ENGINES[build.kind]
        own = build.image.container if build.image else ContainerSection()
        self.build, self.kind, self.access = build, kind, access_of(kind)
        self.name = engine.exports.container
        self.image = (
            build.image.pinned if build.image else engine.exports.published_image(kind, build.version)
        )
        self.program = build.start if build.image else list(engine.command_line.program)
        self.wrapper: list[str] = []  # what starts the program, if anything
        self.model = own.as_seen_inside(model)
        self.paths = _paths_to_mount(build, model, config, own)

        port = config.flags.get("port")
        self.port = port if isinstance(port, int) else engine.exports.port
        is_apptainer = bool(build.image and build.image.runtime == "apptainer")
        was_on_host_network = is_apptainer or own.option("--network", "--net") == "host"
        published = [] if was_on_host_network else self._published(config.flags, own)
        # Ranks connect to ports that they pick themselves.
        moves_to_host_network = rank is not None and not is_pod and not was_on_host_network
        self.is_on_host_network = was_on_host_network or moves_to_host_network
        self.ports = [] if self.is_on_host_network else _shifted(published, replica)

        flags = dict(with_paths(config.flags, own.as_seen_inside))
        if moves_to_host_network:
            flags |= _listening_like(published, self.port)
        if self.is_on_host_network and replica:
            flags["port"] = self.port + replica
        if not self.is_on_host_network and own.ports is None:  # it listens everywhere inside
            flags.pop("uds", None)
            flags |= {"host": "0.0.0.0", "port": self.port}
        env = {name: value for name, value in config.env.items() if name not in confinement_variables(kind)}
        served = config_of(build, Config(flags=flags, env=env), rank)
        self.flags, self.env = served.flags, served.env

        self.devices = self._devices(config, own, count // len(ranks_of(build, config)), replica)
        self.container = own
        # The variable that moves the cache which its model is downloaded into, unless it has its own.
        self.hub_cache = self._hub_cache(model, own)
        self.hub_token = None if model.startswith("/") else self._hub_token(own)

    @property
    def arguments(self) -> list[str]:
        """The words after its program."""
        first, *groups = command_groups(self.build.kind, self.program, self.model, self.flags)
        return [*first[len(self.program) :], *chain(*groups)]

    def _devices(self, config: Config, own: ContainerSection, count: int, replica: int) -> list[Device]:
        restriction = ""
        if self.build.image:  # without one, the variable is of the host that was measured
            restriction = next((config.env[n] for n in vendor_of(self.kind).variables if n in config.env), "")
        listed = [] if own.is_privileged else own.devices
        return deployed_devices(self.kind, count * (replica + 1), listed, restriction)[-count:]

    def _published(self, flags: Mapping[str, Any], own: ContainerSection) -> list[str]:
        """Never more widely than the user does."""
        if own.ports is not None:
            return own.ports
        usual = "127.0.0.1" if self.build.image else ENGINES[self.build.kind].command_line.default_host
        try:
            address = ip_address("127.0.0.1" if "uds" in flags else str(flags.get("host", usual)))
        except ValueError:  # a port is published on an address, not on a name
            address = ip_address("127.0.0.1")
        if address.is_unspecified:
            return [f"{self.port}:{self.port}"]
        host = str(address) if address.version == 4 else f"[{address}]"
        return [f"{host}:{self.port}:{self.port}"]

    def _hub_cache(self, model: str, own: ContainerSection) -> str | None:
        variable = "MODELSCOPE_CACHE" if uses_modelscope(self.env) else "HF_HOME"
        targets = [Volume.read(text).target for text in own.volumes] + own.template.lasting_folders
        given = {*self.env, *own.template.variables}
        has_its_own = given & {"HF_HOME", "HF_HUB_CACHE", "MODELSCOPE_CACHE"} and self.build.image
        is_mounted = any(
            f"{CACHES_IN_IMAGES[variable]}/".startswith(os.path.join(each, "")) for each in targets
        )
        return None if model.startswith("/") or has_its_own or is_mounted else variable

    def _hub_token(self, own: ContainerSection) -> str | None:
        """The variable that opens a gated model, unless it has one. Trials had the model fetched for them."""
        variable = "MODELSCOPE_API_TOKEN" if uses_modelscope(self.env) else "HF_TOKEN"
        has_one = {variable, "hf-token"} & {*self.env, *self.flags} or own.is_pod
        return None if has_one else variable

    def hub_cache_volume(self, home: str) -> str | None:
        """For a shell or Compose: the host's own cache, wherever its variable has moved it."""
        name = self.hub_cache
        return name and f"${{{name}:-{home}/{USUAL_CACHES[name]}}}:{CACHES_IN_IMAGES[name]}"

    def shell(self) -> tuple[Config, list[str]]:
        """The variables to export, and the command with each option and flag on a line of its own."""
        image = self.build.image
        assert image is not None
        config = secrets_as_variables(self.build.kind, Config(flags=self.flags, env=self.env))
        program, *flags = command_groups(self.build.kind, self.build.start, self.model, config.flags)
        volumes = [re.sub(r"^~/", "${HOME}/", volume) for volume in self.container.volumes]
        container = self.container.model_copy(update={"volumes": volumes})
        network = ["--network", "host"] if self.is_on_host_network else []
        network += chain(*(("--publish", port) for port in self.ports))
        command = Command(program, config.env, devices=self.devices, reads=self.paths)
        runtime = runtime_named(image.runtime, image.pinned, container)
        assert isinstance(runtime, HostContainerRuntime)
        words = runtime.words(command, network)
        groups: list[list[str]] = [[]]
        for word in words:
            if word.startswith("--") or word == image.pinned:
                groups.append([])
            groups[-1].append(word)
        first, *others = (" ".join(map(shell_word, group)) for group in (*groups, *flags))
        return config, [first, *self._hub_options(), *others]

    def _hub_options(self) -> list[str]:
        """Apptainer shows the user's home folder, and so their cache and token."""
        if self.build.image and self.build.image.runtime == "apptainer":
            return []
        volume = self.hub_cache_volume("$HOME")
        options = [f'--volume "{volume}"'] if volume else []
        return [*options, f"--env {self.hub_token}"] if self.hub_token else options


def _paths_to_mount(build: Build, model: str, config: Config, own: ContainerSection) -> list[str]:
    """The model and the files that flags name, unless a volume shows them to the container already."""
    if build.is_in_a_pod:
        return []
    files = files_named(config.flags)
    if build.image:  # any other may be the image's own
        files = [path for path in files if path in build.image.host_files or os.path.exists(path)]
    inside = build.image.models_inside if build.image else []
    named = dict.fromkeys(path for path in (model, *files) if path.startswith("/") and path not in inside)
    return [path for path in named if not (own.path_outside(path) or own.path_inside(path))]


def _listening_like(published: list[str], port: int) -> dict[str, Any]:
    """The flags that put it, on the host's network, where its port was published. By default, on loopback."""
    for found in filter(None, map(_PUBLISHED.fullmatch, published)):
        if int(found["inner"]) == port:
            return {"host": (found["host"] or "0.0.0.0:")[:-1].strip("[]"), "port": int(found["outer"])}
    return {"host": HOST}


def _shifted(published: list[str], replica: int) -> list[str]:
    """On the host's side, past all the ports of the replicas before it."""
    if not (replica and published):
        return published
    found = [each for each in map(_PUBLISHED.fullmatch, published) if each]
    if len(found) < len(published):
        problem = f"the ports {', '.join(published)} can't be moved for each replica."
        raise BadInput(problem, "Write each as HOST_PORT:PORT in plain numbers, or leave out --replicas.")
    ports = [int(each["outer"]) for each in found]
    by = replica * (max(ports) - min(ports) + 1)
    return [f"{m['host'] or ''}{int(m['outer']) + by}:{m['inner']}{m['protocol'] or ''}" for m in found]


def shell_parts(
    build: Build, model: str, config: Config, kind: DeviceKind, count: int, rank: Rank | None = None
) -> tuple[list[str], list[str]]:
    """Its variables' assignments, and the parts of its command. Of a Pod, that is the one inside it."""
    if not build.image or build.is_in_a_pod:
        own = config_of(build, config, rank)
        return assignments(own), shell_groups(build, model, own)
    exported, groups = ServedContainer(build, model, config, kind, count, rank).shell()
    return assignments(exported), groups


def shell_command(build: Build, model: str, config: Config, kind: DeviceKind, count: int) -> str:
    ranks = ranks_of(build, config)
    return on_each_node([" ".join(chain(*shell_parts(build, model, config, kind, count, r))) for r in ranks])


def on_each_node(commands: list[str]) -> str:
    headed = (f"# On the node of rank {number}\n{command}" for number, command in enumerate(commands))
    return "\n".join(headed) if commands[1:] else commands[0]
