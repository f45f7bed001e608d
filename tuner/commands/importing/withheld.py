"""The values that an imported spec leaves in the file that it came from."""

from collections.abc import Sequence

from tuner.commands.importing.reading import launches_in_file
from tuner.commands.importing.writing import concealed_spec
from tuner.core.errors import BadInput


def withheld_values(file: str, models: Sequence[str]) -> dict[str, str]:
    """By their references' names. One on which the file's launches of these models disagree is left out."""
    try:
        launches = launches_in_file(file)
    except BadInput:  # it is on another machine, or starts nothing without its arguments
        return {}
    launches = [each for each in launches if not each.condition] or launches
    own = [each for each in launches if each.model in models] or launches
    first, *others = (concealed_spec(launch, [])[1] for launch in own)
    agreed = {name: v for name, v in first.items() if all(each.get(name) == v for each in others)}
    return own[0].dotenv | agreed
