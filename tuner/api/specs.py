"""Reading specs, and making one from a launch command."""

from tuner.commands.importing.reading import launches_in_file
from tuner.commands.importing.writing import import_spec, picked, spec_text
from tuner.commands.json_schema import spec_schema
from tuner.spec.loading import load_spec, parse_assignments, shipped_specs
from tuner.spec.schema import Spec

__all__ = ["Spec", "import_spec", "load_spec", "parse_assignments", "shipped_specs", "spec_schema"]


def import_file(file: str, pick: int) -> tuple[str, list[str]]:
    """The YAML of a spec for command number `pick`, and a line on each command in the file."""
    launches = launches_in_file(file)
    return spec_text(picked(launches, pick)), [launch.summary for launch in launches]
