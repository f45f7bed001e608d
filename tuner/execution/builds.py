"""Asks an engine for its flags, once per build and node."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tuner.core.channel import Channel
from tuner.core.files import cache_folder, digest
from tuner.engines.catalog import Flag, parse_help
from tuner.engines.kinds import KINDS
from tuner.runtimes.native.process import run_to_end

_FORMAT = 1
_STORED = TypeAdapter(dict[str, Flag])
_TIMEOUT_S = 300.0
# A wrapper may drop the option, start a server and sit there.
_IDLE_S = 8.0


def installed_flags(
    channel: Channel, kind: str, command: list[str], env: dict[str, str], identity: Any
) -> dict[str, Flag]:
    """Empty where its help is not that of a whole engine, since a partial list would refuse good flags."""
    files = [(word, os.stat(word).st_mtime_ns) for word in command if os.path.isfile(word)]
    key = digest([_FORMAT, identity, files, env.get("VLLM_PLUGINS"), env.get("PYTHONPATH")])
    cached = cache_folder(channel.environ) / "flags" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError):
        return _STORED.validate_json(cached.read_bytes())
    channel.phase("asking the engine for its flags")
    for option in KINDS[kind].help_options:
        lines: list[str] = []
        wide = env | {"COLUMNS": "200", "NO_COLOR": "1", "PAGER": "cat"}
        run_to_end(
            [*command, option], wide, channel, on_line=lines.append, timeout_s=_TIMEOUT_S, idle_s=_IDLE_S
        )
        flags = parse_help(lines, kind)
        if flags.keys() >= {"port", KINDS[kind].context_flag}:
            _keep(cached, flags)
            return flags
    return {}


def _keep(path: Path, flags: dict[str, Flag]) -> None:
    with contextlib.suppress(OSError):  # without a cache, it is only asked again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_STORED.dump_json(flags))
        os.replace(file.name, path)
