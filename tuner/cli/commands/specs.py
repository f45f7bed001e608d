"""`tuner specs` and `tuner schema`."""

import json
from typing import Annotated

import typer

from tuner.core.errors import BadInput, suggestion


def specs(name: Annotated[str | None, typer.Argument(help="Print this one, to copy.")] = None) -> None:
    """List the shipped specs, or print one."""
    from tuner.spec.loading import shipped_specs

    shipped = shipped_specs()
    if name is None:
        for each, path in shipped.items():
            print(f"{each:<24}{path.read_text().splitlines()[0].lstrip('# ')}")
    elif name in shipped:
        print(shipped[name].read_text(), end="")
    else:
        raise BadInput(f"no shipped spec is called '{name}'. {suggestion(name, shipped)}")


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from tuner.api.schema import spec_schema

    print(json.dumps(spec_schema(), indent=1))
