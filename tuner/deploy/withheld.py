"""The values that an imported spec leaves in the file that it came from."""

import os
from collections.abc import Sequence

from tuner.core.errors import BadInput
from tuner.deploy.importing.reading import launches_in_file
from tuner.deploy.importing.writing import concealed_spec


def withheld_values(file: str, models: Sequence[str]) -> dict[str, str]:
    """By their references' names. One on which its deployments of these models disagree is left out."""
    try:
        deployments = launches_in_file(file)
    except BadInput:  # it is on another machine, or starts nothing without its arguments
        return {}
    deployments = [each for each in deployments if not each.condition] or deployments
    if not (own := [each for each in deployments if _may_serve(each.model, models, file)]):
        return deployments[0].dotenv
    first, *others = (concealed_spec(deployment, [])[1] for deployment in own)
    agreed = {name: v for name, v in first.items() if all(each.get(name) == v for each in others)}
    return own[0].dotenv | agreed


def _may_serve(model: str | None, models: Sequence[str], file: str) -> bool:
    """Another model's launch has other secrets."""
    if not model or "$" in model:  # which the user has filled in
        return True
    places = (
        os.path.abspath(os.path.join(base, os.path.expanduser(model))) for base in (os.path.dirname(file), "")
    )
    return bool({model, *places}.intersection(models))
