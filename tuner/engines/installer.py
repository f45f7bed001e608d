"""How `engine.install` puts an engine into a Python environment."""

from collections.abc import Callable, Mapping
from pathlib import Path


class Installer:
    """By default, the requirements are installed as they are given.

    Afterwards the environment's `bin` must hold the engine's `command_line.program[0]`.
    """

    def resolving_options(self, requirements: list[str]) -> list[str]:
        """For the dry runs that choose a Python, which come before `prepare`."""
        return []

    def prepare(self, requirements: list[str], folder: Path, install: Callable[..., object]) -> list[str]:
        """Runs on the empty environment in `folder`, and returns more options for the install itself.

        `install(*options)` runs `uv pip install` there, with the `requirements` and those options.
        """
        return []

    def advice(self, folder: Path, environ: Mapping[str, str]) -> str:
        """What the user should still do to the finished environment. It is shown at each use."""
        return ""
