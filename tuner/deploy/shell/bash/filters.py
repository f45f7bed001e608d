"""The usual ways to count devices or to read a file of variables in a pipe. None is the answer to others."""

import re
from collections.abc import Callable, Iterable

from tuner.deploy.shell.bash import patterns
from tuner.deploy.shell.bash.builtins import options_in
from tuner.deploy.shell.bash.expansion import unescaped

Filter = Callable[[str, list[str]], str | None]  # from its input and its arguments


def _tr(text: str, words: list[str]) -> str | None:
    options, sets = options_in(words)
    cases = {
        "[:upper:][:lower:]": str.lower,
        "A-Za-z": str.lower,
        "[:lower:][:upper:]": str.upper,
        "a-zA-Z": str.upper,
    }
    if not options and (change := cases.get("".join(sets))):
        return change(text)
    characters = [unescaped(each) for each in sets]
    if any(len(each) != 1 for each in characters):
        return None
    if options.keys() == {"d"} and len(characters) == 1:
        return text.replace(characters[0], "")
    if not options and len(characters) == 2:
        return text.replace(characters[0], characters[1])
    return None


def _wc(text: str, words: list[str]) -> str | None:
    count = {"-l": text.count("\n"), "-w": len(text.split())}.get(" ".join(words))
    return None if count is None else f"{count}\n"


def _awk(text: str, words: list[str]) -> str | None:
    options, program = options_in(words, "F")
    prints = re.fullmatch(r"\{ *print +(?:NF|\$(?P<field>[1-9])) *;? *\}", " ".join(program))
    separator = options.get("F", "")
    if not prints or len(separator) > 1:
        return None
    rows = [line.split(separator or None) if line else [] for line in text.splitlines()]
    if prints["field"]:
        return _lines(_field(row, int(prints["field"])) for row in rows)
    return _lines(str(len(row)) for row in rows)


def _cut(text: str, words: list[str]) -> str | None:
    options, rest = options_in(words, "df")
    if rest or options.keys() != {"d", "f"} or not (options["d"] and re.fullmatch(r"[1-9]", options["f"])):
        return None
    rows = (line.split(options["d"]) for line in text.splitlines())
    return _lines(_field(row, int(options["f"])) if len(row) > 1 else row[0] for row in rows)


def _field(row: list[str], number: int) -> str:
    return row[number - 1] if number <= len(row) else ""


def _lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def _grep(text: str, words: list[str]) -> str | None:
    """Only `-v`, as for comments: any other is usually run for its exit status."""
    options, rest = options_in(words)
    if "v" not in options or not options.keys() <= {"v", "E"} or len(rest) != 1:
        return None
    return "".join(
        line for line in text.splitlines(keepends=True) if not patterns.searched(line.rstrip("\n"), rest[0])
    )


def _xargs(text: str, words: list[str]) -> str | None:
    return None if words else " ".join(re.sub(r"[\"']", "", text).split()) + "\n"


FILTERS: dict[str, Filter] = {"tr": _tr, "wc": _wc, "awk": _awk, "cut": _cut, "grep": _grep, "xargs": _xargs}
