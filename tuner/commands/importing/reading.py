"""Tells what kind of text was pasted, and finds the launches in it."""

import html
import json
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.commands.importing.benchmarks import is_vllm_flag, with_clients_attached
from tuner.commands.importing.containers import ConfigMaps, config_maps, containers_in
from tuner.commands.importing.in_container import anchor_volumes
from tuner.commands.importing.interpolation import dotenv_in, interpolated
from tuner.commands.importing.launch import FoundLaunch
from tuner.commands.importing.shell import launches_in_container, launches_in_shell
from tuner.core.errors import BadInput
from tuner.core.text import decoded
from tuner.engines.registry import ENGINES, VLLM
from tuner.spec.container import ContainerSection
from tuner.spec.document import MAX_BYTES, Document, parse_document, read_document

# Top-level keys, and all that is indented under them. A line of prose ends it.
_YAML_BLOCK = re.compile(
    r"^(?P<indent> *)(?:- )?[\w-]+:(?: .*)?(?:\n|\Z)(?:(?:(?P=indent)(?:[ #].*|- .*|[\w.-]+:(?: .*)?))?\n)*",
    re.MULTILINE | re.ASCII,
)
_OF_CONTAINERS = re.compile(r"^[ -]*(image|services|containers):", re.MULTILINE)
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff\x00\x1a]|\x1b\\[[\\d;]*m")
_COMMAND = re.compile(r"^ *(?:ExecStart *= *[-@+!]*|command *= *(?![\"'(]))", re.MULTILINE)
_VARIABLES = re.compile(r"^ *(?:[Ee]nvironment *= *|ENV +)((?:.*\\\n)*.*)$", re.MULTILINE)
_ASSIGNMENT = re.compile(r'"(\w+)=([^"]*)"|(\w+)=(?:"([^"]*)"|([^\s"]*?)(?=,\w+=|\s|$))|^(\w+) +(.+)')
_EXEC_FORM = re.compile(r"^(ENTRYPOINT|CMD) +(\[[^\]]*\])", re.MULTILINE)


def launches_in_file(file: str | os.PathLike[str]) -> list[FoundLaunch]:
    is_stdin = file == "-"
    origin = "standard input" if is_stdin else str(file)
    try:
        with open(sys.stdin.fileno() if is_stdin else file, "rb", closefd=not is_stdin) as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        hint = " To paste a command, give - and then paste it." * (" " in origin)
        raise BadInput(f"{origin[:200]}: can't be read: {error.strerror}.{hint}") from None
    text = decoded(raw, origin) if len(raw) <= MAX_BYTES else " " * len(raw)  # refused by its length
    return launches_in(text, origin, Path() if is_stdin else Path(file).parent)


def launches_in(text: str, origin: str = "the text", folder: Path | None = None) -> list[FoundLaunch]:
    """A file that `--config` names is read only where a `folder` is given to look in."""
    if len(text) > MAX_BYTES:
        advice = "Keep the part with the command; for a log, use `tuner diagnose`."
        raise BadInput(f"{origin}: is over 1 MB. {advice}")
    text = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", text)).replace("\u00a0", " ")
    text = html.unescape(text) if "&quot;" in text or "&#39;" in text else text
    found: list[FoundLaunch] = []
    rest = text = text + "\n"
    documents, broken = _yaml_blocks(text, origin)
    maps = config_maps(document.data for _, document in documents)
    for block, document in documents:
        document.data = interpolated(document.data, dotenv_in(folder))
        if in_yaml := list(_in_yaml(document, maps)):
            found += in_yaml
            rest = rest[: block.start()] + re.sub(r".", " ", block[0]) + rest[block.end() :]
    if broken and not found:
        raise broken
    found += launches_in_shell(_as_shell(rest))
    found = with_clients_attached(sorted(found, key=lambda launch: launch.line))
    if not found:
        raise BadInput(f"{origin}: {_why_nothing(text)}")
    for launch in found:
        anchor_volumes(launch, folder or Path())
        _merge_config_file(launch, folder)
    return found


def _yaml_blocks(text: str, origin: str) -> tuple[list[tuple[re.Match[str], Document]], BadInput | None]:
    """With the error of one that was meant to be YAML and is not."""
    documents, broken = [], None
    for block in _YAML_BLOCK.finditer(text):
        of_containers = _OF_CONTAINERS.search(block[0])
        if of_containers or re.search("model|-parallel|max|gpu|ConfigMap", block[0]):
            padding = "\n" * text.count("\n", 0, block.start())  # keeps the line numbers
            try:
                documents.append((block, parse_document(padding + textwrap.dedent(block[0]), origin)))
            except BadInput as error:
                broken = broken or (error if of_containers else None)
    return documents, broken


def _in_yaml(document: Document, maps: ConfigMaps) -> Iterator[FoundLaunch]:
    first_line = min(document.lines.values(), default=1)
    for container, place in containers_in(document.data, maps):
        yield from launches_in_container(container, document.lines.get(place, first_line))
    flags = _config_flags(document.data)
    are_flags = sum(map(is_vllm_flag, flags)) > max(1, len(flags) / 2)
    if are_flags and not flags.keys() & {"engine", "workload", "services"}:
        model = flags.pop("model", None)
        yield FoundLaunch(first_line, model=model and str(model), flags=flags)


def _config_flags(data: Any) -> dict[str, Any]:
    entries = data.items() if isinstance(data, dict) else ()
    spelt = ((key.partition("."), value) for key, value in entries if value is not None)
    return {head.lstrip("-").replace("_", "-") + dot + keys: value for (head, dot, keys), value in spelt}


def _merge_config_file(launch: FoundLaunch, folder: Path | None) -> None:
    if launch.kind != VLLM.name or (name := launch.flags.get("config")) is None:
        return
    own = {flag: value for flag, value in launch.flags.items() if flag != "config"}
    volumes = ContainerSection.model_construct(volumes=launch.container.get("volumes", []))
    path = folder and folder / os.path.expanduser(volumes.path_outside(str(name)) or str(name))
    from_file = _config_flags(read_document(path).data) if path and os.path.isfile(path) else {}
    if not from_file:
        launch.notes.append(f"{name} was not found. Copy its entries into engine.flags.")
    model = from_file.pop("model", None)
    launch.model, launch.flags = launch.model or (model and str(model)), from_file | own


def _why_nothing(text: str) -> str:
    if not text.strip():
        return "is empty."
    if re.search(r"^model:", text, re.MULTILINE):
        return "holds no launch command. If it is a spec already, run it with `tuner run`."
    if re.search(r"^\t+[ -]*image:", text, re.MULTILINE):
        return "is not valid YAML. Indent with spaces, not tabs."
    if re.search(r"Traceback|\b(ERROR|INFO) \d\d-\d\d", text):
        return "holds no launch command. It looks like a log, which `tuner diagnose` reads."
    programs = ", ".join(f"`{' '.join(engine.command_line.program)}`" for engine in ENGINES.values())
    forms = f"{programs}, api_server, docker run, Compose or Kubernetes YAML, or vLLM config"
    return f"holds no launch command: no {forms}."


def _as_shell(text: str) -> str:
    """Rewrites systemd units, supervisor files and Dockerfiles as shell text, line for line."""
    # Their variables hold wherever in the file they stand.
    found = (match.groups() for lines in _VARIABLES.findall(text) for match in _ASSIGNMENT.finditer(lines))
    pairs = ([part for part in groups if part is not None] for groups in found)
    exports = "".join(f'export {name}="{value}"; ' for name, value in pairs)
    text = _COMMAND.sub("", _VARIABLES.sub(lambda match: "\n" * match[0].count("\n"), text))
    program = ["vllm", "serve"] if re.search(r"^FROM \S*vllm", text, re.MULTILINE) else []
    programs = [engine.command_line.program[0] for engine in ENGINES.values()]
    has_arguments = any(form == "CMD" for form, _ in _EXEC_FORM.findall(text))

    def spelt_out(match: re.Match[str]) -> str:
        nonlocal program
        try:
            words = [str(word) for word in json.loads(match[2].replace("\\\n", " "))]
        except ValueError:
            return match[0]
        if match[1] == "ENTRYPOINT":
            program, words = words, []
        starts_itself = any(name in word for name in programs for word in words[:3] if "=" not in word)
        command = shlex.join(words if starts_itself else [*program, *words])
        return ("" if has_arguments and not words else command) + "\n" * match[0].count("\n")

    return exports + _EXEC_FORM.sub(spelt_out, text)
