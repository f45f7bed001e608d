"""The small programs with which scripts build a value or a config file. None is the answer to other uses."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING

from tuner.deploy.shell.bash.builtins import Builtin, after_dashes, options_in, which
from tuner.deploy.shell.bash.expansion import unescaped
from tuner.deploy.shell.bash.filters import FILTERS
from tuner.deploy.shell.bash.trace import Status
from tuner.deploy.shell.bash.unknown import Unknowable, is_unknown

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

_FORMAT = re.compile(r"%(.)", re.DOTALL)


def _prints(text_of: Callable[["Shell", list[str]], str | None]) -> Builtin:
    def utility(shell: "Shell", words: list[str]) -> Status | None:
        if (text := text_of(shell, words)) is None:
            return None
        shell.trace.spend(len(text))
        shell.stdout.append(text)
        return 0

    return utility


def _echo(_: "Shell", words: list[str]) -> str:
    options = list(takewhile(lambda word: re.fullmatch(r"-[neE]+", word), words))
    letters = "".join(options)
    text = " ".join(words[len(options) :])
    if "e" in letters:
        text = unescaped(text)
    return text if "n" in letters else text + "\n"


def _printf(shell: "Shell", words: list[str]) -> str | None:
    if len(words) < 2 or words[0] != "-v":
        return _formatted(shell, words)
    name = words[1]
    text = _formatted(shell, words[2:])
    if text is None:
        shell.variables.values.pop(name, None)  # which makes it unknown
        return None
    shell.variables.set(name, text)
    return ""


def _formatted(shell: "Shell", words: list[str]) -> str | None:
    form, *values = after_dashes(words) or [""]
    form = unescaped(form)
    kinds = set(_FORMAT.findall(form)) - {"%"}
    if not kinds <= set("sdq"):
        return None

    def filled(found: re.Match[str]) -> str:
        if found[1] == "%":
            return "%"
        value = values.pop(0) if values else ""
        return shlex.quote(value) if found[1] == "q" else value

    text = _FORMAT.sub(filled, form)
    while values and kinds:  # the format is used again for the values that are left
        shell.trace.spend(len(form))
        text += _FORMAT.sub(filled, form)
    return text


def _cat(shell: "Shell", words: list[str]) -> str | None:
    given = None if shell.stdin is None else "".join(shell.stdin)
    texts = [given if name == "-" else shell.content(name) for name in words or ["-"]]
    return None if None in texts else "".join(filter(None, texts))


def _tee(shell: "Shell", words: list[str]) -> str | None:
    options, names = options_in(words)
    if (text := _cat(shell, [])) is not None:
        for name in names:
            shell.write(name, text, appends="a" in options)
    return text


def _seq(_: "Shell", words: list[str]) -> str | None:
    options, rest = options_in(words, "s")
    if not 1 <= len(rest) <= 3 or not all(re.fullmatch(r"[0-9]{1,4}", each) for each in rest):
        return None
    numbers = list(map(int, rest))
    first = numbers[0] if len(numbers) > 1 else 1
    step = numbers[1] if len(numbers) > 2 else 1
    return options.get("s", "\n").join(map(str, range(first, numbers[-1] + 1, step or 1))) + "\n"


def _of_a_path(change: Callable[["Shell", str], str]) -> Builtin:
    def text_of(shell: "Shell", words: list[str]) -> str | None:
        paths = options_in(words)[1]
        return change(shell, paths[0]) + "\n" if len(paths) == 1 and not is_unknown(paths[0]) else None

    return _prints(text_of)


def _filters(name: str) -> Builtin:
    def text_of(shell: "Shell", words: list[str]) -> str | None:
        has_a_file = name == "grep" and len(options_in(words)[1]) == 2
        text = _cat(shell, words[-1:] if has_a_file else [])
        with contextlib.suppress(Unknowable):
            if text is not None and not is_unknown(text + "".join(words)):
                return FILTERS[name](text, words[:-1] if has_a_file else words)
        return None

    return _prints(text_of)


UTILITIES: dict[str, Builtin] = {
    **{name: _filters(name) for name in FILTERS},
    "echo": _prints(_echo),
    "printf": _prints(_printf),
    "cat": _prints(_cat),
    "tee": _prints(_tee),
    "seq": _prints(_seq),
    "which": which,
    "sudo": lambda shell, words: shell.call(words) if words[:1] == ["tee"] else None,
    "pwd": _prints(lambda shell, _: shell.variables.text("PWD") + "\n"),
    "mktemp": _prints(lambda shell, _: f"/tmp/tmp.{int(shell.trace.steps)}\n"),
    "basename": _of_a_path(lambda _, path: posixpath.basename(path.rstrip("/"))),
    "dirname": _of_a_path(lambda _, path: posixpath.dirname(path.rstrip("/")) or "."),
    "realpath": _of_a_path(lambda shell, path: shell.path(path)),
    "readlink": _of_a_path(lambda shell, path: shell.path(path)),
}
