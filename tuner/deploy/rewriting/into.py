"""`tuner export --into`: the user's own file, with a measured config's flags, variables and device count."""

import os
import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.flags import CHECKPOINT
from tuner.deploy.exports.served import ServedConfig
from tuner.deploy.importing.interpolation import variables_in
from tuner.deploy.rewriting import yaml_text
from tuner.deploy.rewriting.changes import Differences
from tuner.deploy.rewriting.deployed import Deployed, Found, engines_in, every_container, volumes_of
from tuner.deploy.rewriting.device_count import set_device_count
from tuner.deploy.rewriting.guards import check_mounted, check_unchanged, checkpoint_served
from tuner.engines.named_files import files_named
from tuner.results.result import OperatingPoint, Result
from tuner.spec.document import read_text
from tuner.storage.definition import devices_needed

_REPLICATED = ("Deployment", "StatefulSet", "LeaderWorkerSet")


def export_into(
    result: Result,
    file: str | os.PathLike[str],
    service: str | None,
    image: str | None,
    replicas: int | None,
    say: Callable[[str], None],
    *,
    is_named: bool,
) -> str:
    """The file's new text. `say` is told of whatever is left for the user to do."""
    assert result.best is not None
    original = read_text(Path(file), "a Compose or Kubernetes file")
    line_end = found[0] if (found := re.search(r"\r\n?|\n", original)) else "\n"
    text = re.sub(r"\r\n?", "\n", original)
    deployed = Deployed(text, str(file), _chosen(engines_in(text, str(file)), result, service, str(file)))
    others, served = _containers_beside(deployed), ServedConfig(result, result.best.config)
    if served.ranks[0]:
        problem = f"this config spans {len(served.ranks)} nodes, and --into changes one container."
        raise BadInput(problem, "Use --format leaderworkerset, or --format compose with --rank.")
    check_unchanged(deployed, served, result, image, is_named=is_named)
    if replicas:
        _set_replicas(deployed, replicas)
    had = devices_needed(deployed.engine.name, served.kind, Config(flags=deployed.flags), served.devices)
    _set_model(deployed, result, result.best, served)
    if image:
        _set_image(deployed, image)
    changes = Differences(deployed, served.config, result).changes()
    check_mounted(deployed, files_named(changes.flags))
    for name, value in changes.flags.items():
        deployed.set_flag(name, value)
    for name, value in changes.env.items():
        deployed.set_variable(name, value)
    notes = changes.notes
    if had != served.devices:
        notes += set_device_count(deployed, served.kind, served.devices)
    left = Differences(deployed, served.config, result).changes()
    if names := ", ".join(left.flags | left.env):
        where = "a variable, a script, a ConfigMap or another file"
        problem = f"{file}: {names} can't be changed in '{deployed.found.name}', since {where} sets it."
        raise BadInput(problem, "Write it in the container's own command or variables, or use --format.")
    notes += _changed_beside(deployed, others, result)
    if unread := [name for name in variables_in(text) if name not in variables_in(deployed.text)]:
        notes.append(f"The file no longer reads {', '.join(unread)}: the measured values are written in.")
    if deployed.found.launch.image and not (served.build.image or image):
        engine = f"{served.build.kind} {served.build.version}"
        notes.append(
            f"This config was measured on {engine}, outside a container. Check that the image has that."
        )
    if deployed.found.launch.lacks_settings:
        notes.append("It takes settings from a file or a Secret that can't be read here. Check those.")
    for note in notes:
        say(note)
    return deployed.text.replace("\n", line_end)


def _chosen(found: list[Found], result: Result, service: str | None, origin: str) -> Found:
    kind = result.engine.kind
    engines = [each for each in found if each.launch.kind == kind]
    if not engines:
        advice = "For a script, use --format shell."
        raise BadInput(f"{origin}: no Compose service or Kubernetes container in it starts {kind}.", advice)
    named = [each for each in engines if service in (None, each.name)]
    fitting = [each for each in named if _serves(each, origin, result)] or named
    if len(fitting) == 1:
        return fitting[0]
    problem = f"has no '{service}' that starts" if not named else "has several containers that start"
    choices = ", ".join(dict.fromkeys(each.name for each in fitting or engines))
    raise BadInput(f"{origin}: {problem} {kind}. Choose with --service: {choices}.")


def _containers_beside(deployed: Deployed) -> dict[str, object]:
    found = every_container(deployed.text, deployed.origin)
    return {name: container for name, _, container, place in found if place != deployed.found.place}


def _changed_beside(deployed: Deployed, before: dict[str, object], result: Result) -> list[str]:
    """An anchor may share what was edited. That is right only for replicas of the same model."""
    changed = [name for name, now in _containers_beside(deployed).items() if before.get(name) != now]
    engines = engines_in(deployed.text, deployed.origin)
    replicas = [each.name for each in engines if _serves(each, deployed.origin, result)]
    if others := ", ".join(repr(name) for name in changed if name not in replicas):
        problem = f"{deployed.origin}: an anchor shares these settings with {others}, which was not measured."
        raise BadInput(problem, f"Give '{deployed.found.name}' its own.")
    return (
        [f"An anchor shares these settings, so {', '.join(map(repr, changed))} changed too."]
        if changed
        else []
    )


def _serves(found: Found, origin: str, result: Result) -> bool:
    return checkpoint_served(found.launch.model or "", volumes_of(found, origin), result) is not None


def _set_replicas(deployed: Deployed, replicas: int) -> None:
    if not deployed.is_kubernetes:
        advice = "--format compose --replicas writes a service for each."
        raise BadInput(
            f"{deployed.origin}: Compose would give every replica the same cards and ports.", advice
        )
    index, place = deployed.found.place
    owner = yaml_text.child(
        yaml_text.documents_in(deployed.text)[index], *takewhile(lambda key: key != "spec", place)
    )
    kind, spec = yaml_text.child(owner, "kind"), yaml_text.child(owner, "spec")
    if not (kind and spec and kind.value in _REPLICATED):
        raise BadInput(f"{deployed.origin}: --replicas needs a {' or '.join(_REPLICATED)} to set them in.")
    if node := yaml_text.child(spec, "replicas"):
        deployed.edit(yaml_text.replaced(deployed.text, node, str(replicas)))
    else:
        deployed.edit(yaml_text.with_entries(deployed.text, spec, [f"replicas: {replicas}"]))


def _set_model(deployed: Deployed, result: Result, best: OperatingPoint, served: ServedConfig) -> None:
    own = deployed.found.launch.model or ""
    volumes = deployed.volumes
    if checkpoint_served(own, volumes, result) != best.flags.get(CHECKPOINT, result.model):
        model = volumes.path_inside(served.model) or served.model
        check_mounted(deployed, [model] if model.startswith("/") else [])
        deployed.set_model(model)
        if (name := deployed.engine.flags.named_for("served_name")) and name not in deployed.flags:
            deployed.set_flag(name, own)  # which its clients ask for


def _set_image(deployed: Deployed, image: str) -> None:
    if not (node := deployed.node("image")):
        raise BadInput(f"'{deployed.found.name}' names no image that could be replaced.")
    deployed.edit(yaml_text.with_value(deployed.text, node, image))
