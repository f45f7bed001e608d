"""Finds the engine on a node, and asks it for its version and its flags."""

import contextlib
import hashlib
import itertools
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.files import cache_folder, digest
from tuner.core.secrets import resolve
from tuner.engines.build import UNKNOWN_VERSION, Build
from tuner.engines.catalog import Option
from tuner.engines.command_line import CommandLine, Run
from tuner.engines.engine import Engine
from tuner.engines.launching import QUIET_ENVIRONMENT
from tuner.engines.registry import ENGINES
from tuner.execution.installing import ensure_environment
from tuner.runtimes.native.process import run_to_end
from tuner.spec.schema import EngineSection

_FORMAT = 1
_STORED = TypeAdapter(dict[str, Option])
_HELP_TIMEOUT_S, _VERSION_TIMEOUT_S = 300.0, 120.0
# A wrapper may drop the option, start a server and sit there.
_IDLE_S = 8.0


def locate_program(asked: EngineSection, search_path: str | None) -> list[str]:
    command_line = ENGINES[asked.kind].command_line
    (program, *arguments), (usual, *subcommand) = asked.command or command_line.program, command_line.program
    if found := shutil.which(program, path=search_path):
        return [os.path.abspath(found), *(arguments or subcommand * (Path(program).name == usual))]
    if program == usual:
        raise BadInput(f"there is no `{usual}` on PATH.", command_line.if_missing)
    problem = "is not executable" if os.path.exists(program) else "was not found"
    raise BadInput(f"engine.command: {program} {problem}.")


def find_build(channel: Channel, asked: EngineSection, referenced: dict[str, str]) -> Build:
    engine = ENGINES[asked.kind]
    env = {**channel.environ, **resolve(asked.env, referenced), **QUIET_ENVIRONMENT}
    tools = ensure_environment(asked.install, referenced, channel) / "bin" if asked.install else None
    program, *subcommand = engine.command_line.program
    command = [str(tools / program), *subcommand] if tools else locate_program(asked, env.get("PATH"))
    channel.phase("asking the engine for its version")
    words = resolve(command, referenced)
    run = partial(run_to_end, env=env, channel=channel, timeout_s=_VERSION_TIMEOUT_S)
    packages = engine.command_line.packages(words, tools, run)
    version = packages.get(engine.name) or _reported_version(engine.command_line, words, run)
    folder = str(tools) if tools else None
    build = Build(kind=engine.name, command=command, version=version, packages=packages, tools=folder)
    flags = installed_flags(channel, engine, words, env, build.identity) if asked.check_flags else {}
    return build.model_copy(update={"flags": flags})


def _reported_version(command_line: CommandLine, command: list[str], run: Run) -> str:
    program = itertools.takewhile(lambda word: word not in command_line.program[1:], command)
    if version := command_line.version_in(*run([*program, "--version"])):
        return version
    contents = hashlib.sha256()
    for path in filter(os.path.isfile, command):
        with open(path, "rb") as file:
            contents.update(file.read(1 << 24))
    return UNKNOWN_VERSION + contents.hexdigest()[:8]


def installed_flags(
    channel: Channel, engine: Engine, command: list[str], env: dict[str, str], identity: Any
) -> dict[str, Option]:
    """Empty where its help is not that of a whole engine, since a partial list would refuse good flags."""
    files = [(word, os.stat(word).st_mtime_ns) for word in command if os.path.isfile(word)]
    key = digest([_FORMAT, identity, files, env.get("VLLM_PLUGINS"), env.get("PYTHONPATH")])
    cached = cache_folder(channel.environ) / "flags" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError):
        return _STORED.validate_json(cached.read_bytes())
    channel.phase("asking the engine for its flags")
    for option in engine.command_line.help_options:
        lines: list[str] = []
        argv, wide = [*command, option], env | {"COLUMNS": "200", "NO_COLOR": "1", "PAGER": "cat"}
        run_to_end(argv, wide, channel, on_line=lines.append, timeout_s=_HELP_TIMEOUT_S, idle_s=_IDLE_S)
        flags = engine.command_line.parse_help(lines)
        if flags.keys() >= {"port", engine.flags.named_for("context") or "port"}:
            _keep(cached, flags)
            return flags
    return {}


def _keep(path: Path, flags: dict[str, Option]) -> None:
    with contextlib.suppress(OSError):  # without a cache, it is only asked again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_STORED.dump_json(flags))
        os.replace(file.name, path)
