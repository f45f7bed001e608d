"""Finds the launches in a shell text or a container: by following it as a script, or else by scanning it."""

import os
import re
from dataclasses import replace

from tuner.deploy.deployment import Deployment, Found, FoundContainer, Surroundings
from tuner.deploy.importing.in_container import in_container, usual_program
from tuner.deploy.shell.bash.parser import parsed, with_continuations_mended
from tuner.deploy.shell.pasted import looks_pasted
from tuner.deploy.shell.programs import SERVERS
from tuner.deploy.shell.prose import launches_in_prose
from tuner.deploy.shell.script import SHEBANG, launches_in_script
from tuner.spec.docker_run import DockerRun

_MOST_NESTING = 3
_ONLY_IN_SCRIPTS = re.compile(
    r"\w\+=|\$\{\w+:?=|^[^\S\n]*(?:source|\.|echo|eval|cd|systemd-run) |&&|\|\|", re.MULTILINE
)
_LINE_WITH_A_SERVER = re.compile(rf"^[^#\n]*?(?:{'|'.join(SERVERS.values())})", re.MULTILINE)
_SOURCED = re.compile(r"(?:^|[;&\n])[^\S\n]*(?:source|\.) +([\w/.-]+)")
_FENCED = re.compile(
    r"^ *```(?:ba|z)?(?:sh|shell)? *\n(.*?)^ *``` *$|^ *```.*?^ *``` *$", re.MULTILINE | re.DOTALL
)


def launches_in_shell(text: str, around: Surroundings, *, scans: bool = True) -> list[Deployment]:
    found = _followed(text, around)
    if scans and not found:
        found = _scanned(text, around)
    return [launch for each in found for launch in _resolved(each, around.depth)]


def launches_in_container(found: FoundContainer, depth: int = 0) -> list[Deployment]:
    container, env_files = _with_env_files_read(found)
    files = found.files.in_container(container.container.get("volumes", ()), container.files)
    around = Surroundings(files, container.env, arguments=[], line=found.line, depth=depth + 1)
    words = [*container.entrypoint, *container.arguments]
    launches = _in_words(words, around) if depth < _MOST_NESTING else []
    if not launches and (program := usual_program(container)):
        arguments = words[1:] if words[:1] in (["serve"], ["--server"], ["-s"]) else words
        launches = _in_words([*program, *arguments], replace(around, depth=_MOST_NESTING))
    launches = [replace(each, env_files=env_files | each.env_files) for each in launches]
    return [in_container(each, container, " ".join(words)) for each in launches]


def _with_env_files_read(found: FoundContainer) -> tuple[DockerRun, dict[str, dict[str, str]]]:
    """The container lists only those that could not be read. Also gives what the user's own files hold."""
    missing = []
    from_files: dict[str, str] = {}
    env_files: dict[str, dict[str, str]] = {}
    for name in found.container.env_files:
        path = os.path.normpath(f"{found.folder}/{name}" if name[:1] not in "/~" else name)
        variables = found.files.variables_in(path)
        if variables is None:
            missing.append(name)
            continue
        from_files |= variables
        if path not in found.files.written:
            env_files[path] = variables
    return replace(found.container, env_files=missing, env=from_files | found.container.env), env_files


def _in_words(words: list[str], around: Surroundings) -> list[Deployment]:
    if not words:
        return []
    if words[0].endswith("sh"):
        for place, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-z]{0,4}c", word):  # sh -c SCRIPT NAME ARGUMENT...
                return launches_in_shell(words[place + 1], replace(around, arguments=words[place + 3 :]))
    if len(words) == 1:  # people write a whole command as one item
        return launches_in_shell(words[0], around)
    found = launches_in_script('"$@"', replace(around, arguments=words))
    return [launch for each in found for launch in _resolved(each, around.depth)]


def _resolved(found: Found, depth: int) -> list[Deployment]:
    if isinstance(found, Deployment):
        return [found]
    return [
        replace(each, notes=[*found.notes, *each.notes], condition=each.condition or found.condition)
        for each in launches_in_container(found, depth)
    ]


def _followed(text: str, around: Surroundings) -> list[Found]:
    code = _fenced(text)
    if code.strip() and _is_script(code) and not launches_in_prose(_FENCED.sub("", text), around):
        return _followed(code, around)
    is_script = _is_script(text)
    mended, broken_continuation = with_continuations_mended(text)
    servers = len(_LINE_WITH_A_SERVER.findall(text))
    # Commands in a manual are alternatives, and one's exports need not hold for the next.
    is_pasted = not is_script and (servers > 1 or broken_continuation or looks_pasted(text))
    if is_pasted or parsed(mended).broken_line:
        return []
    found = launches_in_script(mended, around, trusts_any_wrapper=is_script)
    if broken_continuation:
        line = around.line or broken_continuation
        note = f"Line {line}: a broken `\\` makes bash end a command early. It is read as one."
        for each in found:
            each.notes.append(note)
    return found


def _scanned(text: str, around: Surroundings) -> list[Found]:
    found = launches_in_prose(text, around)
    if not found or not _is_script(text):
        return found
    broken = parsed(text).broken_line
    why = f"Line {broken} is not valid bash" if broken else "The script could not be followed to this command"
    sourced = _SOURCED.findall(text)
    for each in found:
        each.sourced = sourced
        each.notes.insert(0, f"{why}, so branches, functions and `+=` are not followed. Check the flags.")
    return found


def _is_script(text: str) -> bool:
    return bool(SHEBANG.match(text) or _ONLY_IN_SCRIPTS.search(text) or parsed(text).has_control_flow)


def _fenced(text: str) -> str:
    """The shell blocks of a Markdown text, on their own lines."""
    blocks, at = [], 0
    for block in _FENCED.finditer(text):
        if block[1]:
            blocks.append("\n" * text.count("\n", at, block.start(1)) + block[1])
            at = block.end(1)
    return "".join(blocks)
