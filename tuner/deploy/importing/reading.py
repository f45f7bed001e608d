"""Tells what kind of text was pasted, and finds the launches in it."""

import html
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.text import decoded
from tuner.deploy.deployment import Deployment, FoundContainer, Surroundings
from tuner.deploy.importing.containers import ConfigMaps, config_maps, container_of_entry, containers_in
from tuner.deploy.importing.files import Files
from tuner.deploy.importing.in_container import anchor_paths
from tuner.deploy.importing.interpolation import dotenv_in, interpolated
from tuner.deploy.importing.platforms import PlatformContainer, deployments_in
from tuner.deploy.importing.python import deployments_in_python
from tuner.deploy.shell.benchmarks import is_vllm_flag, with_clients_attached
from tuner.deploy.shell.launches import launches_in_container, launches_in_shell
from tuner.deploy.shell.script import SHEBANG
from tuner.deploy.shell.units import as_shell
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.spec.document import MAX_BYTES, Document, parse_document

# Top-level keys, and all that is indented under them. A line of prose ends it.
_YAML_BLOCK = re.compile(
    r"^(?P<indent> *)(?:- )?[\w-]+:(?: .*)?(?:\n|\Z)(?:(?:(?P=indent)(?:[ #].*|- .*|[\w.-]+:(?: .*)?))?\n)*",
    re.MULTILINE | re.ASCII,
)
_OF_CONTAINERS = re.compile(r"^[ -]*(image|services|containers):", re.MULTILINE)
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff\x00\x1a]|\x1b\\[[\\d;]*m")
_WRITES_A_FILE = re.compile(r"^(?:sudo )?(?:cat|tee) .*<<", re.MULTILINE)
_SLURM_NODES = re.compile(r"^#SBATCH +(?:--nodes[= ]|-N ?)(\d{1,4})\b", re.MULTILINE)
_SLURM_DEVICES = re.compile(
    r"^#SBATCH +(?:--gres[= ]gpu:|--gpus(?:-per-node)?[= ]|-G ?)(?:\w+:)?(\d+)\b", re.MULTILINE
)


def launches_in_file(
    file: str | os.PathLike[str], env: Mapping[str, str] = {}, args: Sequence[str] | None = None
) -> list[Deployment]:
    is_stdin = file == "-"
    origin = "standard input" if is_stdin else str(file)
    try:
        with open(sys.stdin.fileno() if is_stdin else file, "rb", closefd=not is_stdin) as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        hint = " To paste a command, give - and then paste it." * (" " in origin)
        raise BadInput(f"{origin[:200]}: can't be read: {error.strerror}.{hint}") from None
    text = decoded(raw, origin) if len(raw) <= MAX_BYTES else " " * len(raw)  # refused by its length
    return launches_in(text, origin, Path() if is_stdin else Path(file).parent, env, args)


def launches_in(
    text: str,
    origin: str = "the text",
    folder: Path | None = None,
    env: Mapping[str, str] = {},
    args: Sequence[str] | None = None,
) -> list[Deployment]:
    """Other files are read only where a `folder` is given. `env` and `args` are what it is run with."""
    if len(text) > MAX_BYTES:
        advice = "Keep the part with the command; for a log, use `tuner diagnose`."
        raise BadInput(f"{origin}: is over 1 MB. {advice}")
    text = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", text)).replace("\u00a0", " ")
    text = html.unescape(text) if "&quot;" in text or "&#39;" in text else text
    text += "\n"
    devices, nodes = (
        int(count[1]) if (count := each.search(text)) else None for each in (_SLURM_DEVICES, _SLURM_NODES)
    )
    known = dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), str(devices)) if devices else {}
    known |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(nodes)) if nodes else {}
    known |= env
    around = Surroundings(Files(folder), known=known, arguments=args)
    in_python = deployments_in_python(text, known, args or ())
    found = [launch for each in in_python for launch in _deployed(each, int(each.place[0]), {}, around.files)]
    if not found and (SHEBANG.match(text) or _WRITES_A_FILE.search(text)):
        found = launches_in_shell(text, around, scans=False)
    found = found or _in_documents_and_text(text, origin, around)
    if not found:
        raise BadInput(f"{origin}: {_why_nothing(text)}")
    assumed = with_clients_attached([each for each in found if not each.condition])
    load = {"workload": assumed[0].workload, "slo": assumed[0].slo} if assumed else {}
    found = assumed + [replace(each, **load) for each in found if each.condition and not each.is_client]  # type: ignore[arg-type]
    dotenv = dotenv_in(folder)
    for launch in found:
        launch.max_devices, launch.max_nodes = launch.max_devices or devices, launch.max_nodes or nodes
        launch.notes += _overrides_beside(text, origin, around.files)
        launch.dotenv = dotenv
        anchor_paths(launch, folder or Path())
        merge_config_file(launch)
    return found


def _overrides_beside(text: str, origin: str, files: Files) -> list[str]:
    names = (f"{Path(origin).stem}.override.{ending}" for ending in ("yaml", "yml") if "services:" in text)
    advice = "To import both, pipe `docker compose config` into `tuner import -`."
    return [f"{name} is not read, though Compose merges it. {advice}" for name in names if files.exists(name)]


def _in_documents_and_text(text: str, origin: str, around: Surroundings) -> list[Deployment]:
    found: list[Deployment] = []
    taken: list[re.Match[str]] = []
    documents, broken = _yaml_blocks(text, origin)
    everything = [document.data for _, document in documents]
    for block, document in documents:
        document.data = interpolated(document.data, dotenv_in(around.files.folder) | dict(around.known))
        found += (in_yaml := list(_in_yaml(document, everything, around.files)))
        taken += [block] * bool(in_yaml)
    # A script in a ConfigMap has been followed from the container that mounts it.
    taken += [block for block, document in documents if found and config_maps([document.data])]
    for block in taken:
        text = text[: block.start()] + re.sub(r".", " ", block[0]) + text[block.end() :]
    if broken and not found:
        raise broken
    in_text = launches_in_shell(as_shell(text, around.files), around)
    return sorted(found + in_text, key=lambda launch: launch.line) if found else in_text


def _yaml_blocks(text: str, origin: str) -> tuple[list[tuple[re.Match[str], Document]], BadInput | None]:
    """With the error of one that was meant to be YAML and is not."""
    documents, broken = [], None
    for block in _YAML_BLOCK.finditer(text):
        of_containers = _OF_CONTAINERS.search(block[0])
        if of_containers or re.search("model|-parallel|max|gpu|ConfigMap|(?m:^run:)", block[0]):
            padding = "\n" * text.count("\n", 0, block.start())  # keeps the line numbers
            try:
                documents.append((block, parse_document(padding + textwrap.dedent(block[0]), origin)))
            except BadInput as error:
                broken = broken or (error if of_containers else None)
    return documents, broken


def _in_yaml(document: Document, everything: list[Any], files: Files) -> Iterator[Deployment]:
    first_line, maps = min(document.lines.values(), default=1), config_maps(everything)
    if deployments := deployments_in(document.data, everything):
        for each in deployments:
            yield from _deployed(each, document.lines.get(each.place, first_line), maps, files)
        return
    for container, place in containers_in(document.data, maps):
        yield from launches_in_container(
            FoundContainer(document.lines.get(place, first_line), container, files=files)
        )
    flags = _config_flags(document.data)
    are_flags = sum(map(is_vllm_flag, flags)) > max(1, len(flags) / 2)
    if are_flags and not flags.keys() & {"engine", "workload", "services"}:
        model = flags.pop("model", None)
        yield Deployment(first_line, model=model and str(model), flags=flags)


def _deployed(
    deployment: PlatformContainer, line: int, maps: ConfigMaps, files: Files
) -> Iterator[Deployment]:
    container = container_of_entry(dict(deployment.container), maps, None)
    if str(deployment.devices).isdigit():
        container.device_count = int(deployment.devices) or None
    container.arguments += ["--model", ""] * (
        container.arguments == list(DEFAULT_ENGINE.command_line.program)
    )
    for launch in launches_in_container(FoundContainer(line, container, files=files)):
        launch.max_nodes = int(deployment.nodes) if str(deployment.nodes).isdigit() else None
        given = {name.removeprefix("no-") for name in launch.flags}
        flags = {name: value for name, value in deployment.flags.items() if name not in given} | launch.flags
        yield replace(
            launch,
            model=launch.model or deployment.model,
            flags=flags,
            notes=[*deployment.notes, *launch.notes],
        )


def _config_flags(data: Any) -> dict[str, Any]:
    entries = data.items() if isinstance(data, dict) else ()
    spelt = ((key.partition("."), value) for key, value in entries if value is not None)
    return {head.lstrip("-").replace("_", "-") + dot + keys: value for (head, dot, keys), value in spelt}


def merge_config_file(launch: Deployment) -> None:
    if launch.kind != DEFAULT_ENGINE.name or (name := launch.flags.get("config")) is None:
        return
    own = {flag: value for flag, value in launch.flags.items() if flag != "config"}
    text = launch.config or launch.files.read(str(name))
    from_file = _config_flags(parse_document(text, str(name)).data) if text else {}
    if not from_file:
        launch.notes.append(f"{name} was not found. Copy its entries into engine.flags.")
        launch.lacks_settings = True
    model = from_file.pop("model", None)
    launch.model, launch.flags = launch.model or (model and str(model)), from_file | own


def _why_nothing(text: str) -> str:
    if not text.strip():
        return "is empty."
    if re.search(r"^model:", text, re.MULTILINE):
        return "holds no launch command. If it is a spec already, run it with `tuner run`."
    if re.search(r"^\t+[ -]*(image|model\w*|args|command):", text, re.MULTILINE):
        return "is not valid YAML. Indent with spaces, not tabs."
    if re.search(r"Traceback|\b(ERROR|INFO) \d\d-\d\d", text):
        return "holds no launch command. It looks like a log, which `tuner diagnose` reads."
    programs = ", ".join(f"`{' '.join(engine.command_line.program)}`" for engine in ENGINES.values())
    forms = f"{programs}, api_server, LLM(), container, deployment YAML or vLLM config"
    return f"holds no launch command: no {forms}."
