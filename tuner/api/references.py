"""The values behind a spec's `${NAME}` references."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuner.core import secrets
from tuner.core.errors import BadInput
from tuner.deploy.withheld import withheld_values
from tuner.engines.command import references_in_its_key
from tuner.spec.document import Location
from tuner.spec.env_files import read_env_files
from tuner.spec.schema import Spec


def available_values(spec: Spec) -> dict[str, str]:
    """The spec's own outrank those of its files, and those the environment's."""
    engine, values = spec.engine, dict(os.environ)
    values |= read_env_files(filter(os.path.isfile, engine.env_file))
    # As in Compose, a deployment's own variables outrank those of its files.
    withheld = withheld_values(engine.imported_from, spec.model) if engine.imported_from else {}
    for own in (withheld, spec.origin.literals):
        values |= {name: _resolved(text, own | values) for name, text in own.items()}
    # A Pod takes these from the cluster's Secrets, so here each stands for itself.
    of_the_pod = list(filter(secrets.is_secret_name, engine.container.template.variables))
    if engine.container.is_pod:
        of_the_pod += references_in_its_key(engine.kind, engine.flags, engine.env)
    return {name: f"${{{name}}}" for name in of_the_pod} | values


def _resolved(text: str, values: Mapping[str, str]) -> str:
    """A secret may hold a reference of the user's own."""
    return secrets.REFERENCE.sub(lambda found: values.get(found[1], found[0]), text)


def referenced_values(spec: Spec, of_best: Sequence[str] = ()) -> dict[str, str]:
    """The value behind each ${NAME} in the spec, and behind those of a result's best config."""
    available = available_values(spec)
    places = {name: place for place, entry in _entries(spec) for name in secrets.references(entry)}
    if unset := [name for name in places if name not in available]:
        others = f" The same goes for {', '.join(unset[1:])}." if unset[1:] else ""
        problem = f"refers to ${{{unset[0]}}}, which is not set. {_how_to_set(spec)}{others}"
        raise spec.error(places[unset[0]], problem)
    if unset := [name for name in of_best if name not in available]:
        raise BadInput(f"the best config refers to ${{{unset[0]}}}, which is not set. Export it first.")
    # Its shell reads any others.
    in_the_scorer = [
        name for name in secrets.references(spec.quality.command) if name in spec.origin.literals
    ]
    return {name: available[name] for name in (*places, *of_best, *in_the_scorer)}


def _entries(spec: Spec) -> Iterator[tuple[Location, Any]]:
    for section, content in (("engine", spec.engine), ("search", spec.search)):
        for key, entries in content.model_dump().items() if content else ():
            if isinstance(entries, dict):
                yield from (((section, key, name), entry) for name, entry in entries.items())
            else:
                yield (section, key), entries


def _how_to_set(spec: Spec) -> str:
    files = list(spec.engine.env_file)
    if spec.engine.imported_from:
        files.append(f"this model's launch in {spec.engine.imported_from}")
    return f"Export it first, or set it in {' or '.join(files)}." if files else "Export it first."
