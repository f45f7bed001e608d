"""The flags that an engine takes, read from its help."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Literal

from tuner.core.flag_table import FlagTable
from tuner.core.flags import is_negation
from tuner.core.record import Record
from tuner.core.units import number_in

_OPTION = re.compile(r"(?:^|, +)(--?)([A-Za-z][\w.-]*)")


class Option(Record):
    """It is filed under its long name without `no-`."""

    aliases: list[str] = []
    values: Literal["none", "optional", "one", "many"] = "one"
    choices: list[str] = []  # where its help lists them
    takes_on_off: bool = False
    has_positive: bool = True
    has_negative: bool = False
    default: bool | int | float | str | None = None  # where its help states one


Catalog = Mapping[str, Option]


def long_name(typed: str, catalog: Catalog, *, abbreviates: bool) -> str | None:
    """The flag that an alias means or, where the engine `abbreviates`, the only one that starts so."""
    if typed in catalog:
        return typed
    found = [name for name, flag in catalog.items() if typed in flag.aliases]
    if not found and abbreviates and len(typed) > 2:
        found = [name for name in catalog if name.startswith(typed)]
    return found[0] if len(found) == 1 else None


def switch_turned_off_by(typed: str, catalog: Catalog) -> str | None:
    """Such as enable-x for disable-x, where the catalog has only the first."""
    other = _inverse(typed)
    is_a_switch = other in catalog and catalog[other].values == "none"
    return other if is_a_switch and typed not in catalog else None


def _inverse(name: str) -> str:
    verb, _, rest = name.partition("-")
    return {"enable": f"disable-{rest}", "disable": f"enable-{rest}"}.get(verb, "")


def nearest(typed: str, catalog: Catalog, flags: FlagTable) -> str:
    """A sentence that suggests a flag, or nothing."""
    if (switch := typed.removeprefix("disable-")) in catalog and catalog[switch].has_negative:
        return f"Did you mean '{switch}: false'? "
    longer = (name for name in catalog if name.startswith(typed))
    names = sorted(longer, key=lambda name: (not flags[name].is_tunable, len(name)))[:3]
    names = names or get_close_matches(typed, catalog, n=1, cutoff=0.7)
    return f"Did you mean {' or '.join(map(repr, names))}? " if names else ""


def read_entry(head: str, *, name_index: int = 0, takes_one_value: bool = False) -> tuple[str, Option] | None:
    """A flag's name and form, from its options in a help. `name_index` picks one of its long names."""
    options = list(_OPTION.finditer(head))
    longs = [option[2].replace("_", "-") for option in options if option[1] == "--"]
    if not longs:
        return None
    # A switch's other form is --no-enable-x or, since vLLM 0.36, --disable-x.
    positive = [name for name in longs if not is_negation(name) and name != _inverse(longs[0])]
    name = positive[name_index] if positive else longs[0].removeprefix("no-")
    value = head[options[-1].end() :].strip()
    # What is left of the short forms once the negative ones, which all start with n, are gone.
    spellings = [each[2] for each in options if len(positive) == len(longs) or not each[2].startswith("n")]
    return name, Option(
        aliases=[each for each in spellings if each not in (name, _inverse(name))],
        values=_arity(value, takes_one_value),
        choices=listed[1].split(",") if (listed := re.fullmatch(r"\{([\w,.-]+)\}", value)) else [],
        takes_on_off=re.search(r"\bon\b.*\boff\b", value) is not None,
        has_positive=bool(positive),
        has_negative=len(positive) < len(longs),
    )


def _arity(value: str, takes_one_value: bool) -> Literal["none", "optional", "one", "many"]:
    if not value or takes_one_value:
        return "one" if value else "none"
    if "...]" in value:
        return "many"
    return "optional" if re.fullmatch(r"\[\w+\]", value) else "one"


def stated_default(description: str) -> bool | int | float | str | None:
    """A switch, a number or a single word, in argparse's form."""
    found = re.search(r"\(default: ([\w.]{1,32})\)$", description)
    if found is None or found[1] == "None":
        return None
    if found[1] in ("True", "False"):
        return found[1] == "True"
    number = number_in(found[1])
    return found[1] if number is None else number
