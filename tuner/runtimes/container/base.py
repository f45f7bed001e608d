"""What Docker, Podman and Apptainer have in common: a program on the node, and volumes of its files."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.secrets import REFERENCE, references
from tuner.runtimes.host.runtime import HostRuntime
from tuner.spec.container import ContainerSection


@dataclass(frozen=True)
class HostContainerRuntime(HostRuntime):
    program: str
    image: str
    container: ContainerSection

    is_isolated = True

    def is_installed(self, search_path: str | None) -> bool:
        return shutil.which(self.program, path=search_path) is not None

    def path_inside(self, path: str) -> str:
        return self.container.path_inside(path) or path


def expanded_inside(argv: Sequence[str]) -> Sequence[str]:
    """A shell in the container puts the references' values in, so the runtime never sees them in words."""
    if not references(list(argv)):
        return argv
    return ["sh", "-c", f"exec {' '.join(map(_quoted, argv))}"]


def _quoted(word: str) -> str:
    parts = REFERENCE.split(word)  # text and references' names, in turns
    return "".join(f'"${part}"' if number % 2 else shlex.quote(part) for number, part in enumerate(parts))
