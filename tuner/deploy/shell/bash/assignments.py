"""`NAME=value`, arrays, and the commands that declare a variable, such as `export` and `local`."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tuner.core.secrets import is_secret_name
from tuner.deploy.shell.bash.unknown import shown
from tuner.deploy.shell.bash.variables import Array
from tuner.deploy.shell.lexer import Lexer, TokenKind, Unclosed

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

ASSIGNMENT = re.compile(
    r"(?P<name>[A-Za-z_]\w*)(?:\[(?P<index>[^\]]*)\])?(?P<adds>\+?)=(?P<value>.*)", re.DOTALL
)
DECLARING = ("export", "local", "declare", "typeset", "readonly")
_KEYED_ITEM = re.compile(r"\[(?P<index>[^\]]*)\]=(?P<value>.*)", re.DOTALL)


def assign(shell: "Shell", raw: str, *, is_local: bool = False) -> str:
    """Gives the variable's name."""
    found = ASSIGNMENT.fullmatch(raw)
    assert found
    name, index, adds, written = found.groups()
    value: str | Array
    if written.startswith("(") and written.endswith(")"):
        value = _array(shell, name, written[1:-1], adds=bool(adds))
    elif index is not None:
        value = _with_item(shell, name, index, written, adds=bool(adds))
    else:
        value = shell.expand.text(written)
        if adds:
            value = shell.variables.text(name) + value
    if is_local:
        shell.make_local(name)
    shell.variables.set(name, value)
    text = value if isinstance(value, str) else written
    if text and is_secret_name(name):
        shell.trace.secrets.add(shown(text))
    return name


def declare(shell: "Shell", keyword: str, raw: list[str]) -> int:
    options = "".join(word for word in raw if word.startswith("-"))
    if "f" in options:  # of functions
        return 0
    for word in raw:
        if ASSIGNMENT.fullmatch(word):
            _declare_one(shell, keyword, options, word)
        elif not word.startswith("-"):
            for expanded in shell.expand.words(word):  # as in `export "A=$b"`
                name, equals, value = expanded.partition("=")
                _declare_one(shell, keyword, options, f"{name}={shlex.quote(value)}" if equals else name)
    return 0


def _declare_one(shell: "Shell", keyword: str, options: str, word: str) -> None:
    variables = shell.variables
    name = re.split(r"[+=\[]", word)[0]
    assigns = ASSIGNMENT.fullmatch(word) is not None
    if not (assigns or word.isidentifier()):
        shell.trace.note(f"what `{keyword}` sets is only known when the script runs, and is missing.")
        return
    is_local = keyword in ("local", "declare", "typeset") and "g" not in options
    if "A" in options:
        variables.associative.add(name)
    if assigns:
        assign(shell, word, is_local=is_local)
        _convert(shell, name, options)
    elif is_local and shell.in_function:
        shell.make_local(name)
    elif "a" in options or "A" in options:
        variables.values.setdefault(name, {})
    if keyword == "export" and "n" in options:
        variables.exported.discard(name)
    elif keyword == "export" or "x" in options:
        variables.exported.add(name)
    if keyword != "export" and "n" in options:
        shell.trace.note(f"{name} stands for another variable, and changes through it are missing.")


def _convert(shell: "Shell", name: str, options: str) -> None:
    variables = shell.variables
    if "i" in options:
        variables.set(name, shell.expand.number(variables.text(name)))
    if "l" in options:
        variables.set(name, variables.text(name).lower())
    elif "u" in options:
        variables.set(name, variables.text(name).upper())


def _array(shell: "Shell", name: str, text: str, *, adds: bool) -> Array:
    items = dict(shell.variables.array(name)) if adds else {}
    following = 1 + max((key for key in items if isinstance(key, int)), default=-1)
    for word in _items_as_written(text):
        if keyed := _KEYED_ITEM.fullmatch(word):
            items[shell.expand.index(name, keyed["index"])] = shell.expand.text(keyed["value"])
            continue
        for value in shell.expand.words(word):
            items[following] = value
            following += 1
    return items


def _items_as_written(text: str) -> Iterator[str]:
    with suppress(Unclosed):  # of a word that only begins and ends like an array
        yield from (token.text for token in Lexer(text).tokens() if token.kind is not TokenKind.OPERATOR)


def _with_item(shell: "Shell", name: str, index: str, written: str, *, adds: bool) -> Array:
    items = dict(shell.variables.array(name))
    key = shell.expand.index(name, index)
    value = shell.expand.text(written)
    items[key] = items.get(key, "") + value if adds else value
    if name in shell.variables.associative:
        return items
    return dict(sorted(items.items(), key=lambda item: item[0] if isinstance(item[0], int) else 0))
