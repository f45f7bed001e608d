"""Finds the engine on a node, and asks it for its version, its flags and which values it takes."""

import contextlib
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.files import cache_folder, digest
from tuner.core.secrets import resolve
from tuner.devices.container_access import cards_among
from tuner.devices.device import Device
from tuner.devices.vendors import detect_all, is_idle
from tuner.engines.build import UNKNOWN_VERSION, Build, Image
from tuner.engines.catalog import Option
from tuner.engines.command import quiet_environment
from tuner.engines.command_line import CommandLine
from tuner.engines.engine import Engine
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.execution.images import prepare_image, runtime_of, start_inside
from tuner.runtimes.container.runtimes import installed_runtimes
from tuner.runtimes.native.environments import ensure_environment
from tuner.runtimes.runtime import Command
from tuner.spec.schema import EngineSection

_FORMAT = 3
_FLAGS = TypeAdapter(dict[str, Option])
_TIMEOUT_S = 300.0
# A wrapper may drop the option, start a server and sit there.
_IDLE_S = 8.0
_PLAIN_OUTPUT = {"COLUMNS": "200", "NO_COLOR": "1", "PAGER": "cat"}


def check_installed(asked: EngineSection) -> None:
    """Refuses at once what this machine surely can't start."""
    if asked.image:
        installed_runtimes(asked.image, asked.container, None)
    elif not asked.install:
        locate_program(asked, asked.env.get("PATH"))


def locate_program(asked: EngineSection, search_path: str | None) -> list[str]:
    command_line = ENGINES[asked.kind].command_line
    program, *arguments = asked.command or command_line.program
    usual, *subcommand = command_line.program
    if found := shutil.which(program, path=search_path):
        if not arguments and Path(program).name == usual:
            arguments = subcommand
        return [os.path.abspath(found), *arguments]
    if program == usual:
        raise BadInput(f"there is no `{usual}` on PATH.", command_line.if_missing)
    problem = "is not executable" if os.path.exists(program) else "was not found"
    raise BadInput(f"engine.command: {program} {problem}.")


@dataclass
class HelperRunner:
    """Runs helper commands where the engine is: on the node, or in its image."""

    channel: Channel
    env: dict[str, str] = field(default_factory=dict)
    referenced: dict[str, str] = field(default_factory=dict)
    image: Image | None = None
    card: Device | None = None
    kind: str = DEFAULT_ENGINE.name

    def __call__(
        self, argv: list[str], on_line: Callable[[str], None] = lambda line: None, *, idle_s: float = 120.0
    ) -> tuple[bool, list[str]]:
        setup = self.image.setup if self.image else []
        command = Command(
            argv=[*setup, *argv],
            env=self.env | quiet_environment(self.kind) | _PLAIN_OUTPUT,
            referenced=self.referenced,
            devices=[self.card] if self.card else [],
        )
        return runtime_of(self.image).run(self.channel, command, on_line, timeout_s=_TIMEOUT_S, idle_s=idle_s)

    def cache_file(self, topic: str, build: Build, *question: Any) -> Path:
        words = resolve(build.command, self.referenced)
        files = [(word, os.stat(word).st_mtime_ns) for word in words if os.path.isfile(word)]
        env = self.channel.environ | self.env
        variables = [env.get(name) for name in (*ENGINES[self.kind].variables.plugins, "PYTHONPATH")]
        key = [_FORMAT, build.identity, files, *variables, *question]
        return cache_folder(self.channel.environ) / topic / f"{digest(key)}.json"


def find_build(
    channel: Channel,
    asked: EngineSection,
    referenced: dict[str, str],
    vendors: Collection[str] = (),
    may_pull: bool = True,
    pod_card: Device | None = None,
) -> Build:
    """vLLM can't list its flags without a card, so an image gets one of these `vendors`, or `pod_card`."""
    engine = ENGINES[asked.kind]
    command_line = engine.command_line
    ask = HelperRunner(channel, asked.env, referenced, kind=asked.kind)
    tools = None
    if asked.image:
        ask.card = pod_card if asked.container.is_pod else _a_card(channel, asked, vendors)
        ask.image, found = prepare_image(channel, asked, referenced, ask.card, may_pull=may_pull)
        setup, command = start_inside(asked, found, command_line, partial(ask, idle_s=_IDLE_S))
        ask.image = ask.image.model_copy(update={"setup": setup})
    elif asked.install:
        program = command_line.program[0]
        folder = ensure_environment(channel, asked.install, referenced, program, engine.installer)
        tools = folder / "bin"
        command = [str(tools / program), *command_line.program[1:]]
    else:
        command = locate_program(asked, (channel.environ | resolve(asked.env, referenced)).get("PATH"))
    channel.phase("asking the engine for its version")
    python = str(tools / "python") if tools else command_line.interpreter(command, ask if ask.image else None)
    packages = command_line.packages(command, python, ask)
    version = packages.get(engine.name) or _reported_version(command_line, command, ask)
    build = Build(
        kind=engine.name,
        command=command,
        version=version,
        packages=packages,
        tools=str(tools) if tools else None,
        image=ask.image,
        python=python,
        card=ask.card,
    )
    flags = installed_flags(ask, engine, build) if asked.check_flags else {}
    return build.model_copy(update={"flags": flags, "unusable": command_line.unusable(build, ask)})


def _a_card(channel: Channel, asked: EngineSection, vendors: Collection[str]) -> Device | None:
    found = detect_all(channel.environ).devices
    cards = [device for device in found if device.kind.vendor in vendors and not device.kind.is_cpu]
    if not cards:
        return None
    return max(cards_among(asked.container.devices, cards), key=is_idle, default=None)


def _reported_version(command_line: CommandLine, command: list[str], ask: HelperRunner) -> str:
    program = itertools.takewhile(lambda word: word not in command_line.program[1:], command)
    if version := command_line.version_in(*ask([*program, "--version"])):
        return version
    if ask.image:  # its digest shows an upgrade
        return f"image-{ask.image.digest.partition(':')[2][:12]}"
    contents = hashlib.sha256()
    for path in filter(os.path.isfile, resolve(command, ask.referenced)):
        with open(path, "rb") as file:
            contents.update(file.read(1 << 24))
    return UNKNOWN_VERSION + contents.hexdigest()[:8]


def installed_flags(ask: HelperRunner, engine: Engine, build: Build) -> dict[str, Option]:
    """Empty where its help is not that of a whole engine, since a partial list would refuse good flags."""
    cached = ask.cache_file("flags", build)
    with contextlib.suppress(OSError, ValueError):
        return _FLAGS.validate_json(cached.read_bytes())
    ask.channel.phase("asking the engine for its flags")
    for option in engine.command_line.help_options:
        lines: list[str] = []
        ask([*build.command, option], lines.append, idle_s=_IDLE_S)
        flags = engine.command_line.parse_help(lines)
        if flags.keys() >= {"port", engine.flags.named_for("context") or "port"}:
            _keep(cached, _FLAGS.dump_json(flags))
            return flags
    return {}


def _keep(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # without a cache, it is only asked again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
