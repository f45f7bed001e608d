"""Options that several commands take."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner.core.errors import BadInput

PORT = 8765


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    """An option that takes a value, which its help calls `metavar`."""
    return typer.Option(*names, metavar=metavar, help=text, **more)


AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
Assignments = Annotated[list[str] | None, option("KEY=VALUE", "Any spec key, as in prefer=latency.", "--set")]
RayAddress = Annotated[str | None, option("HOST:PORT", "Join this Ray cluster.", envvar="TUNER_RAY_ADDRESS")]
Until = Annotated[str | None, option("07:00", "End by then, with the devices free and the files written.")]
Out = Annotated[Path, option("DIR", "Holds trials/ and reports/.")]
Price = Annotated[list[str] | None, option("[DEVICE=]P", "What one device costs an hour.")]
Storage = Annotated[
    str | None, option("URL", "A PostgreSQL database, in place of SQLite.", envvar="TUNER_STORAGE")
]


def pairs(typed: list[str] | None) -> dict[str, str]:
    """From NAME=VALUE words, which commas may join."""
    entries = (entry for each in typed or [] for entry in re.split(r",(?=\s*[^\s=,]+=)", each))
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in entries)}


def prices(typed: list[str] | None) -> Any:
    """One for all devices, or one for each name."""
    if not typed:
        return None
    if len(typed) == 1 and "=" not in typed[0]:
        return typed[0]
    if any("=" not in each for each in typed):
        raise BadInput("--price: give one price for all devices, or each with its name, as in H100=2.5.")
    by_device = pairs(typed)
    if len(by_device) < len(typed):
        raise BadInput("--price: a device is given twice. Keep one.")
    return by_device


def show(value: Any, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(value, indent=1) if as_json else "\n".join(lines))


def say(progress: str) -> None:
    print(progress, file=sys.stderr)


def share(typed: str) -> float:
    try:
        return float(typed.strip().removesuffix("%")) / (100 if typed.strip().endswith("%") else 1)
    except ValueError:
        raise BadInput(f"--threshold: expected a share such as 5% or 0.05, but found '{typed}'.") from None


Results = Annotated[
    list[str] | None,
    typer.Argument(metavar="RESULT...", help="result.json files, or specs' names or files. Default: all."),
]

Source = Annotated[str | None, typer.Argument(help="A spec's name or file, or a result.json. Default: all.")]
