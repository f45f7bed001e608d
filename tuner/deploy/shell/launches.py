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

_MOST_NESTING = 3
_ONLY_IN_SCRIPTS = re.compile(
    r"\w\+=|\$\{\w+:?=|^[^\S\n]*(?:source|\.|echo|eval|cd|systemd-run) |&&|\|\|", re.MULTILINE
)
_FENCED = re.compile(
    r"^ *```(?:ba|z)?(?:sh|shell)? *\n(.*?)^ *``` *$|^ *```.*?^ *``` *$", re.MULTILINE | re.DOTALL
)


def launches_in_shell(text: str, around: Surroundings, *, scans: bool = True) -> list[Deployment]:
    found = _followed(text, around) or (_scanned(text, around) if scans else [])
    return [launch for each in found for launch in _resolved(each, around.depth)]


def launches_in_container(found: FoundContainer, depth: int = 0) -> list[Deployment]:
    container = replace(found.container, env_files=[])
    from_files: dict[str, str] = {}
    env_files: dict[str, dict[str, str]] = {}
    for name in found.container.env_files:
        path = os.path.normpath(f"{found.folder}/{name}" if name[:1] not in "/~" else name)
        if (variables := found.files.variables_in(path)) is None:
            container.env_files.append(name)
        elif path not in found.files.written:
            env_files[path] = variables
        from_files |= variables or {}
    container.env = from_files | container.env
    files = found.files.in_container(container.container.get("volumes", ()), container.files)
    around = Surroundings(files, container.env, arguments=[], line=found.line, depth=depth + 1)
    words = [*container.entrypoint, *container.arguments]
    launches = _in_words(words, around) if depth < _MOST_NESTING else []
    if not launches and (program := usual_program(container)):
        arguments = words[1:] if words[:1] in (["serve"], ["--server"], ["-s"]) else words
        launches = _in_words([*program, *arguments], replace(around, depth=_MOST_NESTING))
    launches = [replace(each, env_files=env_files | each.env_files) for each in launches]
    return [in_container(each, container, " ".join(words)) for each in launches]


def _in_words(words: list[str], around: Surroundings) -> list[Deployment]:
    script_flags = (n for n, word in enumerate(words[1:-1], 1) if re.fullmatch(r"-[a-z]{0,4}c", word))
    if words and words[0].endswith("sh") and (flag := next(script_flags, None)):
        return launches_in_shell(words[flag + 1], replace(around, arguments=words[flag + 3 :]))
    if len(words) == 1:  # people write a whole command as one item
        return launches_in_shell(words[0], around)
    found = launches_in_script('"$@"', replace(around, arguments=words)) if words else []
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
    servers = len(re.findall(f"(?m)^[^#\n]*?(?:{'|'.join(SERVERS.values())})", text))
    # Commands in a manual are alternatives, and one's exports need not hold for the next.
    is_pasted = not is_script and (servers > 1 or broken_continuation or looks_pasted(text))
    if is_pasted or parsed(mended).broken_line:
        return []
    found = launches_in_script(mended, around, trusts_any_wrapper=is_script)
    for each in found if broken_continuation else ():
        line = around.line or broken_continuation
        each.notes.append(f"Line {line}: a broken `\\` makes bash end a command early. It is read as one.")
    return found


def _scanned(text: str, around: Surroundings) -> list[Found]:
    found = launches_in_prose(text, around)
    for each in found if _is_script(text) else ():
        broken = parsed(text).broken_line
        each.sourced = re.findall(r"(?:^|[;&\n])[^\S\n]*(?:source|\.) +([\w/.-]+)", text)
        why = (
            f"Line {broken} is not valid bash"
            if broken
            else "The script could not be followed to this command"
        )
        each.notes.insert(0, f"{why}, so branches, functions and `+=` are not followed. Check the flags.")
    return found


def _is_script(text: str) -> bool:
    return bool(SHEBANG.match(text) or _ONLY_IN_SCRIPTS.search(text) or parsed(text).has_control_flow)


def _fenced(text: str) -> str:
    """The shell blocks of a Markdown text, on their own lines."""
    code = ""
    for block in (each for each in _FENCED.finditer(text) if each[1]):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code
