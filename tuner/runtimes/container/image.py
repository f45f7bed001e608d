"""What a runtime says of an image."""

from typing import NamedTuple


class FoundImage(NamedTuple):
    digest: str
    in_registry: str | None  # a name that pulls exactly this image
    entrypoint: list[str]
    command: list[str]
