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
LOCAL_SERVICE = f"http://127.0.0.1:{PORT}"


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    """An option that takes a value, which its help calls `metavar`."""
    return typer.Option(*names, metavar=metavar, help=text, **more)


AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
Assignments = Annotated[list[str] | None, option("KEY=VALUE", "Any spec key, as in prefer=latency.", "--set")]
RayAddress = Annotated[str | None, option("HOST:PORT", "Join this Ray cluster.", envvar="TUNER_RAY_ADDRESS")]
Until = Annotated[str | None, option("07:00", "End by then, with the devices free and the files written.")]
Out = Annotated[Path, option("DIR", "Holds trials/ and reports/.")]
Summary = Annotated[Path | None, option("FILE", "Write the Markdown summary here too.")]
Junit = Annotated[Path | None, option("FILE", "Write the JUnit XML here too.")]
Save = Annotated[Path | None, option("FILE", "Write what the retunes found as JSON, for `tuner publish`.")]
Url = Annotated[str, option("URL", "The service.", "--url", envvar="TUNER_URL")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it, fetch its files, and exit as it did.")]
Price = Annotated[list[str] | None, option("[DEVICE=]P", "What one device costs an hour.")]
Storage = Annotated[
    str | None, option("URL", "A PostgreSQL database, in place of SQLite.", envvar="TUNER_STORAGE")
]


def pairs(typed: list[str] | None) -> dict[str, str]:
    """From NAME=VALUE words, which commas may join."""
    entries = (entry for each in typed or [] for entry in re.split(r",(?=\s*[^\s=,]+=)", each))
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in entries)}


def prices(typed: list[str] | None) -> Any:
    return by_device("--price", typed, "H100=2.5")


def by_device(name: str, typed: list[str] | None, example: str) -> Any:
    """An option's one value for all devices, or one for each name."""
    if not typed:
        return None
    if len(typed) == 1 and "=" not in typed[0]:
        return typed[0]
    if any("=" not in each for each in typed):
        what = name.lstrip("-")
        raise BadInput(f"{name}: give one {what} for all devices, or each with its name, as in {example}.")
    found = pairs(typed)
    if len(found) < len(typed):
        raise BadInput(f"{name}: a device is given twice. Keep one.")
    return found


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
