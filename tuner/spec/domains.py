"""The values that one searched flag or variable may take."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationInfo

from tuner.core.errors import suggestion
from tuner.core.flags import is_negation
from tuner.core.record import Record
from tuner.core.units import number, truth_in
from tuner.spec import settings
from tuner.spec.engine_rules import flags_in
from tuner.spec.settings import Misplaced, checked_flag_value, flag_name, read_mapping

_RANGE_KEYS = ("low", "high", "step", "log")


class Range(Record):
    """Whole numbers if its figures are all whole numbers, else decimals."""

    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False

    @property
    def whole(self) -> bool:
        return all(isinstance(figure, int) for figure in (self.low, self.high, self.step or 1))


# In a list of choices, None means that the setting is left out.
Domain = Range | list[Any]


def extremes(domain: Domain) -> list[Any]:
    return [domain.low, domain.high] if isinstance(domain, Range) else domain


def read_flag_domains(raw: Any, info: ValidationInfo) -> dict[str, Domain]:
    table = flags_in(info)
    if table is None:
        return read_mapping(raw, lambda typed, value: (typed, _domain(value, lambda choice: choice)))

    def read(typed: str, value: Any) -> tuple[str, Domain]:
        name = flag_name(table, typed)
        if table.is_serving(name):
            raise ValueError("can't be searched: trials set it themselves. Move it to engine.flags.")
        domain = _domain(value, lambda choice: checked_flag_value(table, name, choice))
        if is_negation(name) and isinstance(domain, list):
            return name.removeprefix("no-"), [not c if isinstance(c, bool) else c for c in domain]
        if isinstance(domain, Range):
            if table[name].value_type in ("count", "integer", "length") and not domain.whole:
                raise ValueError("takes whole numbers, so write its range without decimals.")
            for bound in extremes(domain):
                checked_flag_value(table, name, bound)
        return name, domain

    return read_mapping(raw, read)


def read_env_domains(raw: Any, info: ValidationInfo) -> dict[str, Domain]:
    table = flags_in(info)

    def read(typed: str, value: Any) -> tuple[str, Domain]:
        if table and table.is_serving(typed):
            raise ValueError("can't be searched: trials set it themselves. Move it to engine.env.")
        return settings.env_name(typed), _domain(value, lambda choice: settings.env_value(typed, choice))

    return read_mapping(raw, read)


def _domain(raw: Any, read_choice: Callable[[Any], Any]) -> Domain:
    if isinstance(raw, Range | dict):
        return raw if isinstance(raw, Range) else _range(raw)
    if not isinstance(raw, list) or not raw:
        forms = "a list, such as [32, 64], or a range, such as {low: 8, high: 64}"
        raise ValueError(f"has nothing to search. Give {forms}; a fixed value belongs under 'engine'.")
    choices: dict[str, Any] = {}
    for index, typed in enumerate(raw):
        choice = read_choice(typed)
        # Optuna can't tell 1 from 1.0 or true.
        key = repr(float(choice)) if isinstance(choice, int | float) else json.dumps(choice, sort_keys=True)
        if key in choices:
            raise Misplaced((index,), f"choice {index + 1} repeats an earlier one. Remove it.")
        choices[key] = choice
    return list(choices.values())


def _range(raw: dict[str, Any]) -> Range:
    figures: dict[str, Any] = {}
    for key, value in raw.items():
        if key not in _RANGE_KEYS:
            known = {"min": "low", "max": "high"}.get(key)
            hint = f"Did you mean '{known}'?" if known else suggestion(key, _RANGE_KEYS)
            raise Misplaced((key,), f"is not part of a range. {hint}")
        try:
            if value is not None:
                figures[key] = _switch(value) if key == "log" else number(value)
        except ValueError as error:
            raise Misplaced((key,), str(error)) from None
    if missing := [key for key in ("low", "high") if key not in figures]:
        raise ValueError(f"a range needs '{missing[0]}', as in {{low: 8, high: 64}}.")
    return _checked(Range(**figures))


def _checked(found: Range) -> Range:
    if found.low > found.high:
        raise ValueError(f"the range is empty: low ({found.low}) is above high ({found.high}). Swap them.")
    if found.step is not None and found.step <= 0:
        raise Misplaced(("step",), "must be above 0.")
    if found.step is not None and found.low < found.high < found.low + found.step * (1 - 1e-9):
        raise Misplaced(("step",), "is wider than the range, so only 'low' would be tried. Make it smaller.")
    if found.log and found.step is not None:
        raise ValueError("a range can have 'log' or 'step', not both. Drop one, or list the values.")
    if found.log and found.low <= 0:
        raise ValueError("a range with 'log' must start above 0. Raise 'low', or drop 'log'.")
    return found


def _switch(value: Any) -> bool:
    if (truth := truth_in(str(value))) is None:
        raise ValueError("expected true or false.")
    return truth
