"""`tuner import`: a spec from a file that starts a server."""

import os
import re
from collections.abc import Sequence

from tuner.core.errors import BadInput
from tuner.deploy.importing.reading import launches_in_file
from tuner.deploy.importing.writing import picked, spec_text
from tuner.deploy.withheld import withheld_values


def import_file(
    file: str, pick: int, env: Sequence[str] = (), args: Sequence[str] | None = None
) -> tuple[str, list[str]]:
    """The YAML of a spec for command number `pick`, and a line on each command in the file."""
    if not all(re.match(r"[A-Za-z_]\w*=", each) for each in env):
        raise BadInput("--env: expected NAME=VALUE.")
    deployments = launches_in_file(file, dict(each.split("=", 1) for each in env), args)
    deployment, summaries = picked(deployments, pick), [each.summary for each in deployments]
    if file == "-" or not os.path.isfile(file):  # a pipe can be read only once
        return spec_text(deployment, "standard input" if file == "-" else file), summaries
    return spec_text(deployment, file, withheld_values(file, [deployment.model or ""])), summaries
