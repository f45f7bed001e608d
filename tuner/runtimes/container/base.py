"""What Docker, Podman and Apptainer have in common: a program on the node, and volumes of its files."""

import shlex
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.secrets import REFERENCE, references, without_passwords
from tuner.devices.device import Device
from tuner.runtimes.host.runtime import HostRuntime
from tuner.runtimes.runtime import Command, FoundImage
from tuner.spec.container import ContainerSection


@dataclass(frozen=True)
class HostContainerRuntime(HostRuntime):
    program: str
    image: str
    container: ContainerSection

    is_isolated = True

    @abstractmethod
    def find(self, channel: Channel) -> FoundImage | None:
        """None if the image has yet to be pulled."""

    @abstractmethod
    def pull(self, channel: Channel) -> tuple[bool, list[str]]:
        """Whether it succeeded, and its last lines."""

    @abstractmethod
    def words(self, command: Command, network: Sequence[str]) -> list[str]:
        """What serves the command from a shell, once its variables are exported."""

    def get_image(self, channel: Channel, card: Device | None, *, may_pull: bool) -> FoundImage:
        if found := self.find(channel):
            return found
        if self.image.startswith("sha256:"):
            raise BadInput(f"{self.program} no longer has the image {self.image[:19]}.")
        if not may_pull:
            raise BadInput(f"{self.program} does not have {self.image} yet; the first run pulls it")
        channel.phase(f"pulling {self.image}")
        pulled, lines = self.pull(channel)
        if pulled and (found := self.find(channel)):
            return found
        said = without_passwords(" ".join(lines[-2:])).rstrip(".")
        advice = "Check its name and tag. For a private registry, log in first."
        raise BadInput(f"{self.program} can't get the image {self.image}: {said}.", advice)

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
