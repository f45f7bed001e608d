"""The commands that print a spec, or its schema."""

import json
import sys
from typing import Annotated

import typer

from tuner.cli.options import option
from tuner.core.errors import BadInput, suggestion


def import_spec(
    file: Annotated[str, typer.Argument(help="A script, a deployment's YAML, Python or notes. - is stdin.")],
    pick: Annotated[int, option("N", "Which of several commands to take.")] = 1,
    env: Annotated[
        list[str] | None, option("NAME=VALUE", "A variable that the file reads. Repeatable.")
    ] = None,
    arg: Annotated[list[str] | None, option("WORD", "An argument that the script gets. Repeatable.")] = None,
) -> None:
    """Print a spec made from a launch command. Nothing is executed."""
    from tuner.api.import_spec import import_file

    text, commands = import_file(file, pick, env or (), arg)
    sys.stdout.buffer.write(text.encode(errors="replace"))  # a file, whatever the locale
    sys.stdout.flush()
    if len(commands) > 1:
        heading = f"There are {len(commands)} commands, and this is number {pick}. --pick takes another:"
        print(heading, file=sys.stderr)
        for number, command in enumerate(commands, 1):
            print(f"{'*' if number == pick else ' '}{number:>3}  {command}", file=sys.stderr)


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
