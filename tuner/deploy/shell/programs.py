"""The programs that start or benchmark a server, and the deployment that a call of one is."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from tuner.deploy.deployment import Deployment
from tuner.deploy.shell import benchmarks
from tuner.deploy.shell.arguments import Arguments, read_arguments
from tuner.deploy.shell.words import Word
from tuner.engines.engine import Engine
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES

_SPACE = r"(?:[^\S\n]|\\\s)\s*"
SERVERS = {name: e.command_line.in_script.replace("{SPACE}", _SPACE) for name, e in ENGINES.items()}


class ProgramKind(Enum):
    """Each value names a group of `program_pattern`."""

    DOCKER = "docker"
    APPTAINER = "apptainer"
    CLIENT = "client"  # a benchmark of a server that is started elsewhere
    OFFLINE = "offline"  # a benchmark that starts its own engine
    SERVER = "server"


def program_pattern(folder: str) -> str:
    """A verbose pattern. `folder` matches what may stand before a program's name."""
    return rf"""
      (?P<docker>{folder}(?:docker|podman|nerdctl)(?:[ ]+container)?[ ]+run\b)
    | (?P<apptainer>{folder}(?:apptainer|singularity)(?:[ ]+-\S+)*(?:[ ]+instance)?[ ]+(?:run|exec)\b)
    | (?P<client>{folder}(?:{benchmarks.CLIENTS}))
    | (?P<offline>{folder}(?:{benchmarks.OFFLINE}))
    | (?P<server>{folder}(?:{"|".join(SERVERS.values())}))
    """


class Program(NamedTuple):
    kind: ProgramKind
    text: str  # such as `/opt/bin/vllm serve`

    @classmethod
    def matched(cls, found: re.Match[str]) -> "Program":
        """From a match of `program_pattern`."""
        return cls(next(kind for kind in ProgramKind if found[kind.value]), found[0])

    @property
    def starts_a_container(self) -> bool:
        return self.kind in (ProgramKind.DOCKER, ProgramKind.APPTAINER)

    @property
    def engine(self) -> Engine:
        for name, pattern in SERVERS.items():
            if re.search(f"(?:{pattern})$", self.text):
                return ENGINES[name]
        return DEFAULT_ENGINE

    def arguments(self, words: Iterator[Word], start: int = 0) -> Arguments:
        engine = self.engine
        catalog = engine.command_line.known_flags
        if self.kind is not ProgramKind.SERVER:
            catalog = {**catalog, **benchmarks.FLAGS}
        return read_arguments(words, start, catalog, engine)

    def deployment(self, expanded: str, arguments: Arguments, line: int) -> Deployment:
        """`expanded` is the program's text with its variables put in."""
        engine = self.engine
        named = engine.command_line.take_model(arguments.flags)
        model = arguments.positional or named
        found = Deployment(line, engine.name, None, model, arguments.flags, notes=arguments.notes)
        if self.kind is not ProgramKind.SERVER:
            return benchmarks.as_benchmark(found, is_client=self.kind is ProgramKind.CLIENT)
        words = expanded.replace('"', "").replace("\\", " ").split()
        if tuple(words) != engine.command_line.program:
            found.command = [word for word in words if word != "-u"]
        return found


def set_environment(deployment: Deployment, env: dict[str, str]) -> None:
    deployment.env = dict(env)
    if not deployment.model:
        deployment.model = deployment.env.pop(ENGINES[deployment.kind].command_line.model_variable, None)
