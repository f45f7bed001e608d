"""The space that a study gets where its spec gives none, from its engine's flag records."""

from collections.abc import Collection, Mapping
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag
from tuner.core.json_keys import head_of, setting
from tuner.engines.problem import SearchSpace, TuningProblem
from tuner.engines.registry import ENGINES
from tuner.engines.space import Choices
from tuner.engines.translation import Translator, distinct

_MOST_LENGTHS = 6


def default_space(study: TuningProblem, pinned: Collection[str]) -> SearchSpace:
    engine, own = ENGINES[study.build.kind], study.baseline.flags | study.baseline.env
    pinned = [*pinned, *(name for name, value in own.items() if _is_a_need(engine.flags[name], value))]
    choices = {
        name: values for name, values in _could_pay(study).items() if not engine.flags[name].takes_away
    }
    guesses = engine.space.first_guesses(study, choices)
    name = engine.flags.named_for("context")
    if study.goal.needs_context and name and (lengths := _lengths(study)):
        choices[name] = lengths
        guesses.append({name: lengths[-1]})
    space = _with_the_baseline(
        study, _unpinned(engine.flags, _in_this_build(choices, study), own, pinned), pinned
    )
    possible = [_within(space, guess) for guess in guesses]
    return SearchSpace(
        flags={name: values for name, values in space.items() if not name.isupper()},
        env={name: values for name, values in space.items() if name.isupper()},
        levers=list(space),
        first_guesses=[guess for guess in possible if guess],
    )


def _is_a_need(flag: Flag, value: Any) -> bool:
    return flag.is_a_need is not None and flag.is_a_need(value)


def _with_the_baseline(study: TuningProblem, choices: Choices, pinned: Collection[str]) -> Choices:
    """The baseline's own value is a choice too, and its other tunable settings may be dropped."""
    own = study.baseline.flags | study.baseline.env
    # Where keys of a JSON flag are searched, the user's other keys stay.
    kept = {*pinned, *(head_of(name) for name in choices if "." in name)}
    flags, space = ENGINES[study.build.kind].flags, {}
    for name in dict.fromkeys([*choices, *own]):
        flag = flags[name]
        values = [setting(own, name), *choices.get(name, [])]
        if flag.is_tunable and _applies(flag, study):
            values.append(None)
        values = distinct([None if value == flag.default else value for value in values])
        if not (flag.has_late_default or flags.shifts_defaults(study.baseline)):
            values = _without_repeats(values, study.defaults.of(name))
        if name not in kept and len(values) > 1:
            space[name] = values
    return space


def _without_repeats(values: list[Any], default: Any) -> list[Any]:
    """To state the engine's default and to leave it out are one choice. The first is the baseline's."""
    if default is None or None not in values or default not in values:
        return values
    repeat = None if values[0] == default else default
    return [value for value in values if value != repeat]


def _within(space: Choices, guess: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a guess that the space holds, by the search's keys."""
    held = {name: value for name, value in guess.items() if value in space.get(name, [])}
    return {f"env.{name}" if name.isupper() else name: value for name, value in held.items()}


def only_if_listed(study: TuningProblem, pinned: Collection[str]) -> Choices:
    """The levers that could pay but take something from clients, and that the spec does not mention."""
    mentioned = {*pinned, *study.search.flags, *study.baseline.flags}
    return {
        name: values
        for name, values in _in_this_build(_could_pay(study), study).items()
        if ENGINES[study.build.kind].flags[name].takes_away and name not in mentioned
    }


def _could_pay(study: TuningProblem) -> Choices:
    engine = ENGINES[study.build.kind]
    choices = engine.space.refine(study, {f.name: f.choices(study) for f in engine.flags if f.choices})
    return {
        name: values for name, values in choices.items() if values and _applies(engine.flags[name], study)
    }


def _applies(flag: Flag, study: TuningProblem) -> bool:
    has = {
        None: True,
        "generation": not study.workload.is_pooling,
        "kv_cache": study.has_kv_cache,
        "cpu": study.device.is_cpu,
    }
    return has[flag.needs]


def _in_this_build(choices: Choices, study: TuningProblem) -> Choices:
    engine, catalog = ENGINES[study.build.kind], study.build.flags
    translator = Translator(engine, catalog)

    def offered(name: str, values: list[Any]) -> list[Any]:
        if name.isupper():
            return [] if engine.flags[name].removed else values
        if not _has_flag(study, name):
            return []
        if not catalog:
            return values
        listed = catalog[name].choices if name in catalog else []
        meant = (translator.flag(name, value).value for value in values)
        return [value for value in meant if not listed or str(value) in listed]

    return {name: found for name, values in choices.items() if (found := offered(name, values))}


def _has_flag(study: TuningProblem, name: str) -> bool:
    """By its help, or else by its defaults. Only those list the keys of a JSON flag, if they do."""
    catalog, defaults, head = study.build.flags, study.defaults, head_of(name)
    if catalog and head not in catalog:
        return False
    lists_keys = any(each.startswith(f"{head}.") for each in defaults.values)
    if name != head and lists_keys:
        return defaults.has(name)
    if catalog or not defaults.values:
        return bool(catalog) or not ENGINES[study.build.kind].flags[name].removed
    return defaults.has(head)


def _unpinned(flags: FlagTable, choices: Choices, own: Mapping[str, Any], pinned: Collection[str]) -> Choices:
    """A pin holds a flag's keys too, and holds against a value that needs it changed."""

    def is_pinned(name: str) -> bool:
        return name in pinned or head_of(name) in pinned

    def may_set(name: str, value: Any) -> bool:
        is_free = not is_pinned(name) and (name in choices or setting(own, name) is None)
        return is_free or setting(own, name) == value

    def allowed(name: str, values: list[Any]) -> list[Any]:
        implies = flags[name].implies or (lambda value: {})
        return [value for value in values if all(may_set(*needed) for needed in implies(value).items())]

    return {name: allowed(name, values) for name, values in choices.items() if not is_pinned(name)}


def _lengths(study: TuningProblem) -> list[int]:
    """Halving from the most that the model holds, down to what the workload and the SLO need."""
    stated = ENGINES[study.build.kind].space.context(study.baseline.flags) or 0
    longest = max(study.checkpoint.context or 4 * stated, stated)
    shortest = max(study.longest_request, study.goal.slo.get("context", 0))
    halves = [longest >> step for step in range(_MOST_LENGTHS) if longest >> step >= shortest]
    floor = [int(shortest)] if "context" in study.goal.slo and shortest <= longest else []
    is_only_a_limit = "context" not in study.goal.objectives
    return floor if is_only_a_limit else sorted({*halves, *floor})
