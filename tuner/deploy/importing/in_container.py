"""What a deployment takes over from the container that it was found in."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.deploy.deployment import Deployment
from tuner.engines.registry import ENGINES
from tuner.spec.container import Volume
from tuner.spec.docker_run import DockerRun

_OTHER_WORK = re.compile(r"\b(pip3?|apt(-get)?|uv|patch|sed|cp|ln) ")


def usual_program(container: DockerRun) -> list[str] | None:
    """What its image's entry point is, by the image's name or else the flags."""
    words = [*container.entrypoint, *container.arguments]
    first = words[0] if words else "-"
    is_argument = first.startswith(("-", "serve")) or re.search(r"[/\[<$]", first)
    if first.endswith(("sh", ".py")) or re.search(r"/bin/[^/]+$", first) or not is_argument:
        return None
    known = [engine.command_line for engine in reversed(ENGINES.values())]
    by_image = (each for each in known if re.search(each.in_image, container.image, re.IGNORECASE))
    by_flags = (each for each in known if any(re.match(each.in_arguments, word) for word in words))
    found = next(by_image, None) or next(by_flags, None)
    if found is None:
        return None
    if found.model_variable in container.env and not words:
        return [*found.program, "--model", ""]
    return list(found.program)


def in_container(deployment: Deployment, container: DockerRun, script: str) -> Deployment:
    """`script` is its whole command."""
    deployment = replace(
        deployment,
        notes=[*_notes(container, script), *deployment.notes],
        container_notes=[*_container_notes(deployment, container), *deployment.container_notes],
        lacks_settings=deployment.lacks_settings or bool(container.env_files),
        max_devices=container.device_count,
    )
    if not container.image:
        return deployment
    command = _command(deployment)
    return replace(
        deployment, command=command, sourced=(), folder=".", image=container.image, container=container.keys
    )


def _notes(container: DockerRun, script: str) -> Iterator[str]:
    if container.defaults_taken:
        yield f"These are not set, so their defaults are taken: {', '.join(container.defaults_taken)}."
    if container.image and (work := _OTHER_WORK.search(script)):
        yield f"Its script also runs `{work[1]}`, and trials don't. Put what that does into the image."


def _container_notes(deployment: Deployment, container: DockerRun) -> Iterator[str]:
    for name in container.env_files:
        yield f"Add the variables of {name} to engine.env."
    if not container.image:
        if container.container:
            yield "It names no image, so the container's own settings, such as limits, are left out."
        return
    if unused := ", ".join(dict.fromkeys(container.unused)):
        yield f"Trials run without: {unused}. `tuner export --into` keeps a file's own."
    model = deployment.model or ""
    targets = (Volume.read(text).target for text in container.container.get("volumes", ()))
    if model.startswith("/") and not any(map(Path(model).is_relative_to, targets)):
        advice = "Unless the image has it, add it to engine.container.volumes."
        yield f"No folder of the host is mounted at {model}. {advice}"


def _command(deployment: Deployment) -> list[str] | None:
    """With the files that its script sources first, and the folder that it changes to."""
    steps = [f"source {path}" for path in deployment.sourced]
    if deployment.folder != ".":
        steps.append(f"cd {deployment.folder}")
    if not steps:
        return deployment.command
    program = deployment.command or ENGINES[deployment.kind].command_line.program
    return ["bash", "-c", " && ".join([*steps, 'exec "$@"']), "bash", *program]


def anchor_paths(deployment: Deployment, folder: Path) -> None:
    """They are relative to the file that names them, and the spec may be saved elsewhere."""
    if os.path.samefile(folder, "."):
        return
    volumes = deployment.container.get("volumes", [])
    for index, volume in enumerate(map(Volume.read, volumes)):
        if volume.source.startswith("."):
            volumes[index] = str(volume._replace(source=os.path.abspath(folder / volume.source)))
    deployment.env_files = {
        os.path.abspath(folder / os.path.expanduser(path)): variables
        for path, variables in deployment.env_files.items()
    }
