"""Which of the node's files a container is shown."""

import os
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.devices.vendors import access_of
from tuner.runtimes.runtime import Command
from tuner.spec.container import ContainerSection, Volume


def volumes_for(command: Command, container: ContainerSection, *, for_export: bool = False) -> list[Volume]:
    """The user's own, and whatever else the command needs, at the path that it has on the node."""
    own = [Volume.read(text) for text in container.volumes]
    driver = access_of(command.devices[0].kind).mounts if command.devices else ()
    read = [path for each in command.reads for path in _with_link_targets(each, container)]
    read += [path for path in driver if not container.path_outside(path)]
    wanted = dict.fromkeys(read, "ro") | dict.fromkeys(command.writes, "")
    added: list[Volume] = []
    for path, options in sorted(wanted.items()):
        is_shown = any(Path(path).is_relative_to(each.target) for each in added) and options == "ro"
        is_taken = any(Path(path) == Path(each.target) for each in own)
        if (for_export or os.path.exists(path)) and not (is_shown or is_taken):
            if ":" in path:
                raise BadInput(f"{path} can't be mounted, since its name holds a colon. Rename it.")
            added.append(Volume(path, path, options))
    return own + added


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
