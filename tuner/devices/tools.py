"""Runs a vendor's command-line tool."""

import json
import os
import shutil
import subprocess
from typing import Any

from tuner.devices.device import Environ, Unreadable

MIB_PER_GIB = 1024
_TIMEOUT_S = 30


def find_tool(name: str, environ: Environ, *usual_folders: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([environ.get("PATH", os.defpath), *usual_folders]))


def output_of(tool: str, environ: Environ, *arguments: str) -> str:
    # Some tools obey these, and would number the devices that are left from 0.
    env = {name: value for name, value in environ.items() if not name.endswith("_VISIBLE_DEVICES")}
    command = " ".join([os.path.basename(tool), *arguments])
    try:
        done = subprocess.run(
            [tool, *arguments],
            env=env | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unreadable(f"`{command}` failed: {error}") from None
    if done.returncode:
        said = " ".join((done.stderr.strip() or done.stdout).split())[:300]
        raise Unreadable(f"`{command}` exited with status {done.returncode}: {said}")
    return done.stdout


def json_of(tool: str, environ: Environ, *arguments: str) -> Any:
    """Banners and warnings may stand around it."""
    text = output_of(tool, environ, *arguments)
    for start in (index for index, character in enumerate(text) if character in "[{"):
        try:
            value = json.JSONDecoder().raw_decode(text, start)[0]
        except ValueError:
            continue
        if value and all(isinstance(item, dict | str) for item in value):
            return value
    raise Unreadable(f"`{os.path.basename(tool)} {' '.join(arguments)}` printed no JSON")
