"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

from tuner.core.errors import BadInput

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any spec key, as in prefer=latency.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", envvar="TUNER_RAY_ADDRESS", help="Join this Ray cluster.")
]
Until = Annotated[
    str | None,
    typer.Option(metavar="07:00", help="End by then, with the devices free and the files written."),
]
Name = Annotated[str | None, typer.Argument(help="A spec's name or file. Default: all.", show_default=False)]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Holds trials/ and reports/.")]
Storage = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="TUNER_STORAGE", help="A PostgreSQL database, in place of SQLite."),
]


def pairs(typed: list[str] | None) -> dict[str, str]:
    """From NAME=VALUE words, which commas may join."""
    entries = (entry for each in typed or [] for entry in re.split(r",(?=\s*[^\s=,]+=)", each))
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in entries)}


def share(typed: str) -> float:
    try:
        return float(typed.strip().removesuffix("%")) / (100 if typed.strip().endswith("%") else 1)
    except ValueError:
        raise BadInput(f"--threshold: expected a share such as 5% or 0.05, but found '{typed}'.") from None
