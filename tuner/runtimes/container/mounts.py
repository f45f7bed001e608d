"""Which of the node's files a container is shown."""

import os
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.devices.vendors import access_of
from tuner.runtimes.runtime import Command
from tuner.spec.container import ContainerSection, Volume


def check_volumes(container: ContainerSection, cwd: str | None) -> None:
    for source in (Volume.read(text).source for text in container.volumes):
        # Docker would make an empty folder there, owned by root.
        if source.startswith(("/", ".", "~")) and not os.path.exists(source):
            raise BadInput(f"engine.container.volumes: there is no {source} on this host.")
        if not os.path.isabs(source) and os.path.isdir(os.path.join(cwd or ".", source)):
            raise BadInput(f"engine.container.volumes: {source} would name a volume. Write ./{source}.")


def volumes_for(command: Command, container: ContainerSection, *, for_export: bool = False) -> list[Volume]:
    """The user's own, and whatever else the command needs, at the path that it has on the node."""
    own = [Volume.read(text) for text in container.volumes]
    wanted = dict.fromkeys(_paths_read(command, container), "ro") | dict.fromkeys(command.writes, "")
    added: list[Volume] = []
    for path, options in sorted(wanted.items()):
        is_shown = options == "ro" and any(Path(path).is_relative_to(each.target) for each in added)
        is_taken = any(Path(path) == Path(each.target) for each in own)
        is_missing = not for_export and not os.path.exists(path)
        if is_shown or is_taken or is_missing:
            continue
        if ":" in path:
            raise BadInput(f"{path} can't be mounted, since its name holds a colon. Rename it.")
        added.append(Volume(path, path, options))
    return own + added


def _paths_read(command: Command, container: ContainerSection) -> Iterator[str]:
    of_the_node = [path for path in command.named_files if not container.path_outside(path)]
    for path in (*command.reads, *of_the_node):
        yield from _with_link_targets(path, container)
    if command.devices:
        driver = access_of(command.devices[0].kind).mounts
        yield from (path for path in driver if not container.path_outside(path))


def _with_link_targets(path: str, container: ContainerSection) -> Iterator[str]:
    """A hub's cache keeps a model as a folder of links, which lead to files beside that folder."""
    if not container.path_inside(path):
        yield path
    for link in (Path(path), *(Path(path).rglob("*") if os.path.isdir(path) else ())):
        # The container may be root, so a link must show it nothing that this user can't read.
        while link.is_symlink() and (link.is_file() or link == Path(path)) and os.access(link, os.R_OK):
            is_absolute = link.readlink().is_absolute()
            link = Path(os.path.normpath(link.parent / link.readlink()))
            if is_absolute or not container.path_inside(str(link)):
                yield str(link.parent if link.parent.name == "blobs" else link)
