"""`tuner export --into`: the user's own file, with a measured config's flags, variables and device count."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.flags import CHECKPOINT
from tuner.core.secrets import references
from tuner.deploy.deployment import Place
from tuner.deploy.exports.served import ServedConfig
from tuner.deploy.formats.document import Origin, at, documents_of_file
from tuner.deploy.formats.format import EditedFile, editable_in
from tuner.deploy.formats.platforms import one_role_note
from tuner.deploy.formats.registry import FORMATS
from tuner.deploy.importing.reading import launches_in
from tuner.deploy.interpolation import variables_read_by
from tuner.deploy.into.changes import ChangePlanner
from tuner.deploy.into.guards import check_mounted, check_unchanged, checkpoint_served
from tuner.engines.named_files import files_named
from tuner.results.result import OperatingPoint, Result
from tuner.spec.document import read_text
from tuner.storage.definition import devices_needed

# By their places in a file, the names and the data of its containers.
Containers = dict[Place, tuple[str, Any]]

MEASURED_IMAGE = "measured"  # in place of an image's name
_ONLY_YAML = "--into edits the YAML files that `import` reads. For a script, use --format shell."


class SeveralContainers(BadInput):
    """The user must name one."""


class UsersFile(NamedTuple):
    text: str
    origin: Origin

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "UsersFile":
        text = read_text(Path(path), "a Compose, Kubernetes or Helm file")
        return cls(text, Origin(str(path), Path(path).parent))


def export_into(
    result: Result,
    original: UsersFile,
    service: str | None,
    image: str | None,
    replicas: int | None,
    say: Callable[[str], None],
    *,
    is_named: bool,
) -> str:
    """The file's new text. `say` is told of whatever is left for the user to do."""
    assert result.best is not None
    line_end = re.search(r"\r\n?|\n", original.text)
    text = re.sub(r"\r\n?", "\n", original.text)
    file = _chosen(text, original.origin, result, service)
    image = _measured_image(file, result) if image == MEASURED_IMAGE else image
    served = ServedConfig(result, result.best.config)
    if served.ranks[0]:
        problem = f"this config spans {len(served.ranks)} nodes, and only one container can be changed."
        raise BadInput(problem, "Use --format leaderworkerset, or --format compose with --rank.")
    check_unchanged(file, served, result, image, is_named=is_named)

    others = _other_containers(file)
    own_config = Config(flags=file.deployment.canonical_flags)
    had_devices = devices_needed(file.engine.name, served.kind, own_config, served.devices)
    if replicas:
        file.format.set_replicas(file, replicas)
    _set_model(file, result, result.best, served)
    if image:
        file.format.set_image(file, image)
    notes = _set_settings(file, served, result)
    if had_devices != served.devices:
        notes += _set_device_count(file, served)

    _check_nothing_is_left(file, served, result)
    notes += _check_others(file, others, result)
    notes += _left_to_check(file, text, served, image)
    for note in notes:
        say(note)
    return file.text.replace("\n", line_end[0] if line_end else "\n")


def _measured_image(file: EditedFile, result: Result) -> str | None:
    """None where the file has it, or leaves its image to a variable."""
    measured, own = result.engine.image, file.deployment.image
    if measured is None or not own or references(own) or own in (measured.name, measured.pinned):
        return None
    return measured.pinned


def _editable(text: str, origin: Origin) -> list[EditedFile]:
    return list(editable_in(text, origin, FORMATS))


def _chosen(text: str, origin: Origin, result: Result, service: str | None) -> EditedFile:
    kind = result.engine.kind
    try:
        engines = [each for each in _editable(text, origin) if each.deployment.kind == kind]
    except BadInput:
        if not _is_a_script(text, origin):
            raise
        raise BadInput(f"{origin}: is a script, and only YAML files can be changed.", _ONLY_YAML) from None
    if not any(_serves(each, result) for each in engines):
        _refuse_read_only(text, origin)
    if not engines and _is_a_script(text, origin):
        raise BadInput(f"{origin}: is a script, and only YAML files can be changed.", _ONLY_YAML)
    if not engines:
        problem = f"{origin}: nothing in it starts {kind}."
        raise BadInput(problem, _ONLY_YAML)
    named = [each for each in engines if service in (None, each.deployment.name)]
    fitting = [each for each in named if _serves(each, result)] or named
    if len(fitting) == 1:
        return fitting[0]
    problem = "has several containers that start" if named else f"has no '{service}' that starts"
    choices = ", ".join(dict.fromkeys(each.deployment.name for each in fitting or engines))
    raise SeveralContainers(f"{origin}: {problem} {kind}. There are: {choices}.", "Choose with --service.")


def _is_a_script(text: str, origin: Origin) -> bool:
    """Its command stands in no YAML document."""
    try:
        return (
            not any(each.name or each.place for each in launches_in(text, origin.name)) and ":\n" not in text
        )
    except BadInput:
        return False


def _refuse_read_only(text: str, origin: Origin) -> None:
    for document in documents_of_file(text, origin):
        for format in FORMATS:
            if not format.can_edit and list(format.find(document)):
                problem = f"{origin}: {format.name} can't be edited yet."
                raise BadInput(problem, "Print the config with --format yaml, and copy it in.")


def _serves(file: EditedFile, result: Result) -> bool:
    return checkpoint_served(file.deployment.model or "", file.volumes, result) is not None


def _set_model(file: EditedFile, result: Result, best: OperatingPoint, served: ServedConfig) -> None:
    own = file.deployment.model or ""
    if checkpoint_served(own, file.volumes, result) == best.flags.get(CHECKPOINT, result.model):
        return
    model = file.volumes.path_inside(served.model) or served.model
    if model.startswith("/"):
        check_mounted(file, [model])
    file.format.set_model(file, model)
    served_name = file.engine.flags.named_for("served_name")
    if served_name and served_name not in file.deployment.canonical_flags:
        file.format.set_flags(file, {served_name: own})  # which its clients ask for


def _set_settings(file: EditedFile, served: ServedConfig, result: Result) -> list[str]:
    """Returns notes on those that it could not compare."""
    changes = ChangePlanner(file, served.config, result).changes()
    check_mounted(file, files_named(changes.flags))
    if changes.flags:
        file.format.set_flags(file, changes.flags)
    for name, value in changes.env.items():
        file.format.set_variable(file, name, value)
    return changes.notes


def _set_device_count(file: EditedFile, served: ServedConfig) -> list[str]:
    """Returns what is left to check."""
    before = file.text
    file.format.set_device_count(file, served.kind, served.devices)
    notes = []
    if file.text == before and file.deployment.max_devices != served.devices:
        uses = f"{served.devices} x {served.kind}"
        notes.append(f"The config uses {uses}, and no count was found to change. Check what it is given.")
    if served.devices > 1 and not file.format.has_shared_memory(file):
        notes.append("Its workers talk through /dev/shm, which has only 64 MB unless the file gives it more.")
    return notes


def _check_nothing_is_left(file: EditedFile, served: ServedConfig, result: Result) -> None:
    left = ChangePlanner(file, served.config, result).changes()
    if names := ", ".join(left.flags | left.env):
        where = "a variable, a script, a ConfigMap or another file"
        problem = (
            f"{file.origin}: {names} can't be changed in '{file.deployment.name}', since {where} sets it."
        )
        raise BadInput(problem, "Write it in the container's own command or variables, or use --format.")


def _other_containers(file: EditedFile) -> Containers:
    found: Containers = {}
    own = (*file.place, *file.deployment.container_place)
    for number, document in enumerate(documents_of_file(file.text, file.origin)):
        for format in (each for each in FORMATS if each.can_edit):
            for name, place in format.containers(document):
                if (number, *place) != own[: len(place) + 1]:
                    found[(number, *place)] = name, at(document.data, *place)
    return found


def _check_others(file: EditedFile, before: Containers, result: Result) -> list[str]:
    """An anchor may share what was edited. That is right only for replicas of the same model."""
    changed = {place: now[0] for place, now in _other_containers(file).items() if before.get(place) != now}
    if not changed:
        return []
    replicas = [each.place for each in _editable(file.text, file.origin) if _serves(each, result)]
    if others := ", ".join(repr(name) for place, name in changed.items() if place not in replicas):
        problem = f"{file.origin}: an anchor shares these settings with {others}, which was not measured."
        raise BadInput(problem, f"Give '{file.deployment.name}' its own.")
    return [f"An anchor shares these settings, so {', '.join(map(repr, changed.values()))} changed too."]


def _left_to_check(file: EditedFile, before: str, served: ServedConfig, image: str | None) -> list[str]:
    notes = []
    still_read = variables_read_by(file.text)
    if unread := [name for name in variables_read_by(before) if name not in still_read]:
        notes.append(f"The file no longer reads {', '.join(unread)}: the measured values are written in.")
    if file.deployment.image and not (served.build.image or image):
        engine = f"{served.build.kind} {served.build.version}"
        notes.append(
            f"This config was measured on {engine}, outside a container. Check that the image has that."
        )
    if served.build.image and references(file.deployment.image):
        notes.append(
            f"A variable sets its image. Check that it is {served.build.image.name}, which was measured."
        )
    if file.deployment.role:
        notes.append(one_role_note(file.deployment.role))
    if file.deployment.lacks_settings and not served.build.is_in_a_pod:  # whose trials had them too
        notes.append("It takes settings from a file or a Secret that can't be read here. Check those.")
    return notes
