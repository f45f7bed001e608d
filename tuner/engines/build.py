"""Which build of an engine a node has."""

import os
from typing import Any

from pydantic import Field

from tuner.core.record import Record
from tuner.devices.device import Device
from tuner.engines.catalog import Option
from tuner.runtimes.runtime import KubernetesPlace
from tuner.spec.container import ContainerSection, Volume

UNKNOWN_VERSION = "unknown-"  # and then a digest of its program


class Image(Record):
    name: str
    digest: str
    in_registry: str | None = None  # a name that pulls exactly this image
    runtime: str
    container: ContainerSection
    host_files: list[str] = []  # that the baseline's flags name; any others are the image's own
    setup: list[str] = []  # its own start-up script, which runs the command that follows it
    # The models that only its container has, in the image or in a volume that is no folder of the host.
    models_inside: list[str] = Field(default=[], exclude_if=lambda paths: not paths)
    place: KubernetesPlace | None = Field(default=None, exclude=True)  # a run finds it afresh

    def __str__(self) -> str:
        return f"{self.name} ({self.digest[:19]})"

    @property
    def pinned(self) -> str:
        """Its name, unless that is sure to move on to another image."""
        tag = self.name.rpartition("/")[2].partition(":")[2]
        return self.in_registry if self.in_registry and tag in ("", "latest", "nightly") else self.name

    @property
    def exact_names(self) -> list[str]:
        """By which its runtime may still find this very image, the likeliest first."""
        if self.container.is_pod:
            return [self.in_registry or self.name]
        names = [self.name] if self.runtime == "apptainer" else [self.digest, self.in_registry]
        return [name for name in names if name]

    @property
    def identity(self) -> list[Any]:
        """Where its volumes come from, and what it publishes, do not change what is measured."""
        own = self.container
        if own.is_pod:
            return [self.digest, *own.template.identity]
        targets = sorted(Volume.read(text).target for text in own.volumes)
        return [self.digest, own.args_without("--network", "--net"), own.shm_size, targets]


class Build(Record):
    kind: str = "vllm"
    command: list[str]
    version: str
    packages: dict[str, str] = {}
    # Put first on the engine's PATH, so that it finds the build tools installed with it.
    tools: str | None = None
    image: Image | None = Field(default=None, exclude_if=lambda image: image is None)
    # A run asks for these afresh, so they are not stored.
    flags: dict[str, Option] = Field(default={}, exclude=True)  # empty where its help does not list them
    python: str | None = Field(default=None, exclude=True)  # the one that holds it
    card: Device | None = Field(default=None, exclude=True)  # that its image is asked with
    unusable: list[str] = Field(default=[], exclude=True)  # packages that it has, but can't run

    @property
    def identity(self) -> list[Any]:
        """What decides its speed. Where it is installed does not."""
        return [
            self.kind,
            self.version,
            self.packages,
            self.arguments,
            *(self.image.identity if self.image else ()),
        ]

    @property
    def start(self) -> list[str]:
        """What the model and the flags follow."""
        return [*(self.image.setup if self.image else ()), *self.command]

    @property
    def is_in_a_pod(self) -> bool:
        return self.image is not None and self.image.container.is_pod

    @property
    def arguments(self) -> list[str]:
        return [os.path.basename(word) for word in self.command[1:]]

    @property
    def is_for_cpu(self) -> bool:
        return (
            "cpu" in self.version
            or f"{self.kind}-cpu" in self.packages
            or self.packages.get("backend") == "cpu"
        )
