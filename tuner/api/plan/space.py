"""What a plan says of a study's space: what is searched, what is left out, and around which defaults."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from tuner.api.plan.duration import expected_length
from tuner.core.json_keys import head_of, nested
from tuner.core.units import plain
from tuner.engines.default_space import only_if_listed
from tuner.engines.translation import distinct
from tuner.report.notices import sentence
from tuner.search.space import Space
from tuner.spec.domains import extremes
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition
from tuner.study.notices.engine import source_of_defaults

_MOST_WIDTHS = 16  # of each parallel size, that are tried for a layout that fits


def origin_of_defaults(study: StudyDefinition) -> str:
    if study.defaults.source == "engine":
        return f"The defaults are those that {study.build.kind} {study.build.version} itself gave."
    return sentence(source_of_defaults(study))


def defaults_entry(study: StudyDefinition) -> dict[str, Any]:
    """Of the flags that a default space may search."""
    known = study.defaults.only_known()
    values = {name: value for name, value in known.values.items() if study.flags[name].choices}
    return known.model_dump(include={"source", "release"}) | {"values": values}


def notes_on_the_space(study: StudyDefinition, spec: Spec) -> Iterator[str]:
    if study.search.levers:
        yield from study.engine.space.left_out(study)
        yield from _levers_to_ask_for(study, spec)
    if spec.allow_lossy and spec.search and not spec.search.defaults:
        yield "allow_lossy adds only to the default space. For that, set search.defaults: true."


def _levers_to_ask_for(study: StudyDefinition, spec: Spec) -> Iterator[str]:
    for name, values in only_if_listed(study, spec.engine.pin).items():
        listed = f"search: {{defaults: true, flags: {{{name}: {json.dumps([None, *values])}}}}}"
        yield f"{name} could pay, but with it {study.flags[name].takes_away}. To search it, add `{listed}`."


def narrowest_layout(study: StudyDefinition) -> list[str]:
    """Of the search's, where only the baseline's layout changes."""
    space = Space(study)
    widths = [each for each in space.dimensions if each.flag.multiplies_devices]
    keys = [each.key for each in widths]
    values = [[each.at(place) for place in range(int(min(each.size, _MOST_WIDTHS)))] for each in widths]
    fitting = []
    for row in itertools.product(*values):
        config = space.config(dict(zip(keys, row, strict=True)))
        if space.is_launchable(config) and study.engine.memory.estimate(study, config).fits:
            fitting.append(config)
    if not (widths and fitting):
        return []
    narrowest = min(fitting, key=study.devices_for)
    changes = ", ".join(f"{name}: {plain(new)}" for name, _, new in narrowest.changes_from(study.baseline))
    if not changes:
        return []
    advice = "Put that under engine.flags, since the times below are for the baseline's width."
    return [f"It should fit on {study.devices_for(narrowest)} devices, with {changes}. {advice}"]


def search_entries(study: StudyDefinition, sharers: int) -> dict[str, Any]:
    searched = study.search.model_dump(mode="json", include={"flags", "env"}, exclude_none=True)
    own = study.baseline.model_dump()
    keys = [name for name in study.search.levers if "." in name]
    searched_keys = {name: searched["flags"].pop(name) for name in keys}
    searched["flags"] |= {
        head: _whole_values(study, head, keys) for head in dict.fromkeys(map(head_of, keys))
    }
    own["flags"] = nested(own["flags"], {head_of(name) for name in own["flags"]} - searched["flags"].keys())
    expected = expected_length(study, sharers)
    return {
        "searched": searched,
        "searched_keys": searched_keys,
        "fixed": {part: {n: v for n, v in own[part].items() if n not in searched[part]} for part in searched},
        "workload": study.workload.model_dump(mode="json", exclude_none=True),
        "traffic": study.traffic and study.traffic.model_dump(mode="json"),
        "quality": study.gate and study.gate.model_dump(),
        "trials": expected.trials,
        "duration_s": round(expected.clock_s),
        "likely_trials": expected.trials,
        "device_time": expected.device_time.model_dump(),
    }


def _whole_values(study: StudyDefinition, head: str, keys: list[str]) -> list[Any]:
    """Every JSON that the flag can get from its searched keys and the user's own."""
    space, own_keys = Space(study), [name for name in keys if head_of(name) == head]
    rows = itertools.product(*(extremes(study.search.flags[name]) for name in own_keys))
    chosen = [dict(zip(own_keys, row, strict=True)) for row in rows]
    configs = (space.config(guess | each) for guess in ({}, *space.guesses) for each in chosen)
    return distinct([nested(config.flags).get(head) for config in configs])
