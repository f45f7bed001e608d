"""Finds launch commands in shell text and in the prose around it, with the variables that they get."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tuner.commands.importing.arguments import Arguments, read_arguments
from tuner.commands.importing.benchmarks import BENCHMARK_FLAGS, as_benchmark
from tuner.commands.importing.in_container import in_container, usual_program
from tuner.commands.importing.launch import FoundLaunch
from tuner.commands.importing.words import expand, read_word, words_from
from tuner.engines.engine import Engine
from tuner.engines.registry import ENGINES, VLLM
from tuner.spec.docker_run import DockerRun, read_docker_run

_PATH = r"(?:[\w.~${}/+-]{0,300}/)?"
_SPACE = r"(?:[^\S\n]|\\\s)\s*"
SERVERS = {name: e.command_line.in_script.replace("{SPACE}", _SPACE) for name, e in ENGINES.items()}
_ANY_SERVER = "|".join(SERVERS.values())
_START = re.compile(
    rf"""(?<![\w./~$-])(?:
      (?P<export>export[ ]+)?(?P<variable>[A-Za-z_]\w{{0,100}})=
    | (?P<exports>export|unset)[ ]+(?P<name>[A-Za-z_]\w*)
    | (?P<docker>(?:docker|podman|nerdctl)(?:[ ]+container)?[ ]+run\b)
    | (?P<client>{_PATH}vllm[ ]+bench[ ]+serve|(?:{_PATH}|vllm_utils\.)benchmark_serving(?:\.py)?)
    | (?P<offline>{_PATH}vllm[ ]+bench[ ]+(?:latency|throughput)|vllm_utils\.benchmark_test
        |{_PATH}benchmark_(?:latency|throughput)\.py)
    | (?P<server>{_PATH}(?:{_ANY_SERVER}))
    )(?:(?<==)|(?![\w/.-]))""",
    re.VERBOSE | re.ASCII,
)
# What may stand between a variable's assignment and the command that it is for.
_WRAPPERS = re.compile(
    r"(?:[^\S\n]|\\\s*|(?:nohup|env|sudo|exec|time|setsid|uv run|taskset|numactl|stdbuf)\b[^\n;&"
    r"|=]{0,80}?(?:=\S+)*)*"
)
_COMMENT = re.compile(r"(?:^|\s)#")
_MOST_NESTING = 3
# A block that sets this many of the variables again, and most of them, starts afresh.
_RESTATED = 3


def launches_in_shell(text: str, env: Mapping[str, str] = {}, depth: int = 0) -> list[FoundLaunch]:
    """`# vllm serve` was commented out, unless there is no other command: then # is root's prompt."""
    live = list(_Script(text, env, depth, reads_comments=False).launches())
    return live or list(_Script(text, env, depth, reads_comments=True).launches())


def launches_in_container(container: DockerRun, line: int, depth: int = 0) -> list[FoundLaunch]:
    words = [*container.entrypoint, *container.arguments]
    script_flags = (i for i, word in enumerate(words[1:-1], 1) if re.fullmatch(r"-\w{0,3}c", word))
    shell = next(script_flags, 0) if words and words[0].endswith("sh") else 0  # where `sh -c` has its -c
    script = words[shell + 1] if shell else " ".join(map(_quoted, words))
    found = launches_in_shell(script, container.env, depth + 1) if depth < _MOST_NESTING else []
    if not found and not shell and (program := usual_program(container)):
        arguments = words[1:] if words[:1] in (["serve"], ["--server"], ["-s"]) else words
        found = launches_in_shell(" ".join([program, *map(_quoted, arguments)]), container.env, _MOST_NESTING)
    return [in_container(replace(each, line=line), container, script if shell else "") for each in found]


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w./=:,+@-]+", word) else shlex.quote(word)


class _Script:
    def __init__(self, text: str, env: Mapping[str, str], depth: int, *, reads_comments: bool) -> None:
        self._text, self._depth, self._reads_comments = text, depth, reads_comments
        self._variables = {"HOME": "~", **env}
        self._exported, self._just_exported = set(env), set[str]()
        self._prefix: dict[str, str] = {}
        self._prefix_end, self._is_exporting = 0, False
        self._line, self._counted_to = 1, 0

    def launches(self) -> Iterator[FoundLaunch]:
        at = 0
        while start := _START.search(self._text, at):
            self._line += self._text.count("\n", self._counted_to, start.start())
            self._counted_to, at = start.start(), start.end()
            before = self._text[max(0, start.start() - 300) : start.start()].rpartition("\n")[2]
            if _COMMENT.search(before) and not self._reads_comments:
                continue
            gap = self._text[self._prefix_end : start.start()].removesuffix('"')
            if len(gap) > 200 or not _WRAPPERS.fullmatch(gap):
                self._variables |= self._prefix
                self._prefix, self._is_exporting = {}, False
            if start["variable"]:
                at = self._assign(start)
                yield from self._command_in_variable(start["variable"])
            elif start["exports"] == "export":
                self._just_exported.add(start["name"])
            elif start["exports"]:
                self._variables.pop(start["name"], None)
            else:
                found, at = self._command(start)
                yield from found

    def _assign(self, start: re.Match[str]) -> int:
        known = self._variables | self._prefix
        if array := re.compile(r"\(((?:[^()]|\([^()]*\))*)\)").match(self._text, start.end()):
            value, end = expand(re.sub(r"(?m)(^|\s)#.*", "", array[1]), known), array.end()
        else:
            value, end, *_ = read_word(self._text, start.end(), known)
        self._is_exporting = self._is_exporting or bool(start["export"])
        (self._variables if self._is_exporting else self._prefix)[start["variable"]] = value
        if self._is_exporting:
            self._just_exported.add(start["variable"])
        self._prefix_end = end
        return end

    def _command_in_variable(self, name: str) -> Iterator[FoundLaunch]:
        value = (self._variables | self._prefix)[name]
        if self._depth < _MOST_NESTING and re.search(r"(serve|server) +\S", value):
            exported = {name: self._variables[name] for name in self._just_exported & self._variables.keys()}
            for found in launches_in_shell(value, exported, _MOST_NESTING):
                yield replace(found, line=self._line)

    def _command(self, start: re.Match[str]) -> tuple[list[FoundLaunch], int]:
        words = words_from(self._text, start.end(), self._prefix | self._variables)
        if start["docker"]:
            taken = list(words)
            container, known = read_docker_run(word.text for word in taken), self._variables | self._prefix
            # `-e NAME` passes the shell's own.
            container.env |= {
                n: known[n] for n, v in container.env.items() if v == f"${{{n}}}" and n in known
            }
            container.container |= {"runtime": "podman"} if start["docker"].startswith("podman") else {}
            self._prefix, end = {}, taken[-1].end if taken else start.end()
            return launches_in_container(container, self._line, self._depth), end
        kinds = (name for name, pattern in SERVERS.items() if re.search(f"(?:{pattern})$", start[0]))
        engine, is_benchmark = ENGINES[next(kinds, VLLM.name)], not start["server"]
        catalog = {**engine.command_line.known_flags, **(BENCHMARK_FLAGS if is_benchmark else {})}
        arguments = read_arguments(words, start.end(), catalog, engine)
        if not _is_a_command(arguments, is_benchmark):
            return [], start.end()
        model = _model(arguments)
        launch = FoundLaunch(self._line, engine.name, None, model, arguments.flags, notes=arguments.notes)
        if is_benchmark:
            launch = as_benchmark(launch, is_client=bool(start["client"]))
        else:
            launch.command = _program(expand(start[0], self._variables), engine)
        if not launch.is_client:
            launch.env = self._environment(launch.notes)
        launch.model = launch.model or launch.env.pop(engine.command_line.model_variable, None)
        self._prefix = {}
        return [launch], arguments.end

    def _environment(self, notes: list[str]) -> dict[str, str]:
        restated = self._exported & self._just_exported
        if len(restated) >= max(_RESTATED, len(self._exported) / 2):
            if dropped := ", ".join(sorted(self._exported - restated)):
                notes.append(f"Left out, since only an earlier block of exports sets them: {dropped}.")
            self._exported = set()
        self._exported, self._just_exported = self._exported | self._just_exported, set()
        exported = {name: value for name, value in self._variables.items() if name in self._exported}
        return exported | self._prefix


def _is_a_command(arguments: Arguments, is_benchmark: bool) -> bool:
    """Prose also says "vllm serve"."""
    if arguments.flags.keys() & {"help", "version"}:
        return False
    if arguments.flags or is_benchmark:
        return bool(arguments.flags)
    model = arguments.positional or ""
    return bool(re.search(r"[/\[<$]|\d", model) or (model.isidentifier() and not arguments.ends_in_prose))


def _model(arguments: Arguments) -> str | None:
    flags = arguments.flags
    file, repository, named = (flags.pop(name, None) for name in ("hf-file", "hf-repo", "model"))
    from_hub = f"{repository}:{file}" if file and repository else repository
    return arguments.positional or (str(from_hub or named) if from_hub or named else None)


def _program(typed: str, engine: Engine) -> list[str] | None:
    words = typed.replace('"', "").replace("\\", " ").split()
    return None if tuple(words) == engine.command_line.program else [word for word in words if word != "-u"]
