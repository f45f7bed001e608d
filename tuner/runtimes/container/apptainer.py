"""Apptainer, whose container is a tree of the node's own processes, with its network and its /dev."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import cache_folder, safe_name
from tuner.core.secrets import references, resolve
from tuner.devices.vendors import access_of, confinement
from tuner.runtimes.container.base import HostContainerRuntime, expanded_inside
from tuner.runtimes.container.mounts import check_volumes, volumes_for
from tuner.runtimes.host.runtime import ProcessOptions
from tuner.runtimes.native.process import GuardedProcess
from tuner.runtimes.runtime import Command, FoundImage, OnLine
from tuner.runtimes.short_command import run_to_end

# It shows the user's home folder, whose Python packages would outrank the image's.
_OWN_PACKAGES = {"PYTHONNOUSERSITE": "1"}
_ANSWER_S = 120.0


def is_file_image(image: str) -> bool:
    return image.endswith(".sif") or image.startswith(("/", ".", "~"))


class ApptainerRuntime(HostContainerRuntime):
    def check(self, channel: Channel) -> None:
        check_volumes(self.container, channel.cwd)
        answers, lines = run_to_end([self.program, "version"], channel.environ, channel, timeout_s=_ANSWER_S)
        if not answers:
            raise MachineFault(f"`apptainer version` failed: {' '.join(lines[-3:])}")

    def find(self, channel: Channel) -> FoundImage | None:
        if not (file := self._file(channel.environ)).exists():
            return None
        if file.is_dir():
            raise BadInput(f"{file} is a folder, which has no digest. Build a .sif file from it.")
        argv = [self.program, "inspect", "--runscript", str(file)]
        lines: list[str] = []
        is_read, _ = run_to_end(argv, channel.environ, channel, on_line=lines.append, timeout_s=_ANSWER_S)
        if not is_read:
            raise BadInput(f"Apptainer can't read {file}: {' '.join(lines[-3:])}")
        return FoundImage(
            digest=_digest_of(file, channel),
            in_registry=None,
            entrypoint=_kept_words(lines, "OCI_ENTRYPOINT"),
            command=_kept_words(lines, "OCI_CMD"),
        )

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

    def pinned_to(self, found: FoundImage) -> "ApptainerRuntime":
        """It runs a file, which is pulled only once."""
        return self

    def spawn(self, command: Command, options: ProcessOptions, on_line: OnLine) -> GuardedProcess:
        env = {name: command.referenced[name] for name in references(list(command.argv))} | _OWN_PACKAGES
        env |= resolve(dict(command.env), command.referenced)
        if command.devices:
            env |= confinement(command.devices)
        outer = {**options.environ, **{f"APPTAINERENV_{name}": value for name, value in env.items()}}
        argv = [*self._start(command), str(self._file(options.environ)), *expanded_inside(command.argv)]
        return GuardedProcess(
            argv, outer, on_line, cwd=options.cwd, locks=options.locks, takes_input=command.takes_input
        )

    def words(self, command: Command, network: Sequence[str]) -> list[str]:
        env = {**_OWN_PACKAGES, **command.env, **confinement(command.devices)}
        variables = (f"APPTAINERENV_{name}={value}" for name, value in env.items())
        return ["env", *variables, *self._start(command, for_export=True), self._source, *command.argv]

    @property
    def _source(self) -> str:
        has_scheme = re.match(r"\w+://|(docker|oci)-\w+:", self.image)
        return self.image if has_scheme or is_file_image(self.image) else f"docker://{self.image}"

    def _start(self, command: Command, *, for_export: bool = False) -> list[str]:
        words = [self.program, "exec", "--cleanenv", "--no-eval"]
        if command.devices:
            words += access_of(command.devices[0].kind).apptainer_option.split()
        for volume in volumes_for(command, self.container, for_export=for_export):
            words += ["--bind", str(volume)]
        return words + self.container.args

    def _file(self, environ: Mapping[str, str]) -> Path:
        pulled = cache_folder(environ) / "images" / f"{safe_name(self.image)}.sif"
        return Path(self.image) if is_file_image(self.image) else pulled


def _kept_words(run_script: list[str], variable: str) -> list[str]:
    """An image that was converted from Docker's form keeps its entry point and command there."""
    values = [line.removeprefix(f"{variable}=") for line in run_script if line.startswith(f"{variable}=")]
    if not values:
        return []
    unquoted = "".join(shlex.split(values[-1]))
    return shlex.split(unquoted)


def _digest_of(file: Path, channel: Channel) -> str:
    hashed = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 22):
            hashed.update(block)
            channel.check()
    return f"sha256:{hashed.hexdigest()}"
