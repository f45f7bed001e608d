"""The studies that a database holds."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from tuner.analysis.contests import launch_noise
from tuner.analysis.simplest import changes_in
from tuner.core.errors import TunerError
from tuner.core.records import Config, Launch
from tuner.search.definition import Definition, StoredStudy
from tuner.storage.store import Store, read_record
from tuner.storage.workspace import Workspace

_MOST_NEIGHBOURS = 20


def stored_studies(store: Store, name: str) -> list[StoredStudy]:
    """Oldest first."""
    rows = store.studies(name)
    return [StoredStudy(read_record(Definition, text), stop, launches) for text, stop, launches in rows]


def earlier_studies(out: Path, store: Store) -> list[StoredStudy]:
    """Those in this database, and in the latest readable ones beside it under `out`."""
    found = [study for name in store.names() for study in stored_studies(store, name)]
    others = [db for db in (out / "trials").glob("*/study.db") if str(db.absolute()) != store.url.database]
    for path in sorted(others, key=os.path.getmtime)[-_MOST_NEIGHBOURS:]:
        workspace = Workspace(out, path.parent.name, f"sqlite:///{path}")
        with contextlib.suppress(TunerError, ValueError), workspace.reading() as other:
            found += stored_studies(other, path.parent.name)
    return found


def with_earlier_noise(study: Definition, stored: Sequence[StoredStudy]) -> Definition:
    """A study that goes on keeps what it began with, so that later ones don't change its verdict."""
    for own in (each.definition for each in stored):
        if (own.name, own.fingerprint) == (study.name, study.fingerprint):
            return study.model_copy(update={"earlier_noise": own.earlier_noise})
    alike = (each for each in stored if each.definition.device.identity == study.device.identity)
    noise = launch_noise((each.definition, each.launches) for each in alike)
    return study.model_copy(update={"earlier_noise": noise and tuple(noise)})


def with_earlier_tries(study: Definition, stored: Sequence[StoredStudy]) -> Definition:
    """A config that was given with --try stays on the front when a later run leaves that out."""
    own = (
        each
        for each in stored
        if (each.definition.name, each.definition.fingerprint) == (study.name, study.fingerprint)
    )
    pins, tries = study.spec.get("engine", {}).get("pin", ()), list(study.search.tries)
    for launch in (
        launch for each in own for launch in each.launches if launch.purpose == "try" and launch.counts
    ):
        if launch.config not in tries and not changes_in(launch.config, study.baseline).keys() & pins:
            tries.append(launch.config)
    return study.model_copy(update={"search": study.search.model_copy(update={"tries": tries})})


def first_served_version(launches: Sequence[Launch]) -> str | None:
    return next((e.outcome.served_version for e in launches if e.outcome and e.outcome.served_version), None)


def as_stored(study: Definition, store: Store) -> Definition:
    """`study`, with what its earlier runs have settled about its fingerprint."""
    stored = {each.definition.fingerprint: each for each in stored_studies(store, study.name)}
    # The first release counted a described device's variable as part of the baseline.
    own = {name: value for name, value in study.serving.env.items() if name == study.device.variable}
    baseline = Config(flags=study.baseline.flags, env=study.baseline.env | own)
    older = study.model_copy(update={"baseline": baseline})
    study = older if older.fingerprint in stored and study.fingerprint not in stored else study
    if study.fingerprint not in stored:
        return study
    reported = {
        launch.started_at: launch.outcome.served_version
        for each in stored.values()
        if each.definition.model_copy(update={"served_version": None}).fingerprint == study.fingerprint
        for launch in each.launches
        if launch.outcome and launch.outcome.served_version
    }
    first = first_served_version(stored[study.fingerprint].launches)
    if reported and (latest := reported[max(reported)]) != first:
        return study.model_copy(update={"served_version": latest})
    return study
