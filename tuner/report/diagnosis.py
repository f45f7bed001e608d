"""What `tuner diagnose` prints. It imports little, since a log is often read on a busy server."""

from collections.abc import Iterator
from typing import Any

_FLAGS_HELP = {True: "other flags may avoid it", False: "no flag can mend it", None: ""}


def diagnosis_lines(found: dict[str, Any]) -> Iterator[str]:
    remark = "the log shows no failure" if found["kind"] == "none" else _FLAGS_HELP[found["flags_can_help"]]
    if found["is_guess"]:
        remark = "the likeliest; the log does not settle it"
    yield f"Kind:   {found['kind']} ({remark})" if remark else f"Kind:   {found['kind']}"
    if found["cause"]:
        yield f"Cause:  {found['cause']}"
    if found["place"]:
        yield f"Place:  {found['place']}"
    for flag, bounds in found["bounds"].items():
        limits = (f"at {'most' if side == 'max' else 'least'} {value}" for side, value in bounds.items())
        yield f"Bound:  {flag} {' and '.join(limits)}"
    if sizes := {name.removesuffix("_gib").replace("_", " "): gib for name, gib in found["sizes"].items()}:
        yield "GiB:    " + ", ".join(f"{name} {gib:g}" for name, gib in sizes.items())
    if found["advice"]:
        yield f"Advice: {found['advice']}"
    if earlier := found.get("earlier"):
        ends = dict.fromkeys(
            f"{each['kind']}: {each['cause'][:200]}" if each["cause"] else "no failure" for each in earlier
        )
        yield f"Starts: {found['starts']}, and this is the last. Earlier ones ended in:"
        yield from (f"        {end}" for end in ends)
