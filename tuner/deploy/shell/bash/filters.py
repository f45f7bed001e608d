"""The usual ways to count devices or to read a file of variables in a pipe. None is the answer to others."""

import re
from collections.abc import Callable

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
    if any(len(unescaped(each)) != 1 for each in sets) or len(sets) != (1 if options.keys() == {"d"} else 2):
        return None
    return text.replace(unescaped(sets[0]), unescaped("".join(sets[1:]))) if options.keys() <= {"d"} else None


def _wc(text: str, words: list[str]) -> str | None:
    count = {"-l": text.count("\n"), "-w": len(text.split())}.get(" ".join(words))
    return None if count is None else f"{count}\n"


def _awk(text: str, words: list[str]) -> str | None:
    options, program = options_in(words, "F")
    if (
        not (found := re.fullmatch(r"\{ *print +(NF|\$[1-9]) *;? *\}", " ".join(program)))
        or len(options.get("F", "")) > 1
    ):
        return None
    rows = [line.split(options.get("F") or None) if line else [] for line in text.splitlines()]
    return "".join(
        f"{len(row) if found[1] == 'NF' else ''.join(row[int(found[1][1]) - 1 :][:1])}\n" for row in rows
    )


def _cut(text: str, words: list[str]) -> str | None:
    options, rest = options_in(words, "df")
    if rest or options.keys() != {"d", "f"} or not (options["d"] and re.fullmatch(r"[1-9]", options["f"])):
        return None
    rows = (line.split(options["d"]) for line in text.splitlines())
    return "".join(f"{''.join(row[int(options['f']) - 1 :][:1] if row[1:] else row)}\n" for row in rows)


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
