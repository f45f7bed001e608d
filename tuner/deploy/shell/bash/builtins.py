"""The commands that change the shell itself. One that gives None is treated as any other program."""

import posixpath
import re
from collections.abc import Callable
from itertools import zip_longest
from typing import TYPE_CHECKING

from tuner.deploy.shell.bash.conditions import Condition
from tuner.deploy.shell.bash.interpreter import Break, Continue, Exit, Jump, Return
from tuner.deploy.shell.bash.trace import AT_LINE, Status, Undecided
from tuner.deploy.shell.bash.unknown import is_unknown, known_part, output_of, shown

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

Builtin = Callable[["Shell", list[str]], Status | None]
# These set up a program's surroundings. What they export belongs to that machine, and not to a config.
_OF_THE_SURROUNDINGS = re.compile(r"activate|(set_?env|setvars|conda|env)\.sh|\.?bashrc|\.?(bash_)?profile")


def options_in(words: list[str], with_value: str = "") -> tuple[dict[str, str], list[str]]:
    options, rest = {}, list(words)
    while rest and re.fullmatch(r"-[A-Za-z].*", rest[0], re.DOTALL):
        letters = rest.pop(0)[1:]
        for place, letter in enumerate(letters):
            if letter in with_value:
                options[letter] = letters[place + 1 :] or (rest.pop(0) if rest else "")
                break
            options[letter] = ""
    return options, after_dashes(rest)


def after_dashes(words: list[str]) -> list[str]:
    """Without the `--` that ends a command's options."""
    return words[1:] if words[:1] == ["--"] else words


def _count_in(words: list[str]) -> int | None:
    return int(words[0]) if words and re.fullmatch(r"[0-9]{1,3}", words[0]) else None


def _jumps(kind: type[Jump]) -> Builtin:
    def jump(shell: "Shell", words: list[str]) -> Status:
        if (given := _count_in(words)) is not None:
            raise kind(given)
        raise kind(1 if issubclass(kind, Break) else shell.status)

    return jump


def _source(shell: "Shell", words: list[str]) -> Status:
    name, *arguments = words or [""]
    text = None if _is_of_the_surroundings(name) else shell.trace.files.read(shell.path(name))
    if text is None:
        shell.trace.sourced.append(shown(name))
        return 0
    variables = shell.variables
    outer_arguments = variables.arguments
    outer_source = variables.values.get("BASH_SOURCE")
    variables.arguments = arguments or outer_arguments
    variables.values["BASH_SOURCE"] = name
    try:
        return shell.run(text)
    except Return as end:
        return end.status
    finally:
        if arguments:
            variables.arguments = outer_arguments
        variables.values["BASH_SOURCE"] = outer_source


def _is_of_the_surroundings(name: str) -> bool:
    is_beside_it = name.removeprefix("./") == "env.sh"
    return not is_beside_it and _OF_THE_SURROUNDINGS.fullmatch(posixpath.basename(name)) is not None


def _eval(shell: "Shell", words: list[str]) -> Status:
    text = " ".join(words)
    if is_unknown(text) and not known_part(text).strip():
        shell.trace.note(f"what `eval {shown(text)}` does is only known when the script runs.")
        return 0
    return shell.run(text)


def _exec(shell: "Shell", words: list[str]) -> Status:
    if command := options_in(words, "a")[1]:
        raise Exit(shell.call(command))
    return 0


def _command(shell: "Shell", words: list[str]) -> Status:
    options, rest = options_in(words)
    if "v" in options or not rest:
        return which(shell, rest)
    functions = shell.functions
    shell.functions = {}
    try:
        return shell.call(rest)
    finally:
        shell.functions = functions


def which(shell: "Shell", words: list[str]) -> Status:
    shell.stdout += [f"{word}\n" for word in words]
    return 0 if shell.functions.keys() & words else Undecided(shown(f"command -v {' '.join(words)}"))


def _set(shell: "Shell", words: list[str]) -> Status:
    rest = list(words)
    while rest and re.fullmatch(r"[-+][A-Za-z]+", option := rest[0]):
        name = rest[1] if option.endswith("o") and rest[1:] else ""
        del rest[: 2 if name else 1]
        if "a" in option or name == "allexport":
            shell.variables.exports_all = option[0] == "-"
    if rest:
        shell.variables.arguments = after_dashes(rest)
    return 0


def _shift(shell: "Shell", words: list[str]) -> Status:
    arguments, count = shell.variables.arguments, _count_in(words)
    if arguments is None:
        return 0
    if count is None:
        count = 1
    if count > len(arguments):
        return 1
    shell.variables.arguments = arguments[count:]
    return 0


def _unset(shell: "Shell", words: list[str]) -> Status:
    options, names = options_in(words)
    for word in names:
        name, _, index = word.removesuffix("]").partition("[")
        if "f" in options:
            shell.functions.pop(name, None)
        elif index:
            gone = shell.expand.index(name, index)
            shell.variables.set(name, {k: v for k, v in shell.variables.array(name).items() if k != gone})
        else:
            shell.variables.unset(name)
    return 0


def _read(shell: "Shell", words: list[str]) -> Status:
    options, names = options_in(words, "adnNptu")
    lines, variables = shell.stdin, shell.variables
    if lines is None or is_unknown("".join(lines)):
        if options.get("a"):
            names.append(options["a"])
        for name in names or ["REPLY"]:
            variables.set(name, output_of("read", ""))
        return Undecided(f"read \u2026{AT_LINE}{shell.trace.line}", False)
    count = len(lines) if options.get("d") == "" else 1
    line = "".join(lines[:count])
    del lines[:count]
    text = line.removesuffix("\n").strip(shell.expand.blanks)
    if "a" in options:
        variables.values[options["a"]] = dict(enumerate(shell.expand.fields(text) if text else ()))
    fields = shell.expand.fields(text, len(names) - 1) if len(names) > 1 else [text]
    for name, value in zip_longest(names or ["REPLY"], fields, fillvalue=""):
        variables.set(name, value)
    return int(not line.endswith("\n") or count > 1)


def _mapfile(shell: "Shell", words: list[str]) -> Status:
    options, names = options_in(words, "dnOsu")
    lines = [output_of("mapfile", "")] if shell.stdin is None else shell.stdin
    items = (line.removesuffix("\n") if "t" in options else line for line in lines)
    shell.variables.values[(names or ["MAPFILE"])[0]] = dict(enumerate(items))
    return 0


def _getopts(shell: "Shell", words: list[str]) -> Status:
    if len(words) < 2:
        return 1
    letters, name = words[:2]
    variables = shell.variables
    shell.trace.reads_arguments |= variables.arguments is None
    place = _count_in([variables.text("OPTIND")]) or 1
    variables.set("OPTIND", str(place))
    rest = (variables.arguments or [])[place - 1 :]
    if not rest or not re.match(r"-\w", rest[0]):
        return 1
    letter, value = rest[0][1], rest[0][2:]
    if f"{letter}:" not in letters:
        value = ""
    elif not value:
        value = "".join(rest[1:2])
        place += 1
    variables.set(name, letter if letter in letters else "?")
    variables.set("OPTARG", value)
    variables.set("OPTIND", str(place + 1))
    return 0


def _cd(shell: "Shell", words: list[str]) -> Status:
    target = (options_in(words)[1] or ["~"])[0]
    folder = shell.variables.text("OLDPWD") if target == "-" else shell.path(target)
    shell.variables.values |= {"OLDPWD": shell.variables.text("PWD"), "PWD": folder}
    return 0


def _pushd(shell: "Shell", words: list[str]) -> Status:
    shell.pushed_folders.append(shell.variables.text("PWD"))
    return _cd(shell, words)


def _popd(shell: "Shell", _: list[str]) -> Status:
    if not shell.pushed_folders:
        return 1
    shell.variables.set("PWD", shell.pushed_folders.pop())
    return 0


def _let(shell: "Shell", words: list[str]) -> Status:
    values = [shell.expand.number(word) for word in words]
    return int(values[-1:] == ["0"])


def _test(shell: "Shell", words: list[str]) -> Status:
    return int(not Condition(shell, words, is_double=False).holds())


BUILTINS: dict[str, Builtin] = {
    **dict.fromkeys(
        (":", "true", "trap", "shopt", "umask", "ulimit", "sleep", "wait", "mkdir"), lambda *_: 0
    ),
    "false": lambda *_: 1,
    "test": _test,
    "[": lambda shell, words: _test(shell, words[:-1]),
    "exit": _jumps(Exit),
    "return": _jumps(Return),
    "break": _jumps(Break),
    "continue": _jumps(Continue),
    "source": _source,
    ".": _source,
    "eval": _eval,
    "exec": _exec,
    "command": _command,
    "time": lambda shell, words: shell.call(words) if words else 0,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
    "read": _read,
    "mapfile": _mapfile,
    "readarray": _mapfile,
    "getopts": _getopts,
    "cd": _cd,
    "pushd": _pushd,
    "popd": _popd,
    "let": _let,
}
