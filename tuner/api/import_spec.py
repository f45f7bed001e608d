"""`tuner import`: a spec from a file that starts a server."""

import os
import re
from collections.abc import Mapping, Sequence

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment
from tuner.deploy.importing.reading import launches_in, launches_in_file
from tuner.deploy.importing.writing import imported_spec
from tuner.deploy.withheld import withheld_values


def import_spec(
    text: str, *, pick: int = 1, env: Mapping[str, str] | None = None, args: Sequence[str] | None = None
) -> str:
    """The YAML of a spec for the launch command in `text`, or for number `pick` of several.

    `env` and `args` are the variables and arguments that a script is run with.
    """
    return imported_spec(_picked(launches_in(text, env=env or {}, args=args), pick)).text


def import_file(
    file: str, pick: int, env: Sequence[str] = (), args: Sequence[str] | None = None
) -> tuple[str, list[str]]:
    """The YAML of a spec for command number `pick`, and a line on each command in the file."""
    if not all(re.match(r"[A-Za-z_]\w*=", each) for each in env):
        raise BadInput("--env: expected NAME=VALUE.")
    deployments = launches_in_file(file, dict(each.split("=", 1) for each in env), args)
    deployment, summaries = _picked(deployments, pick), [each.summary for each in deployments]
    if file == "-" or not os.path.isfile(file):  # a pipe can be read only once
        return imported_spec(deployment, "standard input" if file == "-" else file).text, summaries
    return imported_spec(deployment, file, withheld_values(file, [deployment.model or ""])).text, summaries


def _picked(deployments: Sequence[Deployment], number: int) -> Deployment:
    if not 1 <= number <= len(deployments):
        raise BadInput(f"--pick {number}: expected 1 to {len(deployments)}, the number of commands found.")
    return deployments[number - 1]
