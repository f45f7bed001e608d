"""Reading specs, and making one from a launch command."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.commands.importing.reading import launches_in_file
from tuner.commands.importing.withheld import withheld_values
from tuner.commands.importing.writing import import_spec, picked, spec_text
from tuner.commands.json_schema import spec_schema
from tuner.core.errors import BadInput
from tuner.spec.loading import SpecSource, load_spec, parse_assignments, shipped_specs
from tuner.spec.schema import Spec
from tuner.spec.tries import parse_try

__all__ = ["Spec", "import_spec", "load_spec", "parse_assignments", "shipped_specs", "spec_schema"]


def load_with_tries(source: SpecSource, overrides: Mapping[str, Any], tries: Sequence[str]) -> Spec:
    """`tries`, as `--try` takes them, are added to the spec's own."""
    spec = load_spec(source, overrides)
    if not tries:
        return spec
    own = [each.model_dump() for each in spec.search.tries] if spec.search else []
    space = {"search.defaults": spec.search.defaults} if spec.search else {}
    extended = load_spec(source, {**overrides, **space, "search.try": [*own, *map(parse_try, tries)]})
    extended._literals |= spec._literals
    return extended


def import_file(
    file: str, pick: int, env: Sequence[str] = (), args: Sequence[str] | None = None
) -> tuple[str, list[str]]:
    """The YAML of a spec for command number `pick`, and a line on each command in the file."""
    if not all(re.match(r"[A-Za-z_]\w*=", each) for each in env):
        raise BadInput("--env: expected NAME=VALUE.")
    launches = launches_in_file(file, dict(each.split("=", 1) for each in env), args)
    launch, summaries = picked(launches, pick), [each.summary for each in launches]
    if file == "-" or not os.path.isfile(file):  # a pipe can be read only once
        return spec_text(launch, "standard input" if file == "-" else file), summaries
    return spec_text(launch, file, withheld_values(file, [launch.model or ""])), summaries
