"""The seam between a deployment and the file that describes it. `registry.py` lists the formats."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from yaml import MappingNode, Node

from tuner.core.errors import BadInput
from tuner.deploy.config_file import merge_config_file
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.document import Origin, YamlDocument, documents_of_file
from tuner.devices.device import DeviceKind
from tuner.engines.engine import Engine
from tuner.engines.registry import ENGINES
from tuner.spec.container import ContainerSection, Volume


class DeploymentFormat(ABC):
    """`find` is all that `tuner import` needs. For `--into`, set `can_edit` and write the `set_` methods.

    An edit changes only what it must, through `yaml_text`. The file is read again afterwards, and
    refused unless it then gives the measured config.
    """

    name: str  # as in "Helm values can't be edited yet"
    keywords: str  # a pattern; YAML in a pasted text is parsed only if some format's is in it
    is_fallback = False  # it is asked only about a document in which no other format finds anything
    can_edit = False

    @abstractmethod
    def find(self, document: YamlDocument) -> Iterable[Deployment]:
        """Each with its line. To be edited it also needs its `name`, and its `place` in the document."""

    def containers(self, document: YamlDocument) -> Iterable[tuple[str, Place]]:
        """The name and place of all that the document starts, engine or not. An edit must spare the rest."""
        return [(each.name, each.place) for each in self.find(document)]

    def set_flags(self, file: "EditedFile", flags: Mapping[str, Any]) -> None:
        """None removes one."""
        self._refuse(file, "flags")

    def set_variable(self, file: "EditedFile", name: str, value: str | None) -> None:
        """None removes it."""
        self._refuse(file, "variables")

    def set_device_count(self, file: "EditedFile", kind: DeviceKind, count: int) -> None:
        """Wherever the file states it. It adds no count to a file that has none."""
        self._refuse(file, "the number of devices")

    def set_model(self, file: "EditedFile", model: str) -> None:
        self._refuse(file, "the model")

    def set_image(self, file: "EditedFile", image: str) -> None:
        self._refuse(file, "the image")

    def set_replicas(self, file: "EditedFile", replicas: int) -> None:
        self._refuse(file, "the replicas")

    def mounted_folders(self, file: "EditedFile") -> list[str]:
        """Where the container has a volume that is no folder of the host."""
        return []

    def has_shared_memory(self, file: "EditedFile") -> bool:
        """Whether its /dev/shm is larger than a container's usual one."""
        container = file.deployment.container
        return "shm_size" in container or "--ipc=host" in container.get("args", ())

    def _refuse(self, file: "EditedFile", what: str) -> NoReturn:
        problem = f"{file.origin}: {what} in {self.name} can't be changed yet."
        raise BadInput(problem, "Print the config with --format yaml, and copy it in.")


@dataclass
class EditedFile:
    """A user's file, and the one deployment in it that is being changed."""

    text: str
    origin: Origin
    format: DeploymentFormat
    document: int  # which of the file's YAML documents holds it
    deployment: Deployment

    @property
    def place(self) -> Place:
        """Of the deployment in the whole file."""
        return (self.document, *self.deployment.place)

    def in_container(self, *keys: str | int) -> Place:
        """From the deployment's place to those keys of its container."""
        return (*self.deployment.container_place, *keys)

    @property
    def yaml_document(self) -> YamlDocument:
        return documents_of_file(self.text, self.origin)[self.document]

    @property
    def engine(self) -> Engine:
        return ENGINES[self.deployment.kind]

    @property
    def volumes(self) -> ContainerSection:
        """With their sources as absolute paths."""
        volumes = []
        for volume in map(Volume.read, self.deployment.container.get("volumes", ())):
            source = os.path.join(self.origin.folder or "/", os.path.expanduser(volume.source))
            volumes.append(str(volume._replace(source=os.path.abspath(source))))
        return ContainerSection.model_construct(volumes=volumes)

    def root(self, text: str | None = None) -> Node:
        """Of its document, in the file's text or in one that is half edited."""
        return yaml_text.documents_in(self.text if text is None else text)[self.document]

    def node(self, *keys: str | int) -> Node | None:
        """From the deployment's place. It holds only until the next edit."""
        return yaml_text.child(self.root(), *self.deployment.place, *keys)

    def edit(self, text: str) -> None:
        """Takes the new text, and reads the deployment from it again."""
        with suppress(BadInput):
            for found in editable_in(text, self.origin, [self.format]):
                if found.place == self.place:
                    self.text, self.deployment = text, found.deployment
                    return
        name = self.deployment.name
        raise BadInput(f"{self.origin}: '{name}' is written in a form that can't be edited safely.")

    def set_value(self, keys: Place, value: str) -> None:
        """Of a mapping's key, which is added where it is missing. `value` is YAML that fits on a line."""
        node = self.node(*keys)
        if node and node.value:
            self.edit(yaml_text.replaced(self.text, node, value))
        else:
            self.add_entry(keys[:-1], str(keys[-1]), f"{keys[-1]}: {value}")

    def set_or_remove(self, keys: Place, value: str | None) -> None:
        if value is None:
            self.remove_key(keys[:-1], str(keys[-1]))
        else:
            self.set_value(keys, value)

    def add_block(self, keys: Place, content: str) -> None:
        """Adds a key that holds a list or a mapping."""
        indented = re.sub(r"(?m)^", "  ", content)
        self.add_entry(keys[:-1], str(keys[-1]), f"{keys[-1]}:\n{indented}")

    def add_entry(self, holder: Place, key: str, entry: str) -> None:
        """To the mapping at `holder`, in place of a `key` with nothing after it."""
        self.remove_key(holder, key)
        mapping = self.node(*holder)
        if isinstance(mapping, MappingNode):
            self.edit(yaml_text.with_entries(self.text, mapping, [entry]))
        else:
            self.add_block(holder, entry)

    def remove_key(self, holder: Place, key: str) -> None:
        mapping = self.node(*holder)
        keys = yaml_text.keys_of(mapping)
        if mapping and key in keys:
            self.edit(yaml_text.without(self.text, mapping, keys.index(key)))


def found_by(
    formats: Sequence[DeploymentFormat], document: YamlDocument
) -> list[tuple[DeploymentFormat, Deployment]]:
    def asking(*, fallbacks: bool) -> list[tuple[DeploymentFormat, Deployment]]:
        asked = (each for each in formats if each.is_fallback == fallbacks)
        return [(format, deployment) for format in asked for deployment in format.find(document)]

    return asking(fallbacks=False) or asking(fallbacks=True)


def editable_in(text: str, origin: Origin, formats: Sequence[DeploymentFormat]) -> Iterator[EditedFile]:
    """The file once for each server that these formats find in it. Of a script's several, the first."""
    for number, document in enumerate(documents_of_file(text, origin)):
        first: dict[Place, EditedFile] = {}
        for format, deployment in found_by(formats, document):
            first.setdefault(deployment.place, EditedFile(text, origin, format, number, deployment))
        for found in first.values():
            if found.format.can_edit and not found.deployment.is_client:
                merge_config_file(found.deployment)
                yield found
