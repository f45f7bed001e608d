"""The container that serves a model in a user's file, and the edits that it takes."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tuner.core.errors import BadInput
from tuner.core.flag_table import FlagTable
from tuner.deploy.deployment import Deployment, FoundContainer
from tuner.deploy.importing.containers import Place, config_maps, containers_in, is_kubernetes
from tuner.deploy.importing.files import Files
from tuner.deploy.importing.interpolation import dotenv_in, interpolated
from tuner.deploy.importing.reading import merge_config_file
from tuner.deploy.rewriting import yaml_text
from tuner.deploy.rewriting.command import WordList, parts_of
from tuner.deploy.rewriting.yaml_text import child, items_of, written
from tuner.deploy.shell.launches import launches_in_container
from tuner.engines.command import argument_groups
from tuner.engines.registry import ENGINES
from tuner.spec.container import ContainerSection, Volume
from tuner.spec.docker_run import DockerRun
from tuner.spec.document import Bare, parse_document, syntax_error
from tuner.spec.settings import read_flags


class Found(NamedTuple):
    name: str
    node: Node
    launch: Deployment
    place: tuple[int, Place]  # its document, and where it stands in that


def engines_in(text: str, origin: str) -> list[Found]:
    found = []
    for name, node, container, place in every_container(text, origin):
        launches = launches_in_container(FoundContainer(0, container, files=Files(Path(origin).parent)))
        if launches and not launches[0].is_client:
            merge_config_file(launches[0])
            found.append(Found(name, node, launches[0], place))
    return found


def every_container(text: str, origin: str) -> Iterator[tuple[str, Node, DockerRun, tuple[int, Place]]]:
    try:
        nodes = yaml_text.documents_in(text)
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, text, origin) from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{origin}: is not a Compose or Kubernetes file.") from None
    spans = ((node.start_mark, node.end_mark.index) for node in nodes)
    sources = ("\n" * start.line + " " * start.column + text[start.index : end] for start, end in spans)
    variables = dotenv_in(Path(origin).parent)
    documents = [interpolated(parse_document(source, origin).data, variables) for source in sources]
    for index, data in enumerate(documents):
        for container, place in containers_in(data, config_maps(documents)):
            if place and (node := child(nodes[index], *place)):
                name = child(node, "name")
                yield name.value if name else str(place[-1]), node, container, (index, place)


def volumes_of(found: Found, origin: str) -> ContainerSection:
    own = (Volume.read(text) for text in found.launch.container.get("volumes", ()))
    folder = os.path.dirname(origin)
    anchored = (
        v._replace(source=os.path.abspath(os.path.join(folder, os.path.expanduser(v.source)))) for v in own
    )
    return ContainerSection.model_construct(volumes=list(map(str, anchored)))


def canonical(table: FlagTable, typed: str, value: Any) -> dict[str, Any]:
    """The flag as a spec holds it. Empty where a spec can't, and so no trial had it."""
    with suppress(ValueError):
        return (
            {}
            if "$(" in str(value)
            else read_flags(table, {typed: Bare(value) if isinstance(value, str) else value})
        )
    return {}


class Deployed:
    """It reads the text again after each edit, since that moves whatever follows."""

    def __init__(self, text: str, origin: str, found: Found) -> None:
        self.text, self.origin, self.found = text, origin, found
        self.engine = ENGINES[found.launch.kind]
        self.is_kubernetes = is_kubernetes(name.value for name, _ in found.node.value)

    @property
    def flags(self) -> dict[str, Any]:
        return {
            n: v
            for typed, value in self.found.launch.flags.items()
            for n, v in canonical(self.engine.flags, typed, value).items()
        }

    @property
    def volumes(self) -> ContainerSection:
        return volumes_of(self.found, self.origin)

    def node(self, *keys: str | int) -> Node | None:
        return child(self.found.node, *keys)

    def edit(self, text: str) -> None:
        with suppress(BadInput, StopIteration):
            self.found = next(
                each for each in engines_in(text, self.origin) if each.place == self.found.place
            )
            self.text = text
            return
        raise BadInput(
            f"{self.origin}: '{self.found.name}' is written in a form that can't be edited safely."
        )

    def set_flag(self, name: str, value: Any) -> None:
        """None removes it."""
        compact = json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else value
        groups = argument_groups(self.engine.name, {} if value is None else {name: compact})
        words = [self._escaped(word) for group in groups for word in group]
        typed = list(self._places_of(name))
        if len(typed) == 1 and len(words) == 2:
            part, (flag, *values) = typed[0]
            if len(values) == 1 or (not values and "=" in flag.text):
                return self.edit(part.with_value(flag, (values or [flag])[0], words[1]))
        for _ in typed:
            self._remove(name)
        if words:
            self._append(words)
        return None

    def set_model(self, model: str) -> None:
        if "model" in dict(each for _, found in self._parts() for each in found.typed):
            return self.set_flag("model", model)
        for part, found in self._parts():
            if found.model_word:
                return self.edit(part.with_value(None, found.model_word, self._escaped(model)))
        return None

    def set_variable(self, name: str, value: str | None) -> None:
        key = "env" if self.is_kubernetes else "environment"
        holder, text = self.node(key), self._escaped(value or "")
        index = next((index for index, own in enumerate(self._variables(holder)) if own == name), None)
        if holder and index is not None:
            node = child(holder, name) or child(holder, index, "value")
            if value is not None and node and node.value:
                return self.edit(yaml_text.replaced(self.text, node, written(text, node, in_flow=True)))
            if value is not None and not self.is_kubernetes and not isinstance(holder, MappingNode):
                return self.edit(yaml_text.with_value(self.text, holder.value[index], f"{name}={text}"))
            self.edit(yaml_text.without(self.text, holder, index))
            holder = self.node(key)
        if value is None:
            return None
        if self.is_kubernetes:
            entry = f"name: {name}\nvalue: {written(text, in_flow=True)}"
        elif not isinstance(holder, SequenceNode):
            entry = f"{name}: {written(text, in_flow=True)}"
        else:
            entry = written(f"{name}={text}", next(iter(items_of(holder)), None), in_flow=True)
        if holder is None or isinstance(holder, ScalarNode):
            return self._add_key(key, "- " + entry.replace("\n", "\n  ") if self.is_kubernetes else entry)
        return self.edit(yaml_text.with_entries(self.text, holder, [entry]))

    def variable(self, name: str) -> str | None:
        """As it is written in the container's own list."""
        holder = self.node("env" if self.is_kubernetes else "environment")
        if holder is None or name not in (names := self._variables(holder)):
            return None
        node = child(holder, name) or child(holder, names.index(name), "value")
        return str(node.value if node else holder.value[names.index(name)].value).removeprefix(f"{name}=")

    def _variables(self, holder: Node | None) -> list[str]:
        if isinstance(holder, MappingNode):
            return [name.value for name, _ in holder.value]
        names = (child(item, "name") or item for item in items_of(holder))
        return [str(name.value).partition("=")[0] for name in names]

    def _add_key(self, key: str, content: str) -> None:
        names = [name.value for name, _ in self.found.node.value]
        if key in names:  # with nothing after it
            self.edit(yaml_text.without(self.text, self.found.node, names.index(key)))
        entry = f"{key}:\n  " + content.replace("\n", "\n  ")
        self.edit(yaml_text.with_entries(self.text, self.found.node, [entry]))

    def _parts(self) -> list[Any]:
        return parts_of(self.text, self.found.node, self.engine)

    def _places_of(self, name: str) -> Iterator[Any]:
        for part, found in self._parts():
            yield from (
                (part, words) for typed, words in found.typed if name in (typed, typed.removeprefix("no-"))
            )

    def _remove(self, name: str) -> None:
        part, words = next(self._places_of(name))
        if not isinstance(part, WordList):
            return self.edit(part.without(words))
        text = self.text
        for index in sorted({word.start for word in words}, reverse=True):
            # Between two removals it may not read as a launch, so only the list is looked up again.
            key = next(k for k in ("args", "command", "entrypoint") if self.node(k) is part.node)
            node = child(yaml_text.documents_in(text)[self.found.place[0]], *self.found.place[1], key)
            text = yaml_text.without(text, node or part.node, index)
        return self.edit(text)

    def _append(self, words: list[str]) -> None:
        if not (parts := self._parts()):
            listed = "\n".join(f"- {written(word)}" for word in words)
            return self._add_key("args" if self.is_kubernetes else "command", listed)
        part, found = next((each for each in reversed(parts) if each[1].typed), parts[-1])
        taken = [word for _, typed in found.typed for word in typed] + list(filter(None, [found.model_word]))
        return self.edit(part.with_flag(max(taken, key=lambda word: word.end, default=None), words))

    def _escaped(self, word: str) -> str:
        return re.sub(r"\$(?=\()" if self.is_kubernetes else r"\$(?!\{)", "$$", word)
