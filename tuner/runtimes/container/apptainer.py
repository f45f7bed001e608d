"""Apptainer, whose container is a tree of the node's own processes, with its network and its /dev."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import cache_folder, safe_name
from tuner.core.secrets import references, resolve
from tuner.devices.vendors import access_of, confinement
from tuner.runtimes.container.docker import expanded_inside
from tuner.runtimes.container.image import FoundImage
from tuner.runtimes.container.mounts import volumes_for
from tuner.runtimes.helpers import run_to_end
from tuner.runtimes.native.process import GuardedProcess, thread_confined_to
from tuner.runtimes.runtime import Command, Process
from tuner.spec.container import ContainerSection

# It shows the user's home folder, whose Python packages would outrank the image's.
_OWN_PACKAGES = {"PYTHONNOUSERSITE": "1"}
_ANSWER_S = 120.0


def is_file_image(image: str) -> bool:
    return image.endswith(".sif") or image.startswith(("/", ".", "~"))


@dataclass(frozen=True)
class ApptainerRuntime:
    image: str
    container: ContainerSection
    program: str = "apptainer"

    def check(self, channel: Channel) -> None:
        answers, lines = run_to_end([self.program, "version"], channel.environ, channel, timeout_s=_ANSWER_S)
        if not answers:
            raise MachineFault(f"`apptainer version` failed: {' '.join(lines[-3:])}")

    def find(self, channel: Channel) -> FoundImage | None:
        if not (file := self._file(channel.environ)).exists():
            return None
        if file.is_dir():
            raise BadInput(f"{file} is a folder, which has no digest. Build a .sif file from it.")
        argv, lines = [self.program, "inspect", "--runscript", str(file)], list[str]()
        if not run_to_end(argv, channel.environ, channel, on_line=lines.append, timeout_s=_ANSWER_S)[0]:
            raise BadInput(f"Apptainer can't read {file}: {' '.join(lines[-3:])}")
        # An image that was converted from Docker's form keeps these in its run script.
        kept = dict(re.findall(r"^OCI_(ENTRYPOINT|CMD)=(.*)$", "\n".join(lines), re.MULTILINE))
        entrypoint, command = (
            shlex.split("".join(shlex.split(kept.get(n, "")))) for n in ("ENTRYPOINT", "CMD")
        )
        hashed = hashlib.sha256()
        with file.open("rb") as stream:
            while block := stream.read(1 << 22):
                hashed.update(block)
                channel.check()
        return FoundImage(f"sha256:{hashed.hexdigest()}", None, entrypoint, command)

    def pull(self, channel: Channel) -> tuple[bool, list[str]]:
        if is_file_image(self.image):
            return False, ["there is no such file"]
        file = self._file(channel.environ)
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}.partial")
        try:
            pulled, lines = run_to_end(
                [self.program, "pull", str(partial), self._source], channel.environ, channel
            )
            if pulled:
                partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
        return pulled, lines

    def start(
        self,
        command: Command,
        environ: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        cwd: str | None,
        locks: Sequence[int] = (),
    ) -> Process:
        env = {name: command.referenced[name] for name in references(list(command.argv))} | _OWN_PACKAGES
        env |= resolve(dict(command.env), command.referenced)
        env |= confinement(command.devices) if command.devices else {}
        outer = {**environ, **{f"APPTAINERENV_{name}": value for name, value in env.items()}}
        argv = [*self._start(command), str(self._file(environ)), *expanded_inside(command.argv)]
        with thread_confined_to(command.cores):
            return GuardedProcess(argv, outer, on_line, cwd=cwd, locks=locks)

    def words(self, command: Command, network: Sequence[str]) -> list[str]:
        env = {**_OWN_PACKAGES, **command.env, **confinement(command.devices)}
        variables = (f"APPTAINERENV_{name}={value}" for name, value in env.items())
        return ["env", *variables, *self._start(command, for_export=True), self._source, *command.argv]

    def path_inside(self, path: str) -> str:
        return self.container.path_inside(path) or path

    @property
    def _source(self) -> str:
        has_scheme = re.match(r"\w+://|(docker|oci)-\w+:", self.image)
        return self.image if has_scheme or is_file_image(self.image) else f"docker://{self.image}"

    def _start(self, command: Command, *, for_export: bool = False) -> list[str]:
        cards = access_of(command.devices[0].kind).apptainer_option if command.devices else ""
        binds = (
            word
            for volume in volumes_for(command, self.container, for_export=for_export)
            for word in ("--bind", str(volume))
        )
        return [self.program, "exec", "--cleanenv", "--no-eval", *cards.split(), *binds, *self.container.args]

    def _file(self, environ: Mapping[str, str]) -> Path:
        pulled = cache_folder(environ) / "images" / f"{safe_name(self.image)}.sif"
        return Path(self.image) if is_file_image(self.image) else pulled
