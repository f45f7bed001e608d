"""`tuner publish`."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import option, say
from tuner.core.errors import BadInput


def publish(
    saved: Annotated[Path, typer.Argument(help="What `retune --save` or `submit --save` wrote.")],
    into: Annotated[list[str] | None, option("RESULT=FILE", "A deployment file that serves it.")] = None,
    name: Annotated[str, option("NAME", "Tells this job's comment and branch from another's.")] = "retune",
) -> None:
    """In CI, comment on a retune, and propose the configs that it accepted."""
    from tuner.report.markup import printable

    parts = [each.partition("=") for each in into or []]
    if not all(result.strip() and file.strip() for result, _, file in parts):
        raise BadInput("--into: expected RESULT=FILE, such as deploy/chat=deploy/compose.yaml.")
    done = tuner.publish(saved, into=[(result.strip(), file.strip()) for result, _, file in parts], name=name)
    for line in [*(f"note: {note}" for note in done.notes), *(f"error: {error}" for error in done.errors)]:
        say(printable(line))
    print("The comment is up to date." if done.has_commented else "There is no pull request to comment on.")
    print(f"To review: {done.proposal_url}" if done.proposal_url else "No change is proposed.")
    raise typer.Exit(done.exit_status)
