"""The values behind a spec's `${NAME}` references."""

import os
from collections.abc import Iterator
from typing import Any

from tuner.commands.importing.withheld import withheld_values
from tuner.core import secrets
from tuner.spec.document import Location
from tuner.spec.env_files import read_env_files
from tuner.spec.schema import Spec


def available_values(spec: Spec) -> dict[str, str]:
    """The spec's own outrank those of its files, and those the environment's."""
    engine, values = spec.engine, dict(os.environ)
    values |= read_env_files(filter(os.path.isfile, engine.env_file))
    if engine.imported_from:  # whose own variables outrank its files', as in Compose
        values |= withheld_values(engine.imported_from, spec.model)
    # A literal may hold a reference of the user's own beside its secret.
    return values | {
        name: secrets.REFERENCE.sub(lambda found: values.get(found[1], found[0]), literal)
        for name, literal in spec._literals.items()
    }


def referenced_values(spec: Spec) -> dict[str, str]:
    """The value behind each ${NAME} in the spec."""
    available, values = available_values(spec), {}
    for place, entry in _entries(spec):
        for name in secrets.references(entry):
            if name not in available:
                raise spec._error(place, f"refers to ${{{name}}}, which is not set. {_how_to_set(spec)}")
            values[name] = available[name]
    in_the_scorer = secrets.references(spec.quality.command)  # whose shell reads all others
    return values | {name: available[name] for name in in_the_scorer if name in spec._literals}


def _entries(spec: Spec) -> Iterator[tuple[Location, Any]]:
    for section, content in (("engine", spec.engine), ("search", spec.search)):
        for key, entries in content.model_dump().items() if content else ():
            if isinstance(entries, dict):
                yield from (((section, key, name), entry) for name, entry in entries.items())
            else:
                yield (section, key), entries


def _how_to_set(spec: Spec) -> str:
    files = [*spec.engine.env_file, *filter(None, [spec.engine.imported_from])]
    return f"Export it first, or set it in {' or '.join(files)}." if files else "Export it first."
