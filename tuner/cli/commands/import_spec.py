"""`tuner import`."""

import sys
from typing import Annotated

import typer

from tuner.cli.options import option
from tuner.cli.streams import print_as_a_file


def import_spec(
    file: Annotated[str, typer.Argument(help="A script, a deployment's YAML, Python or notes. - is stdin.")],
    pick: Annotated[int, option("N", "Which of several commands to take.")] = 1,
    env: Annotated[
        list[str] | None, option("NAME=VALUE", "A variable that the file reads. Repeatable.")
    ] = None,
    arg: Annotated[list[str] | None, option("WORD", "An argument that the script gets. Repeatable.")] = None,
    release: Annotated[str | None, option("NAME", "The Helm release that the values are for.")] = None,
    runtime: Annotated[
        str | None, option("docker", "What starts the trials. Default: kubernetes for its files.")
    ] = None,
) -> None:
    """Print a spec made from a launch command. Nothing is executed."""
    from tuner.api.import_spec import import_file

    text, commands = import_file(file, pick, env or (), arg, release, runtime)
    print_as_a_file(text)
    if len(commands) > 1:
        heading = f"There are {len(commands)} commands, and this is number {pick}. --pick takes another:"
        print(heading, file=sys.stderr)
        for number, command in enumerate(commands, 1):
            print(f"{'*' if number == pick else ' '}{number:>3}  {command}", file=sys.stderr)
