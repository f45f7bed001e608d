"""A user's deployment: one way to start a server, whichever kind of file or text it was found in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuner.deploy.importing.files import Files
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.spec.docker_run import DockerRun
from tuner.spec.document import Bare
from tuner.spec.settings import read_flags

Place = tuple[str | int, ...]  # the keys and indices that lead to a part of a YAML document


@dataclass(frozen=True)
class Surroundings:
    """What a shell text starts with."""

    files: Files = field(default_factory=Files)
    env: Mapping[str, str] = field(default_factory=dict)  # which its commands inherit
    known: Mapping[str, str] = field(default_factory=dict)  # which only the text itself reads
    arguments: Sequence[str] | None = None
    line: int | None = None  # where it stands, if it is a part of another text
    depth: int = 0  # of containers around it


@dataclass(frozen=True)
class ImportedPod:
    template: dict[str, Any]  # as engine.container.pod has it
    left_out: list[str]


@dataclass
class _Found:
    """Two are equal if they start the same thing, wherever they stand."""

    line: int = field(compare=False)
    notes: list[str] = field(default_factory=list, compare=False, kw_only=True)
    condition: str = field(default="", compare=False, kw_only=True)  # if it is not on the assumed path
    sourced: Sequence[str] = field(default=(), compare=False, kw_only=True)  # files that were not followed
    files: Files = field(default_factory=Files, compare=False, kw_only=True)
    folder: str = field(default=".", kw_only=True)  # where it is started


@dataclass
class FoundContainer(_Found):
    container: DockerRun


@dataclass
class Deployment(_Found):
    kind: str = DEFAULT_ENGINE.name
    command: list[str] | None = None  # None for the engine's usual program
    model: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    env_files: dict[str, dict[str, str]] = field(default_factory=dict)  # whose variables `env` includes
    dotenv: dict[str, str] = field(default_factory=dict)  # the .env beside its file
    lacks_settings: bool = False  # which are in a file or a Secret that could not be read
    workload: dict[str, Any] = field(default_factory=dict)
    slo: dict[str, Any] = field(default_factory=dict)
    image: str | None = None
    container: dict[str, Any] = field(default_factory=dict)  # the keys of engine.container
    container_notes: list[str] = field(default_factory=list, compare=False)  # on what those keys can't hold
    pod: ImportedPod | None = None  # in place of those keys, for trials that are Pods
    role: str = ""  # prefill or decode, where it is only one of the two
    max_devices: int | None = None  # of each node
    max_nodes: int | None = None
    is_client: bool = False  # a benchmark of a server that is started elsewhere
    config: str | None = None  # the text of the file that --config names
    name: str = field(default="", compare=False)  # in its file, by which --service chooses it
    place: Place = field(default=(), compare=False)
    container_place: Place = field(default=(), compare=False)  # from there to its `args` and `env`

    @property
    def canonical_flags(self) -> dict[str, Any]:
        """As a spec holds them. One that a spec can't hold is left out, since no trial had it."""
        flags: dict[str, Any] = {}
        for typed, value in self.flags.items():
            if "$(" not in str(value):
                with suppress(ValueError):
                    scalar = Bare(value) if isinstance(value, str) else value
                    flags |= read_flags(ENGINES[self.kind].flags, {typed: scalar})
        return flags

    @property
    def summary(self) -> str:
        shown = ENGINES[self.kind].command_line.summary_flags
        details = [f"{name} {self.flags[name]}" for name in shown if name in self.flags]
        if self.role:
            details.append(self.role)
        if "input_tokens" in self.workload:
            details.append(f"{self.workload['input_tokens']} tokens in")
        if self.condition:
            details.append(f"if {self.condition}")
        model = (self.model or "no model").rpartition("@")[2]  # a URL may hold a password
        return f"line {self.line}: {', '.join([f'{self.kind} {model}', *details])}"


Found = Deployment | FoundContainer
