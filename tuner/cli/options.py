"""Options that several commands take."""

from typing import Annotated

import typer

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any spec key, as in prefer=latency.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", envvar="TUNER_RAY_ADDRESS", help="Join this Ray cluster.")
]
