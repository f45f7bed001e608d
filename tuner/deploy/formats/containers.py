"""What Compose's services and Kubernetes' containers share: an image, a command and variables."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.document import at, children_of, is_off, listed
from tuner.deploy.formats.format import DeploymentFormat, EditedFile
from tuner.deploy.shell.words import expand, words_from
from tuner.devices.device import DeviceKind
from tuner.devices.vendors import vendor_of
from tuner.spec.docker_run import CARD_VARIABLES, DockerRun, Option

# A pod's container has one of these, and a Compose service none.
POD_KEYS = {"name", "args", "env", "envFrom", "resources", "volumeMounts"}
ESCAPED_DOLLAR = "\0"  # stands in a word for a dollar sign that must not be expanded
_COMMAND_KEYS = ("entrypoint", "command", "args")
_READ = ("image", *_COMMAND_KEYS, "environment", "env", "env_file", "envFrom", "name")
_OF_NO_EFFECT = ("container_name", "tty", "stdin_open", "init", "pull_policy", "imagePullPolicy")


def container_entries(data: Any, place: Place = ()) -> Iterator[tuple[dict[str, Any], Place]]:
    """Each mapping that describes a container, however deep it stands."""
    is_entry = isinstance(data, dict) and data.keys() & {"image", *_COMMAND_KEYS}
    if is_entry and not isinstance(data.get("image"), dict):
        yield data, place
        return
    for key, inner in children_of(data):
        if not str(key).startswith("x-"):  # Compose's templates
            yield from container_entries(inner, (*place, key))


def docker_run_of(
    entry: Mapping[str, Any],
    words: list[str],
    env: Mapping[str, str],
    options_of: Callable[[str, Any], Iterable[Option]],
) -> DockerRun:
    """`options_of` gives those that a key amounts to. One without a dash names something that is left out."""
    found = DockerRun(expand(str(entry.get("image") or ""), {}))
    for name, value in env.items():
        found.set_variable(name, value)
    for word in words:
        word = re.sub(r"\$\((\w+)\)", lambda reference: env.get(reference[1], reference[0]), word)
        found.arguments.append(word.replace("$$", "$").replace(ESCAPED_DOLLAR, "$"))
    found.env_files = [str(at(item, "path") or item) for item in listed(entry.get("env_file"))]
    for key, value in entry.items():
        options = [(option, text and expand(text, {})) for option, text in options_of(key, value)]
        found.add(each for each in options if each[0].startswith("-"))
        found.unused += [name for name, _ in options if not name.startswith("-")]
        if not options and key not in (*_READ, *_OF_NO_EFFECT) and not is_off(value):
            found.unused.append(key)
    return found


def command_words(entry: Mapping[str, Any]) -> list[str]:
    words: list[str] = []
    for part in map(entry.get, _COMMAND_KEYS):
        if isinstance(part, str):
            is_script = words and re.fullmatch(r"-\w*c", words[-1]) and not re.match(r"\s*['\"]", part)
            words += [part] if is_script else _split(part.replace("$$", ESCAPED_DOLLAR))
        else:
            for item in map(str, listed(part)):
                # People write a flag and its value as one item.
                words += _split(item) if re.match(r"--?[\w.-]+ ", item) else [item]
    return words


def _split(text: str) -> list[str]:
    """A line break ends no command here, but one inside quotes stays."""
    if "\n" not in text.strip():
        text = re.sub(r"(?<=\s)#(?=\s)", "'#'", text)  # which is no comment there
    words: list[str] = []
    start = 0
    while start < len(text):
        found = list(words_from(text, start, {}))
        words += [word.text for word in found]
        line_end = text.find("\n", found[-1].end if found else start)
        start = len(text) if line_end < 0 else line_end + 1
    return words


def variables_of(entries: Any, config_maps: Mapping[str, Mapping[str, Any]] = {}) -> dict[str, str]:
    """From a mapping, or a list of NAME=VALUE or of names with values. One without a value is a reference."""
    if isinstance(entries, dict):
        entries = [name if value is None else f"{name}={value}" for name, value in entries.items()]
    env: dict[str, str] = {}
    for entry in listed(entries):
        if isinstance(entry, dict):
            source = at(entry, "valueFrom", "configMapKeyRef")
            value = entry.get("value") or at(config_maps, str(at(source, "name")), str(at(source, "key")))
            entry = f"{entry.get('name')}={value}" if value else str(entry.get("name"))
        unescaped = "$".join(expand(part, {}) for part in str(entry).split("$$"))
        name, equals, value = unescaped.partition("=")
        env[name] = value if equals else f"${{{name}}}"
    return env


class ContainerFormat(DeploymentFormat):
    """The edits that are the same wherever a file spells out a container."""

    can_edit = True
    arguments_key: str  # which takes the flags of a container that has no command yet

    @abstractmethod
    def escaped(self, word: str) -> str:
        """So that the format expands no dollar sign in it."""

    @abstractmethod
    def variable(self, file: EditedFile, name: str) -> str | None:
        """As it is written in the container's own list."""

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        for name, value in flags.items():
            self.arguments(file).set_flag(name, value)

    def set_model(self, file: EditedFile, model: str) -> None:
        self.arguments(file).set_model(model)

    def set_image(self, file: EditedFile, image: str) -> None:
        node = file.node(*file.in_container("image"))
        if node is None:
            raise BadInput(f"'{file.deployment.name}' names no image that could be replaced.")
        file.edit(yaml_text.with_value(file.text, node, image))

    def shorten_card_variables(self, file: EditedFile, kind: DeviceKind, count: int) -> bool:
        """Returns whether any variable lists the container's cards."""
        has_one = False
        for name in (*vendor_of(kind).variables, *CARD_VARIABLES):
            value = self.variable(file, name) or ""
            if re.fullmatch(r"[\d,]+", value):
                has_one = True
                cards = value.split(",")
                require_enough_cards(file, name, len(cards), count)
                self.set_variable(file, name, ",".join(cards[:count]))
        return has_one

    def arguments(self, file: EditedFile) -> CommandEditor:
        places = [file.in_container(key) for key in _COMMAND_KEYS]
        return CommandEditor(file, places, file.in_container(self.arguments_key), self.escaped)


def set_count(file: EditedFile, place: Place, count: int) -> None:
    """Only where a number stands."""
    node = file.node(*place)
    if node and str(node.value).isdigit():
        file.edit(yaml_text.with_value(file.text, node, str(count)))


def require_enough_cards(file: EditedFile, where: str, listed: int, wanted: int) -> None:
    """Only the user knows which other cards are free."""
    if listed < wanted:
        problem = f"{file.origin}: this config needs {wanted} cards, and {where} lists {listed}."
        raise BadInput(problem, "Add cards that are free on that host, and export again.")
