"""One YAML document of a user's file, as a format is given it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from tuner.core.errors import BadInput
from tuner.core.units import truth_in
from tuner.deploy.deployment import Deployment, FoundContainer, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.importing.files import Files
from tuner.deploy.shell.launches import launches_in_container
from tuner.spec.docker_run import DockerRun
from tuner.spec.document import parse_document, syntax_error
from tuner.spec.env_files import dotenv_in


@dataclass(frozen=True)
class Origin:
    """Where a file is from. One that was sent has no folder, so nothing beside it is read."""

    name: str
    folder: Path | None = None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class YamlDocument:
    data: Any  # its scalars are all text
    lines: Mapping[Place, int] = field(default_factory=dict)
    everything: Sequence[Any] = ()  # the data of all the documents in its file
    files: Files = field(default_factory=Files)
    variables: Mapping[str, str] = field(default_factory=dict)  # of the .env beside it, and of --env

    def line_of(self, place: Place) -> int:
        return self.lines.get(place) or min(self.lines.values(), default=1)

    def deployments_of(self, container: DockerRun, place: Place, name: str = "") -> list[Deployment]:
        """What the container that is described at `place` starts."""
        found = FoundContainer(self.line_of(place), container, files=self.files)
        return [replace(each, name=name, place=place) for each in launches_in_container(found)]


def documents_of_file(text: str, origin: Origin) -> list[YamlDocument]:
    """In the order of `yaml_text.documents_in`."""
    try:
        nodes = yaml_text.documents_in(text)
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, text, origin.name) from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{origin}: is not a Compose, Kubernetes or Helm file.") from None
    parsed, text = [], yaml_text.with_inner_yaml_opened(text)
    for node in nodes:
        start = node.start_mark
        padding = "\n" * start.line + " " * start.column  # keeps the line numbers
        parsed.append(parse_document(padding + text[start.index : node.end_mark.index], origin.name))
    everything = [each.data for each in parsed]
    variables, files = dotenv_in(origin.folder), Files(origin.folder)
    return [YamlDocument(each.data, each.lines, everything, files, variables) for each in parsed]


def at(data: Any, *keys: str | int) -> Any:
    """None where any of the keys is missing."""
    for key in keys:
        if isinstance(data, dict):
            data = data.get(key)
        elif isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            return None
    return data


def is_on(value: Any) -> bool:
    """Helm, kubectl and Compose all take True and yes for true."""
    return isinstance(value, str) and truth_in(value) is True


def is_off(value: Any) -> bool:
    return isinstance(value, str) and truth_in(value) is False


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def children_of(data: Any) -> list[tuple[Any, Any]]:
    """Of a mapping or a list, each with its key or index."""
    if isinstance(data, dict):
        return list(data.items())
    return list(enumerate(data)) if isinstance(data, list) else []
