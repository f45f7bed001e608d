"""The flags that an engine takes, read from its help."""

import functools
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from tuner.core.records import Record
from tuner.engines.flag_rules import PERFORMANCE_FLAGS, is_negation
from tuner.engines.kinds import LLAMA

_OPTION = re.compile(r"(?:^|, +)(--?)([A-Za-z][\w.-]*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# llama.cpp starts its descriptions here, unless the options reach further.
_DESCRIPTION_COLUMN = 40


class Flag(Record):
    """It is filed under its long name without `no-`."""

    aliases: list[str] = []
    values: Literal["none", "optional", "one", "many"] = "one"
    takes_on_off: bool = False
    has_positive: bool = True
    has_negative: bool = False


Catalog = Mapping[str, Flag]


def parse_help(lines: Iterable[str], kind: str) -> dict[str, Flag]:
    heads = (_head(_COLOUR.sub("", line).rstrip(), kind) for line in lines)
    return dict(entry for head in heads if head and (entry := _entry(head, kind)))


@functools.cache
def known_flags(kind: str) -> Catalog:
    """Those of several versions together, for when there is no engine to ask."""
    heads = (Path(__file__).with_name(kind.replace(".", "")) / "known_flags.txt").read_text().splitlines()
    return dict(entry for head in heads if head.startswith("-") and (entry := _entry(head, kind)))


def long_name(typed: str, catalog: Catalog, *, abbreviates: bool) -> str | None:
    """The flag that an alias means or, where the engine `abbreviates`, the only one that starts so."""
    if typed in catalog:
        return typed
    found = [name for name, flag in catalog.items() if typed in flag.aliases]
    if not found and abbreviates and len(typed) > 2:
        found = [name for name in catalog if name.startswith(typed)]
    return found[0] if len(found) == 1 else None


def nearest(typed: str, catalog: Catalog) -> str:
    """A sentence that suggests a flag, or nothing."""
    longer = (name for name in catalog if name.startswith(typed))
    names = sorted(longer, key=lambda name: (name not in PERFORMANCE_FLAGS, len(name)))[:3]
    names = names or get_close_matches(typed, catalog, n=1, cutoff=0.7)
    return f"Did you mean {' or '.join(map(repr, names))}? " if names else ""


def _head(line: str, kind: str) -> str | None:
    """The options of a line that starts an entry, without their description."""
    if kind != LLAMA:
        return re.split(r" {2,}", line.strip())[0] if re.match(r" {1,4}--?[A-Za-z]", line) else None
    if not re.match(r"--?[A-Za-z]", line) or "has been removed" in line:
        return None
    has_description = line[_DESCRIPTION_COLUMN - 2 : _DESCRIPTION_COLUMN] == "  "
    return line[:_DESCRIPTION_COLUMN].rstrip() if has_description else line


def _entry(head: str, kind: str) -> tuple[str, Flag] | None:
    options = list(_OPTION.finditer(head))
    longs = [option[2].replace("_", "-") for option in options if option[1] == "--"]
    if not longs or longs[0].startswith("json-arg"):  # vLLM's help ends in examples with that name
        return None
    positive = [name for name in longs if not is_negation(name)]
    # llama.cpp lists the name that its older builds know last.
    name = positive[-1 if kind == LLAMA else 0] if positive else longs[0].removeprefix("no-")
    value = head[options[-1].end() :].strip()
    # What is left of the short forms once the negative ones, which all start with n, are gone.
    spellings = [each[2] for each in options if len(positive) == len(longs) or not each[2].startswith("n")]
    return name, Flag(
        aliases=[each for each in spellings if each != name],
        values=_arity(value, kind),
        takes_on_off=re.search(r"\bon\b.*\boff\b", value) is not None,
        has_positive=bool(positive),
        has_negative=len(positive) < len(longs),
    )


def _arity(value: str, kind: str) -> Literal["none", "optional", "one", "many"]:
    if not value or kind == LLAMA:
        return "one" if value else "none"
    return "many" if "...]" in value else "optional" if re.fullmatch(r"\[\w+\]", value) else "one"
