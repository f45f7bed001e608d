"""How `engine.install` puts an engine into a Python environment."""

from collections.abc import Callable
from pathlib import Path


class Installer:
    """By default, the requirements are installed as they are given.

    Afterwards the environment's `bin` must hold the engine's `command_line.program[0]`.
    """

    def prepare(self, requirements: list[str], folder: Path, install: Callable[..., None]) -> list[str]:
        """Runs on the empty environment in `folder`, and returns more options for the install itself.

        `install(*options)` runs `uv pip install` there, with the `requirements` and those options.
        """
        return []
