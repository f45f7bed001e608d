"""`search.try`: configs that the user wants measured, each as its changes to the baseline."""

import re
import shlex
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from tuner.core.errors import BadInput
from tuner.core.flag_table import FlagTable
from tuner.core.units import describe
from tuner.spec.document import Bare, parse_document
from tuner.spec.engine_rules import flags_in
from tuner.spec.section import Section
from tuner.spec.settings import Misplaced, env_name, env_value, flag_name, read_flags, read_mapping

_EXAMPLE = "{flags: {max-num-seqs: 96}}"
_EXPECTED = "--try: expected NAME=VALUE, as in --try 'max-num-seqs=96 enforce-eager=true'."
_NEXT_SETTING = re.compile(r",(?=[\w.-]+=)")
_NEXT_NAME = re.compile(r"--?[A-Za-z]|[\w.-]+=")


def _flags(raw: Any, info: ValidationInfo) -> Any:
    """null takes a flag of the baseline away."""
    table = flags_in(info)
    if table is None:
        return raw
    removed = read_mapping(raw, lambda typed, value: (flag_name(table, typed), value))
    given = read_flags(table, {name: value for name, value in raw.items() if value is not None})
    return {name: None for name, value in removed.items() if value is None} | given


def _env(raw: Any) -> dict[str, str | None]:
    return read_mapping(raw, lambda typed, value: (env_name(typed), env_value(typed, value)))


class Try(Section):
    flags: Annotated[dict[str, Any], BeforeValidator(_flags)] = {}
    env: Annotated[dict[str, str | None], BeforeValidator(_env)] = {}

    @classmethod
    def _where_it_belongs(cls, typed: str, flags: FlagTable) -> str:
        return f"Write each config as {_EXAMPLE}, with any variables under 'env'."

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not any(given.values()):
            raise ValueError(f"changes nothing. Write each config as {_EXAMPLE}.")
        return given


def read_tries(raw: Any) -> list[Any]:
    items = raw if isinstance(raw, list) else [raw]
    for index, item in enumerate(items):
        if not isinstance(item, dict | Try):
            raise Misplaced((index,), f"expected a config such as {_EXAMPLE}, but found {describe(item)}.")
    return items


def parse_try(text: str) -> Any:
    """From `a=1 b=2`, flags as the engine takes them, or YAML. A name in capitals is a variable's."""
    if not text.strip():
        raise BadInput(_EXPECTED)
    if text.lstrip().startswith("{"):
        data = parse_document(text, "--try").data
        return data if isinstance(data, dict) and data.keys() <= {"flags", "env"} else {"flags": data}
    try:
        words = [part for word in shlex.split(text) for part in _NEXT_SETTING.split(word)]
    except ValueError:
        raise BadInput("--try: a quote is never closed.") from None
    found: dict[str, dict[str, Any]] = {"flags": {}, "env": {}}
    while words:
        name, equals, value = words.pop(0).partition("=")
        if not equals and not name.startswith("-"):
            raise BadInput(_EXPECTED)
        if not equals:
            has_value = words and not _NEXT_NAME.match(words[0])
            value = words.pop(0) if has_value else "true"
        is_variable = name.isupper() and not name.startswith("-")
        found["env" if is_variable else "flags"][name] = None if value == "null" else Bare(value)
    return found
