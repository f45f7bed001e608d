"""Builds and caches an environment for `engine.install`."""

import configparser
import os
import platform
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from uv import find_uv_bin

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import cache_folder, digest, try_lock
from tuner.core.redaction import Redactor
from tuner.core.secrets import resolve
from tuner.runtimes.native.pythons import PythonChoice, Uv, python_settings
from tuner.runtimes.short_command import run_to_end

_FINISHED = ".finished"
_NOT_THE_REQUIREMENTS = ("No space left", "Failed to fetch", "Failed to download")  # in what uv prints


class Installing(Protocol):
    """What an engine adds to a plain install. Its `Installer` describes each step."""

    def resolving_options(self, requirements: list[str]) -> list[str]: ...

    def prepare(self, requirements: list[str], folder: Path, install: Callable[..., object]) -> list[str]: ...

    def advice(self, folder: Path, environ: Mapping[str, str]) -> str: ...


def ensure_environment(
    channel: Channel, requirements: list[str], referenced: dict[str, str], program: str, installer: Installing
) -> Path:
    """The folder of one that has `program`. It is built in place, and counts only once it is marked."""
    folder = _folder(requirements, channel.environ)
    if not _is_usable(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock_file = folder.with_suffix(".lock")
        lock = channel.acquire(lambda: try_lock(lock_file), lambda: "waiting for another install")
        try:
            if not _is_usable(folder):
                channel.phase(f"installing {' '.join(requirements)}")
                uv = _uv_runner(channel, lock, referenced)
                _build(channel, folder, resolve(requirements, referenced), program, installer, uv)
        finally:
            os.close(lock)
    if advice := installer.advice(folder, channel.environ):
        channel.phase(advice)
    return folder


def is_installed(requirements: list[str], environ: Mapping[str, str]) -> bool:
    return _is_usable(_folder(requirements, environ))


def _folder(requirements: list[str], environ: Mapping[str, str]) -> Path:
    # A wheel rebuilt under the same name is another engine.
    files = [(os.path.getsize(item), os.path.getmtime(item)) for item in requirements if os.path.isfile(item)]
    key = digest([requirements, files, sys.version_info[:2], platform.machine()])
    return cache_folder(environ) / "engines" / key


def _is_usable(folder: Path) -> bool:
    return (folder / _FINISHED).exists() and (folder / "bin" / "python").exists()


def _build(
    channel: Channel, folder: Path, requirements: list[str], program: str, installer: Installing, uv: Uv
) -> None:
    words = []
    for item in requirements:
        words += shlex.split(item) if item.startswith("-") else [item]
    shutil.rmtree(folder, ignore_errors=True)
    try:
        uv("venv", "--no-project", "--python", sys.executable, str(folder))
        install = partial(uv, "pip", "install", "--python", str(folder / "bin" / "python"), *words)
        choice = PythonChoice(uv, install, program, installer.resolving_options(words))
        if python := choice.other_than_own(words, channel.environ):
            channel.phase(f"using another Python ({python}), which the engine's release needs")
            shutil.rmtree(folder)
            uv("venv", "--no-project", "--python", python, str(folder))
        options = installer.prepare(words, folder, install)
        # Without bytecode, every launch compiles it again and takes twice as long.
        install(*options, "--compile-bytecode")
        if not (folder / "bin" / program).exists():
            problem = f"engine.install: nothing there provides a `{program}` command."
            raise BadInput(f"{problem} Add {program}==VERSION.")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / _FINISHED).touch()


def _uv_runner(channel: Channel, lock: int, referenced: dict[str, str]) -> Uv:
    environ = channel.environ
    env = pip_settings(environ) | environ | python_settings(environ) | {"NO_COLOR": "1"}
    redact = Redactor(referenced, env)

    def uv(*arguments: str) -> list[str]:
        printed: list[str] = []
        # Away from the user's project, whose own uv settings would bend the install.
        with tempfile.TemporaryDirectory() as elsewhere:
            argv = [find_uv_bin(), "--project", elsewhere, *arguments]
            succeeded, lines = run_to_end(argv, env, channel, on_line=printed.append, locks=[lock])
        if not succeeded:
            said = redact("\n".join(lines[-12:]))
            message = f"engine.install failed. uv said:\n{said}"
            if any(sign in said for sign in _NOT_THE_REQUIREMENTS):
                raise MachineFault(message)
            raise BadInput(message)
        return printed

    return uv


def pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The mirror and wheel folders set up for pip, under the names that uv reads."""
    home = Path(environ.get("HOME", "/"))
    files = [Path("/etc/pip.conf"), home / ".pip/pip.conf", home / ".config/pip/pip.conf"]
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read([*files, environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):
        config.clear()
    index = environ.get("PIP_INDEX_URL") or config.get("global", "index-url", fallback="")
    links = environ.get("PIP_FIND_LINKS") or config.get("global", "find-links", fallback="")
    settings = {
        "UV_DEFAULT_INDEX": "" if "UV_INDEX_URL" in environ else index,
        "UV_FIND_LINKS": ",".join(link for link in links.split() if ":" in link or Path(link).is_dir()),
    }
    return {name: value for name, value in settings.items() if value}
