"""What a Compose file and a Kubernetes manifest share: the container, and how its YAML is written."""

import re
from typing import Any

import yaml

from tuner.core.secrets import REFERENCE
from tuner.deploy.exports.served import ServedConfig
from tuner.devices.vendors import access_of
from tuner.engines.command import command_groups
from tuner.engines.ranks import Rank
from tuner.engines.registry import ENGINES
from tuner.engines.serve_command import Containerized


class Container(Containerized):
    def __init__(
        self,
        served: ServedConfig,
        image: str | None,
        rank: Rank | None,
        *,
        replica: int = 0,
        is_pod: bool = False,
    ) -> None:
        engine, build, self.kind = ENGINES[served.build.kind], served.build, served.kind
        super().__init__(
            build,
            served.model,
            served.config,
            self.kind,
            served.devices,
            rank,
            replica=replica,
            is_pod=is_pod,
        )
        self.name, self.access = engine.exports.container, access_of(self.kind)
        self.program = build.start if build.image else list(engine.command_line.program)
        self.wrapper: list[str] = []  # what starts the program, if anything
        self.image = image or (build.image.pinned if build.image else None)
        # A local version other than these is a vendor's fork or a build from source, which no image holds.
        release = re.fullmatch(r"(\d+(?:\.\d+)+)(?:\+(?:cpu|(cu\d+)|rocm\d+))?", build.version)
        if not self.image and release and self.access.image and engine.exports.has_published_images:
            self.image = f"{self.access.image}:{'-'.join(filter(None, ('v' + release[1], release[2])))}"

    @property
    def arguments(self) -> list[str]:
        first, *groups = command_groups(self.build.kind, self.program, self.model, self.flags)
        return [*first[len(self.program) :], *(word for group in groups for word in group)]


def escaped(reference: str, value: str) -> str:
    """Each ${NAME} in the form `reference`, and every other dollar sign doubled."""
    pieces = enumerate(REFERENCE.split(value))
    return "".join(reference % piece if i % 2 else piece.replace("$", "$$") for i, piece in pieces)


def without_blanks(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Go's YAML readers take more for a number or a boolean than Python's does, such as 1e9 and y."""
        is_plain = re.fullmatch(r"[A-Za-z/][\w/.-]+|--[a-z][\w.-]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if is_plain else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def dumped(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
