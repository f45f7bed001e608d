"""The programs that start or benchmark a server, and the launch that a call of one is."""

import re
from collections.abc import Iterator

from tuner.deploy.deployment import Deployment
from tuner.deploy.shell.arguments import Arguments, read_arguments
from tuner.deploy.shell.benchmarks import BENCHMARK_FLAGS, as_benchmark
from tuner.deploy.shell.words import Word
from tuner.engines.engine import Engine
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES

_SPACE = r"(?:[^\S\n]|\\\s)\s*"
SERVERS = {name: e.command_line.in_script.replace("{SPACE}", _SPACE) for name, e in ENGINES.items()}


def program_pattern(folder: str) -> str:
    """A verbose pattern. `folder` matches what may stand before a program's name."""
    return rf"""
      (?P<docker>{folder}(?:docker|podman|nerdctl)(?:[ ]+container)?[ ]+run\b)
    | (?P<apptainer>{folder}(?:apptainer|singularity)(?:[ ]+-\S+)*(?:[ ]+instance)?[ ]+(?:run|exec)\b)
    | (?P<client>{folder}vllm[ ]+bench[ ]+serve|(?:{folder}|vllm_utils\.)benchmark_serving(?:\.py)?)
    | (?P<offline>{folder}vllm[ ]+bench[ ]+(?:latency|throughput)|vllm_utils\.benchmark_test
        |{folder}benchmark_(?:latency|throughput)\.py)
    | (?P<server>{folder}(?:{"|".join(SERVERS.values())}))
    """


def arguments_of(program: re.Match[str], words: Iterator[Word]) -> Arguments:
    engine = _engine_of(program)
    catalog = {**engine.command_line.known_flags, **({} if program["server"] else BENCHMARK_FLAGS)}
    return read_arguments(words, program.end(), catalog, engine)


def launch_of(program: re.Match[str], typed: str, arguments: Arguments, line: int) -> Deployment:
    """`typed` is the program with its variables put in."""
    engine, model = _engine_of(program), _model(arguments)
    launch = Deployment(line, engine.name, None, model, arguments.flags, notes=arguments.notes)
    if not program["server"]:
        return as_benchmark(launch, is_client=bool(program["client"]))
    words = typed.replace('"', "").replace("\\", " ").split()
    launch.command = None if tuple(words) == engine.command_line.program else [w for w in words if w != "-u"]
    return launch


def with_environment(launch: Deployment, env: dict[str, str]) -> Deployment:
    launch.env = dict(env)
    launch.model = launch.model or launch.env.pop(ENGINES[launch.kind].command_line.model_variable, None)
    return launch


def _engine_of(program: re.Match[str]) -> Engine:
    kinds = (name for name, pattern in SERVERS.items() if re.search(f"(?:{pattern})$", program[0]))
    return ENGINES[next(kinds, DEFAULT_ENGINE.name)]


def _model(arguments: Arguments) -> str | None:
    flags = arguments.flags
    file, repository, named = (flags.pop(name, None) for name in ("hf-file", "hf-repo", "model"))
    from_hub = f"{repository}:{file}" if file and repository else repository
    return arguments.positional or (str(from_hub or named) if from_hub or named else None)
