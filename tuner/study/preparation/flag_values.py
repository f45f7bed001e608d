"""Puts the baseline and each searched value through the engine's own parser, before any launch."""

from collections.abc import Callable
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.flags import CHECKPOINT
from tuner.core.secrets import references
from tuner.engines.command import argument_groups
from tuner.spec.domains import Domain, Range, extremes
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition

Refusals = Callable[[list[list[str]]], list[str | None] | None]


def with_checked_values(study: StudyDefinition, spec: Spec, refusals_of: Refusals) -> StudyDefinition:
    """A value of the spec's that is refused is an error. One of the default space is left out."""
    asked = _settings(study)
    answers = refusals_of([words for *_, words in asked]) if asked else []
    if answers is None:
        return study  # its defaults say that it gave no answer
    space, mistakes, notes = dict(study.search.flags), [], []
    for (section, name, value, _), why in zip(asked, answers, strict=True):
        if not why:
            continue
        refusal = f"{study.build.kind} {study.build.version} refuses it: {why.rstrip('.')}."
        if section == "try":
            mistakes.append(str(spec.error(("search", "try"), f"{name}: {refusal}")))
        is_given = section == "engine" or (
            section == "search" and spec.search is not None and name in spec.search.flags
        )
        if is_given and name not in spec.origin.outdated_flags:
            mistakes.append(str(spec.error((section, "flags", name), refusal)))
        elif section == "search" and not isinstance(choices := space[name], Range):
            space[name] = [choice for choice in choices if choice != value] or [None]
            notes.append(f"--{name} {value} is not searched, since {refusal}")
    if mistakes:
        raise BadInput("\n".join([*mistakes, "To launch it all the same, set engine.check_flags: false."]))
    return _noted(_narrowed(study, space), notes) if notes else study


def _narrowed(study: StudyDefinition, space: dict[str, Domain]) -> StudyDefinition:
    """With these flags to search, and only the first guesses that they allow."""
    guesses = [
        guess
        for guess in study.search.first_guesses
        if all(value in extremes(space[name]) for name, value in guess.items() if name in space)
    ]
    search = study.search.model_copy(update={"flags": space, "first_guesses": guesses})
    return study.model_copy(update={"search": search})


def _settings(study: StudyDefinition) -> list[tuple[str, str, Any, list[str]]]:
    """Each with its section of a spec, and its words. A reference may be a secret, and is left out."""
    own = study.baseline.flags | study.serving.flags
    given = [("engine", name, value) for name, value in own.items()]
    given += [("try", n, v) for each in study.search.tries for n, v in each.flags.items() if v != own.get(n)]
    for name, domain in study.search.flags.items():
        given += [("search", name, value) for value in extremes(domain) if value not in (None, own.get(name))]
    return [
        (section, name, value, groups[0])
        for section, name, value in given
        if name != CHECKPOINT and not references(value)
        if (groups := argument_groups(study.build.kind, {name: value}))
    ]


def _noted(study: StudyDefinition, notes: list[str]) -> StudyDefinition:
    return study.model_copy(update={"notes": [*study.notes, *notes]})
