"""Chooses the Python of an environment: one on which the requirements give the newest engine."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version
from uv import find_uv_bin

from tuner.core.errors import BadInput, MachineFault

Uv = Callable[..., list[str]]  # runs uv with these arguments, and returns what it printed
_OWN = sys.version_info.minor
# The nearest first, since the newest Pythons are the last to get wheels.
_OTHERS = [f"3.{minor}" for minor in (*range(_OWN + 1, _OWN + 6), *range(_OWN - 1, 8, -1))]
_ALLOWS_DOWNLOADS = ("automatic", "auto", "true", "1")


class Release(NamedTuple):
    version: Version
    package: str

    def __str__(self) -> str:
        return f"{self.package}=={self.version}" if self.package else "what is asked for"


_UNNUMBERED = Release(Version("0"), "")  # a file, a URL, or an engine under another name


class PythonChoice:
    """`install(*options)` runs `uv pip install` with the requirements, in an empty environment."""

    def __init__(self, uv: Uv, install: Uv, program: str, options: list[str]) -> None:
        self._uv = uv
        self._install = install
        self._program = program
        self._options = options

    def other_than_own(self, requirements: list[str], environ: Mapping[str, str]) -> str | None:
        """For uv's `--python`. None if the tuner's own does as well as any, or if none will do."""
        own = self._resolved(None, *self._options)
        if own and str(own) in requirements:  # pinned, so no Python gets a newer one
            return None
        best, needed = own, None
        for python in _OTHERS:
            # Without dependencies it costs little, and shows the most that this Python could get.
            most = self._resolved(python, "--no-deps")
            if _is_newer(most, best) and _is_newer(found := self._at_least(python, best), best):
                best, needed = found, python
        if needed is None:
            return None
        for python in _OTHERS:
            if (path := self._on_the_machine(python)) and self._at_least(python, best) == best:
                return path
        if environ.get("UV_PYTHON_DOWNLOADS", "").lower() in _ALLOWS_DOWNLOADS:
            return needed
        older = f" To stay on Python 3.{_OWN}, ask for {own}." if own else ""
        raise BadInput(
            f"engine.install: {best} can't be installed on the tuner's Python 3.{_OWN}. "
            f"It can on Python {needed}, which was not found.",
            f"Put one on PATH, or run `{find_uv_bin()} python install {needed}`, "
            f"or set UV_PYTHON_DOWNLOADS=automatic to have it fetched.{older}",
        )

    def _at_least(self, python: str, least: Release | None) -> Release | None:
        """The floor keeps uv from working its way back through every old release."""
        floor = [f"{least.package}>={least.version.public}"] if least and least.package else []
        return self._resolved(python, *self._options, *floor)

    def _resolved(self, python: str | None, *more: str) -> Release | None:
        try:
            lines = self._install("--dry-run", *(["--python-version", python] if python else []), *more)
        except BadInput:
            return None
        except MachineFault:
            if python is None:
                raise
            return None  # such as a source package that can't be built for it
        pins = re.findall(rf"^ *\+ ({re.escape(self._program)}[\w-]*)==(\S+)", "\n".join(lines), re.MULTILINE)
        if not pins:
            return _UNNUMBERED
        package, version = min(pins)  # the engine itself comes before its plugins
        return Release(Version(version), package)

    def _on_the_machine(self, python: str) -> str | None:
        with contextlib.suppress(BadInput):
            lines = self._uv("python", "find", "--system", "--no-python-downloads", f"cpython@{python}")
            return next((line for line in reversed(lines) if os.path.isfile(line)), None)
        return None


def _is_newer(one: Release | None, other: Release | None) -> bool:
    return one is not None and (other is None or one.version > other.version)


def python_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """uv fetches no Python unless the user says so, and sees those of pyenv, whose shims hide most."""
    pyenv = Path(environ.get("PYENV_ROOT") or Path(environ.get("HOME", "/"), ".pyenv"))
    folders = [environ.get("PATH", os.defpath), *map(str, sorted(pyenv.glob("versions/3.*/bin")))]
    return {
        "UV_PYTHON_DOWNLOADS": environ.get("UV_PYTHON_DOWNLOADS") or "never",
        "PATH": os.pathsep.join(folders),
    }
