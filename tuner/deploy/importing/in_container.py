"""What a launch takes over from the container that it was found in."""

import os
import re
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
    if first.endswith(("sh", ".py")) or not is_argument:
        return None
    known = [engine.command_line for engine in reversed(ENGINES.values())]
    by_image = (each for each in known if re.search(each.in_image, container.image, re.IGNORECASE))
    by_flags = (each for each in known if any(re.match(each.in_arguments, word) for word in words))
    if not (found := next(by_image, None) or next(by_flags, None)):
        return None
    return [*found.program, *["--model", ""] * (found.model_variable in container.env and not words)]


def in_container(launch: Deployment, container: DockerRun, script: str) -> Deployment:
    """`script` is its whole command."""
    notes = [f"Add the variables of {name} to engine.env." for name in container.env_files]
    launch = replace(launch, lacks_settings=launch.lacks_settings or bool(container.env_files))
    if container.defaults_taken:
        notes.append(
            f"These are not set, so their defaults are taken: {', '.join(container.defaults_taken)}."
        )
    if not container.image:
        if container.container:
            notes.append("It names no image, so the container's own settings, such as limits, are left out.")
        return replace(launch, notes=[*notes, *launch.notes], max_devices=container.device_count)
    if unused := ", ".join(dict.fromkeys(container.unused)):
        notes.append(f"Trials run without: {unused}. `tuner export --into` keeps a file's own.")
    if work := _OTHER_WORK.search(script):
        notes.append(
            f"Its script also runs `{work[1]}`, and trials don't. Put what that does into the image."
        )
    command = launch.command
    if first := [f"source {path}" for path in launch.sourced] + [f"cd {launch.folder}"] * (
        launch.folder != "."
    ):
        steps = " && ".join([*first, 'exec "$@"'])
        command = ["bash", "-c", steps, "bash", *(command or ENGINES[launch.kind].command_line.program)]
    targets = (Volume.read(text).target for text in container.container.get("volumes", ()))
    if (launch.model or "").startswith("/") and not any(
        map(Path(launch.model or "").is_relative_to, targets)
    ):
        notes.append(
            f"No folder of the host is mounted at {launch.model}. Add it to engine.container.volumes."
        )
    carried = {"image": container.image, "container": container.keys, "max_devices": container.device_count}
    return replace(launch, command=command, sourced=(), folder=".", notes=[*notes, *launch.notes], **carried)  # type: ignore[arg-type]


def anchor_paths(launch: Deployment, folder: Path) -> None:
    """They are relative to the file that names them, and the spec may be saved elsewhere."""
    volumes = [Volume.read(text) for text in launch.container.get("volumes", ())]
    for index, volume in enumerate(volumes):
        if volume.source.startswith(".") and not os.path.samefile(folder, "."):
            moved = volume._replace(source=os.path.abspath(folder / volume.source))
            launch.container["volumes"][index] = str(moved)
    if not os.path.samefile(folder, "."):
        moved_files = launch.env_files.items()
        launch.env_files = {os.path.abspath(folder / os.path.expanduser(p)): v for p, v in moved_files}
