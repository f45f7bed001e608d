"""Turns the options of `docker run` into a spec's keys. Compose's keys are read through the same options."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from tuner.devices.container_access import CDI_GPU
from tuner.spec.concealer import Concealer
from tuner.spec.container import DOCKER_SWITCH, Volume
from tuner.spec.settings import Misplaced

Option = tuple[str, str | None]
# The keys of a Compose service that mean what an option does.
COMPOSE_OPTIONS = {
    "network_mode": "--network",
    "ipc": "--ipc",
    "pid": "--pid",
    "privileged": "--privileged",
    "runtime": "--runtime",
    "user": "--user",
    "working_dir": "--workdir",
    "mem_limit": "--memory",
    "memswap_limit": "--memory-swap",
    "cpus": "--cpus",
    "cpuset": "--cpuset-cpus",
    "cap_add": "--cap-add",
    "cap_drop": "--cap-drop",
    "group_add": "--group-add",
    "security_opt": "--security-opt",
    "tmpfs": "--tmpfs",
    "ulimits": "--ulimit",
}
_LONG = {"-e": "--env", "-v": "--volume", "-p": "--publish", "-m": "--memory", "-u": "--user"}
_LONG |= {"-w": "--workdir", "-h": "--hostname", "-l": "--label", "--net": "--network"}
_OF_NO_EFFECT = re.compile(
    r"-[ditq]+|--(detach|interactive|tty|rm|name|quiet|replace|pull|init|cidfile|sig-proxy)"
)
_ONLY_FOR_DEPLOYMENTS = re.compile(
    r"-P|--(restart|label|hostname|expose|publish-all|add-host|dns.*|ip6?|link|network.*|log-.*|stop-.*"
    r"|(no-)?health.*)"
)
_CLIENTS = ("docker", "podman", "nerdctl", "docker-compose")
_MODEL = re.compile(r"\w[\w.-]*/[\w.-]+")
# The vendors' own container runtimes read these.
CARD_VARIABLES = {"NVIDIA_VISIBLE_DEVICES": CDI_GPU, "ASCEND_VISIBLE_DEVICES": "/dev/davinci"}


@dataclass
class DockerRun:
    image: str = ""
    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    env_files: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # that ConfigMaps put into it, by path
    container: dict[str, Any] = field(default_factory=dict)  # the keys of engine.container
    defaults_taken: list[str] = field(default_factory=list)  # of variables that its file does not set
    device_count: int | None = None
    unused: list[str] = field(default_factory=list)  # what only a deployment needs

    def add(self, options: Iterable[Option]) -> "DockerRun":
        for typed, value in options:
            self._add(long_option(typed), value)
        return self

    def set_variable(self, name: str, value: str) -> None:
        if name not in CARD_VARIABLES:
            self.env[name] = value
        elif re.fullmatch(r"[\d,]+|(GPU|MIG)-.*", value):
            self._extend("devices", *(CARD_VARIABLES[name] + each for each in value.split(",")))

    @property
    def keys(self) -> dict[str, Any]:
        """Off the host's network, a container that publishes nothing can't be reached from outside."""
        is_on_host = "--network=host" in self.container.get("args", ())
        is_on_host |= self.container.get("runtime") == "apptainer"
        ports = {} if is_on_host else {"ports": self.container.get("ports", [])}
        return {name: value for name, value in self.container.items() if name != "ports"} | ports

    def _add(self, option: str, value: str | None) -> None:
        text = value or ""
        if option == "--env":
            name, equals, given = text.partition("=")
            self.set_variable(name, given if equals else f"${{{name}}}")
        elif option == "--env-file":
            self.env_files.append(text)
        elif option == "--entrypoint":
            self.entrypoint = text.split()
        elif option in ("--volume", "--mount"):
            self._add_volume(_mounted(text) if option == "--mount" else Volume.read(text), f"{option} {text}")
        elif option in ("--device", "--publish"):
            self._extend("devices" if option == "--device" else "ports", text)
        elif option == "--shm-size":
            self.container["shm_size"] = text
        elif option == "--gpus":
            self._add_gpus(text.strip("\"'"))
        elif _ONLY_FOR_DEPLOYMENTS.fullmatch(option) and (option, value) != ("--network", "host"):
            self.unused.append(option)
        elif not _OF_NO_EFFECT.fullmatch(option):
            self._extend("args", option if value is None else f"{option}={value}")

    def _add_volume(self, volume: Volume, typed: str) -> None:
        source = re.sub(r"^\$(\(pwd\)|\{PWD\})", ".", re.sub(r"^\$\{HOME\}", "~", volume.source))
        if source and (":" in typed or "=" in typed):
            self._extend("volumes", str(volume._replace(source=source)))
        else:
            self.unused.append(typed)

    def _add_gpus(self, text: str) -> None:
        if ids := re.search(r"device=((?:[\w:-]+)(?:,[\w:-]+(?![\w=]))*)", text):
            self._extend("devices", *(CDI_GPU + each for each in ids[1].split(",")))
        elif count := re.search(r"(?:^|count=)(\d+)", text):
            self.device_count = int(count[1])

    def _extend(self, key: str, *items: str) -> None:
        self.container[key] = [*self.container.get(key, []), *items]


def long_option(typed: str) -> str:
    return _LONG.get(typed, typed)


def _mounted(text: str) -> Volume:
    parts = {key: value or "true" for key, _, value in (part.partition("=") for part in text.split(","))}
    source, target = parts.get("source") or parts.get("src", ""), parts.get("target") or parts.get("dst", "")
    is_read_only = parts.get("readonly", parts.get("ro")) in ("true", "1")
    return Volume(source, target or parts.get("destination", ""), "ro" if is_read_only else "")


def read_docker_run(words: Iterable[str]) -> DockerRun:
    """From the words that follow `run`."""
    found, rest = DockerRun(), iter(words)
    for word in rest:
        if not word.startswith("-"):
            found.image, found.arguments = word, list(rest)
            break
        option, equals, value = word.partition("=")
        if re.fullmatch(r"-[evpmuw].+", option):
            found.add([(word[:2], word[2:])])
        elif equals:
            found.add([(option, value)])
        elif DOCKER_SWITCH.fullmatch(option):
            found.add([(option, None)])
        else:
            found.add([(option, next(rest, ""))])
    return found


def with_container_keys(engine: dict[str, Any], command: list[str]) -> dict[str, Any]:
    """Where engine.command is a `docker run`, the keys that give that container a trial's devices."""
    names = [os.path.basename(word) for word in command]
    client = next((place for place, name in enumerate(names) if name in _CLIENTS), None)
    if client is None or "run" not in names[client:]:
        return engine
    start = names.index("run", client)
    found = read_docker_run(command[start + 1 :])
    keys: dict[str, Any] = {
        "image": found.image or "NAME:TAG",
        "container": {"runtime": names[client], **found.keys},
    }
    if program := _program(found):
        keys["command"] = program
    if client > 0 or names[1:start] not in ([], ["container"]):
        obstacle: str | None = "has more before `run` than the runtime's name"
    else:
        obstacle = _obstacle(found, program, engine)
    if obstacle:
        keys |= {"env": Concealer().env(found.env)} if found.env else {}
        shown = yaml.safe_dump({"engine": keys}, sort_keys=False, default_flow_style=None).rstrip()
        advice = "`tuner import` turns the whole command into a spec. Its container is:"
        raise Misplaced(("command",), f"starts a container, and {obstacle}. {advice}\n{shown}")
    own = engine.get("env") or {}
    env = {"env": found.env | own} if found.env and isinstance(own, dict) else {}
    return {key: value for key, value in engine.items() if key != "command"} | keys | env


def _program(found: DockerRun) -> list[str]:
    """Empty where it leaves that to the image."""
    words = [*found.entrypoint, *found.arguments]
    program = list(itertools.takewhile(lambda word: not word.startswith("--"), words))
    if "serve" in program:
        program = program[: program.index("serve") + 1]
    starts_with_arguments = bool(program) and (program[0] == "serve" or _MODEL.fullmatch(program[0]))
    return [] if starts_with_arguments and not found.entrypoint else program


def _obstacle(found: DockerRun, program: list[str], engine: dict[str, Any]) -> str | None:
    """Why a spec's keys can't stand for it."""
    if not found.image:
        return "names no image"
    if [*found.entrypoint, *found.arguments][len(program) :] not in ([], ["serve"]):
        return "holds the model or flags, which belong under model and engine.flags"
    if found.env_files:
        return "reads variables from a file, and that belongs under engine.env_file"
    if found.device_count:
        return "counts cards, which max_devices does"
    if found.unused:
        return f"has {', '.join(found.unused)}, which a trial can't have"
    if engine.keys() & {"image", "container"}:
        return "is given beside engine.image or engine.container"
    return None
