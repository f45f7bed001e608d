"""`tuner import`'s reader: tells Python, shell and YAML apart, and finds the deployments in a text."""

import html
import os
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import BadInput, NoLaunchCommand
from tuner.core.text import decoded
from tuner.deploy.config_file import merge_config_file
from tuner.deploy.deployment import Deployment, Surroundings
from tuner.deploy.formats.document import YamlDocument
from tuner.deploy.formats.format import found_by
from tuner.deploy.formats.kubernetes import config_maps
from tuner.deploy.formats.registry import FORMATS
from tuner.deploy.importing.files import Files
from tuner.deploy.importing.in_container import anchor_paths
from tuner.deploy.python_program import deployments_in_python
from tuner.deploy.shell.benchmarks import with_clients_attached
from tuner.deploy.shell.launches import launches_in_shell
from tuner.deploy.shell.script import SHEBANG
from tuner.deploy.shell.startup_files import as_shell
from tuner.engines.registry import ENGINES
from tuner.spec.document import MAX_BYTES, Document, parse_document
from tuner.spec.env_files import dotenv_in

# Top-level keys, and all that is indented under them. A line of prose ends it.
# A key or an item after a tab does not, or else the rest would be lost where it should be refused.
_YAML_BLOCK = re.compile(
    r"^(?P<indent> *)(?:- )?[\w-]+:(?: .*)?(?:\n|\Z)"
    r"(?:(?:(?P=indent)(?:[ #].*|(?:\t[ \t]*)?(?:- .*|[\w.-]+:(?: .*)?)))?\n)*",
    re.MULTILINE | re.ASCII,
)
_OF_CONTAINERS = re.compile(r"^[ \t-]*(image|services|containers):", re.MULTILINE)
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
        hint = " To paste a command, give - and then paste it." if " " in origin else ""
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
    text = _cleaned(text)
    devices, nodes = _slurm_count(_SLURM_DEVICES, text), _slurm_count(_SLURM_NODES, text)
    known = {**_slurm_variables(devices, nodes), **env}
    files = Files(folder)
    found = _found_in(text, origin, Surroundings(files, known=known, arguments=args))
    if not found:
        raise NoLaunchCommand(f"{origin}: {_why_nothing(text)}")
    found = _with_their_load(found)
    dotenv = dotenv_in(folder)
    for deployment in found:
        deployment.max_devices = deployment.max_devices or devices
        deployment.max_nodes = deployment.max_nodes or nodes
        deployment.notes += _overrides_beside(text, origin, files)
        deployment.dotenv = dotenv
        anchor_paths(deployment, folder or Path())
        merge_config_file(deployment)
    return found


def _cleaned(text: str) -> str:
    """Without what a terminal, a web page or Windows adds."""
    text = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", text)).replace("\u00a0", " ")
    if "&quot;" in text or "&#39;" in text:
        text = html.unescape(text)
    return text + "\n"


def _slurm_count(option: re.Pattern[str], text: str) -> int | None:
    found = option.search(text)
    return int(found[1]) if found else None


def _slurm_variables(devices: int | None, nodes: int | None) -> dict[str, str]:
    variables: dict[str, str] = {}
    if devices:
        variables |= dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), str(devices))
    if nodes:
        variables |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(nodes))
    return variables


def _found_in(text: str, origin: str, around: Surroundings) -> list[Deployment]:
    found = deployments_in_python(text, dict(around.known), around.arguments or (), around.files)
    if not found and (SHEBANG.match(text) or _WRITES_A_FILE.search(text)):
        found = launches_in_shell(text, around, scans=False)
    return found or _in_documents_and_text(text, origin, around)


def _with_their_load(found: list[Deployment]) -> list[Deployment]:
    """Those off a script's assumed path come last, and take the load of the first that is on it."""
    assumed = with_clients_attached([each for each in found if not each.condition])
    others = [each for each in found if each.condition and not each.is_client]
    if assumed:
        others = [replace(each, workload=assumed[0].workload, slo=assumed[0].slo) for each in others]
    return assumed + others


def _overrides_beside(text: str, origin: str, files: Files) -> list[str]:
    if "services:" not in text:
        return []
    names = (f"{Path(origin).stem}.override.{ending}" for ending in ("yaml", "yml"))
    advice = "To import both, pipe `docker compose config` into `tuner import -`."
    return [f"{name} is not read, though Compose merges it. {advice}" for name in names if files.exists(name)]


def _in_documents_and_text(text: str, origin: str, around: Surroundings) -> list[Deployment]:
    blocks, broken = _yaml_blocks(text, origin)
    everything = [parsed.data for _, parsed in blocks]
    variables = {**dotenv_in(around.files.folder), **around.known}
    found: list[Deployment] = []
    taken: list[re.Match[str]] = []
    for block, parsed in blocks:
        document = YamlDocument(parsed.data, parsed.lines, everything, around.files, variables)
        if own := [deployment for _, deployment in found_by(FORMATS, document)]:
            found += own
            taken.append(block)
    if found:  # a script in a ConfigMap has been followed from the container that mounts it
        taken += [block for block, parsed in blocks if config_maps([parsed.data])]
    elif broken:
        raise broken
    for block in taken:
        text = text[: block.start()] + re.sub(r".", " ", block[0]) + text[block.end() :]
    in_text = launches_in_shell(as_shell(text, around.files), around)
    return sorted(found + in_text, key=lambda each: each.line) if found else in_text


def _yaml_blocks(text: str, origin: str) -> tuple[list[tuple[re.Match[str], Document]], BadInput | None]:
    """With the error of the first that was meant to be YAML and is not."""
    blocks = []
    broken = None
    for block in _YAML_BLOCK.finditer(text):
        if not any(re.search(each.keywords, block[0]) for each in FORMATS):
            continue
        padding = "\n" * text.count("\n", 0, block.start())  # keeps the line numbers
        try:
            blocks.append((block, parse_document(padding + textwrap.dedent(block[0]), origin)))
        except BadInput as error:
            if broken is None and _OF_CONTAINERS.search(block[0]):
                broken = error
    return blocks, broken


def _why_nothing(text: str) -> str:
    if not text.strip():
        return "is empty."
    if re.search(r"^model:", text, re.MULTILINE):
        return "holds no launch command. If it is a spec already, run it with `tuner run`."
    if re.search(r"^ *\t+[ -]*[\w.-]+:( |$)", text, re.MULTILINE):
        return "is not valid YAML. Indent with spaces, not tabs."
    if re.search(r"Traceback|\b(ERROR|INFO) \d\d-\d\d", text):
        return "holds no launch command. It looks like a log, which `tuner diagnose` reads."
    programs = ", ".join(f"`{' '.join(engine.command_line.program)}`" for engine in ENGINES.values())
    forms = f"{programs}, api_server, LLM(), container, deployment YAML or vLLM config"
    return f"holds no launch command: no {forms}."
