"""`tuner diagnose`."""

from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, show


def diagnose(
    log: Annotated[str, typer.Argument(help="An engine's log, gzipped or not. - is standard input.")],
    as_json: AsJson = False,
) -> None:
    """Find the root cause in an engine's log."""
    from tuner.report.diagnosis import diagnosis_lines

    found = tuner.diagnose(log)
    show(found, diagnosis_lines(found), as_json)
