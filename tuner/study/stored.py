"""The studies that a database holds."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from tuner.comparison.succession import launch_noise
from tuner.core.errors import TunerError
from tuner.core.json_keys import setting
from tuner.core.launch import Launch
from tuner.engines.translation import distinct
from tuner.spec.domains import extremes
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace

_MOST_NEIGHBOURS = 20


def earlier_studies(out: Path, store: Store) -> list[StoredStudy]:
    """Those in this database, and in the latest readable ones beside it under `out`."""
    found = [study for name in store.names() for study in store.studies(name)]
    others = [db for db in (out / "trials").glob("*/study.db") if str(db.absolute()) != store.url.database]
    for path in sorted(others, key=os.path.getmtime)[-_MOST_NEIGHBOURS:]:
        workspace = Workspace(out, path.parent.name, f"sqlite:///{path}")
        with contextlib.suppress(TunerError, ValueError), workspace.reading() as other:
            found += other.studies(path.parent.name)
    return found


def with_earlier_noise(study: StudyDefinition, stored: Sequence[StoredStudy]) -> StudyDefinition:
    """A study that goes on keeps what it began with, so that later ones don't change its verdict."""
    if own := _own(study, stored):
        return study.model_copy(update={"earlier_noise": own.definition.earlier_noise})
    alike = (each for each in stored if each.definition.device.identity == study.device.identity)
    noise = launch_noise(alike)
    return study.model_copy(update={"earlier_noise": noise and tuple(noise)})


def with_earlier_tries(study: StudyDefinition, stored: Sequence[StoredStudy]) -> StudyDefinition:
    """A config that was given with --try stays on the front when a later run leaves that out."""
    own = _own(study, stored)
    pins, tries = study.spec.get("engine", {}).get("pin", ()), list(study.search.tries)
    for launch in own.launches if own else ():
        is_pinned = any(change.name in pins for change in study.changes_in(launch.config))
        if launch.is_users_try and launch.counts and launch.config not in tries and not is_pinned:
            tries.append(launch.config)
    return study.model_copy(update={"search": study.search.model_copy(update={"tries": tries})})


def with_earlier_levers(study: StudyDefinition, stored: Sequence[StoredStudy]) -> StudyDefinition:
    """A default space follows what is known of the engine. A value that was measured stays in it."""
    own = _own(study, stored)
    if own is None or _what_shapes_the_space(own.definition) != _what_shapes_the_space(study):
        return study
    flags, env, levers = dict(study.search.flags), dict(study.search.env), list(study.search.levers)
    for name in own.definition.search.levers:
        domains, unchanged = env if name.isupper() else flags, setting(study.baseline.settings, name)
        offered = extremes(domains.get(name, [unchanged]))
        measured = (setting(launch.config.settings, name) for launch in own.launches if launch.curve)
        values = distinct([*offered, *measured])
        if len(values) > len(offered) and not study.flags[name].takes_away:
            domains[name] = values
            levers = distinct([*levers, name])
    search = study.search.model_copy(update={"flags": flags, "env": env, "levers": levers})
    return study.model_copy(update={"search": search})


def _what_shapes_the_space(study: StudyDefinition) -> list[object]:
    spec = study.spec
    return [spec.get("search"), spec.get("engine", {}).get("pin"), spec.get("allow_lossy")]


def _own(study: StudyDefinition, stored: Sequence[StoredStudy]) -> StoredStudy | None:
    for each in stored:
        if (each.definition.name, each.definition.fingerprint) == (study.name, study.fingerprint):
            return each
    return None


def first_served_version(launches: Sequence[Launch]) -> str | None:
    return next((e.outcome.served_version for e in launches if e.outcome and e.outcome.served_version), None)


def as_stored(study: StudyDefinition, store: Store) -> StudyDefinition:
    """`study`, under the fingerprint of the stored one that it goes on from, if there is one."""
    stored = store.studies(study.name)
    own = _with_the_conditions_of(study, stored)
    if own is None:
        return study
    # An engine behind a wrapper may have been upgraded, which shows only in what its server reports.
    reported = {}
    for each in stored:
        if set(each.definition.conditions_unlike(study)) <= {"served_version"}:
            for launch in each.launches:
                if launch.outcome and launch.outcome.served_version:
                    reported[launch.started_at] = launch.outcome.served_version
    if reported and reported[max(reported)] != first_served_version(own.launches):
        study = study.model_copy(update={"served_version": reported[max(reported)]})
        own = _with_the_conditions_of(study, stored)
    return study.model_copy(update={"stored_fingerprint": own.definition.fingerprint}) if own else study


def _with_the_conditions_of(study: StudyDefinition, stored: Sequence[StoredStudy]) -> StoredStudy | None:
    return next((each for each in reversed(stored) if not each.definition.conditions_unlike(study)), None)
