"""What clients call the model and the adapters that a config serves."""

from collections.abc import Mapping
from typing import Any

from tuner.engines.registry import ENGINES
from tuner.workload.files.selection import ServedNames, served_names


def names_served(kind: str, model: str, flags: Mapping[str, Any]) -> ServedNames:
    table = ENGINES[kind].flags
    aliases = [str(each) for each in _listed(flags.get(table.named_for("served_name")))]
    labelled = (each for name, value in flags.items() if table[name].is_labelled for each in _listed(value))
    adapters = [
        str(each.get("name") if isinstance(each, dict) else each).partition("=")[0] for each in labelled
    ]
    return served_names(model, aliases, adapters)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, list) else [value] if value else []
