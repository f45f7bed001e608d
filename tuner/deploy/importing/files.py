"""The files that a text can see: those beside it, those it writes, and those mounted into a container."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.spec.container import ContainerSection
from tuner.spec.document import read_text
from tuner.spec.env_files import variables_in


@dataclass(frozen=True)
class Files:
    folder: Path | None = None  # without one, nothing is read from this machine
    written: Mapping[str, str] = field(default_factory=dict)
    outside: "Files | None" = None
    volumes: Sequence[str] = ()

    def with_file(self, path: str, text: str) -> "Files":
        return replace(self, written={**self.written, path: text})

    def in_container(self, volumes: Sequence[str], own: Mapping[str, str]) -> "Files":
        return Files(None, own, self, volumes)

    def read(self, path: str) -> str | None:
        files, path = self._holder(path)
        if path in files.written:
            return files.written[path]
        real = files._on_this_machine(path)
        try:
            return read_text(real, "").replace("\r\n", "\n") if real and os.path.isfile(real) else None
        except BadInput:  # too large for a script or a config, or not text
            return None

    def exists(self, path: str) -> bool:
        files, path = self._holder(path)
        real = files._on_this_machine(path)
        return path in files.written or (real is not None and os.path.exists(real))

    def variables_in(self, path: str) -> dict[str, str] | None:
        """Of a file of NAME=VALUE lines."""
        if (text := self.read(path)) is None:
            return None
        return variables_in(text, path)

    def _holder(self, path: str) -> tuple["Files", str]:
        path = os.path.normpath(path)
        if path in self.written or self.outside is None:
            return self, path
        mounted = ContainerSection.model_construct(volumes=list(self.volumes)).path_outside(path)
        return self.outside._holder(mounted) if mounted else (self, path)

    def _on_this_machine(self, path: str) -> Path | None:
        return self.folder and self.folder / os.path.expanduser(path)
