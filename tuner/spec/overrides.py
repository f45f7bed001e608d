"""Changes to a spec that are given beside it, as with `--set`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.flag_table import FlagTable
from tuner.spec.document import Document, parse_document
from tuner.spec.engine_rules import EngineRules
from tuner.spec.schema import EngineSection
from tuner.spec.settings import flag_name
from tuner.spec.workload import LOADS

# The keys of a workload that an override replaces, since they can't stand together.
_IN_PLACE_OF = {
    **dict.fromkeys(LOADS, LOADS),
    "trace": ("prompts", "concurrency", "request_rate", "batch"),
    "prompts": ("trace", "speed", "time_unit"),
}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`key=value` texts as overrides; each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key:
            raise BadInput(f"--set {key}: expected KEY=VALUE, such as workload.input_tokens=512.")
        overrides[key] = parse_document(value, f"--set {key}").data
    return overrides


def override(document: Document, key: str, value: Any, engines: Sequence[EngineRules]) -> None:
    # A flag's name may have dots of its own.
    *sections, last = key.split(".", -1 if key.startswith("engine.container.pod.") else 2)
    holder = document.data
    for section in sections:
        if section == "workload" and isinstance(holder.get(section), str):
            holder[section] = {"preset": holder[section]}
        if section == "quality" and isinstance(holder.get(section), str):
            holder[section] = {"file": holder[section]}
        # A copy, since an alias may share the mapping.
        holder[section] = dict(holder[section]) if isinstance(holder.get(section), dict) else {}
        holder = holder[section]
    if sections[-1:] == ["flags"]:
        flags = _flags_of(document, engines)
        last = next((typed for typed in holder if _same_flag(flags, typed, last)), last)
    for other in _replaced_by(key, value, holder):
        holder.pop(other, None)
    for other in _IN_PLACE_OF.get(last, ()) if sections == ["workload"] else ():
        holder.pop(other, None)
    holder[last] = value
    document.overridden.add((*sections, last))


def _replaced_by(key: str, value: Any, engine: Mapping[str, Any]) -> list[str]:
    """The keys of the engine's old source. A command that was run inside one image suits the next."""
    if key == "engine.image":
        if bool(value) == bool(engine.get("image")):
            return []
        return ["install", "command"] if value else ["install", "command", "container"]
    return {"engine.install": ["command", "image", "container"], "engine.command": ["install"]}.get(key, [])


def _flags_of(document: Document, engines: Sequence[EngineRules]) -> FlagTable:
    """Those of the engine that it names so far."""
    named = EngineSection.engine_named_in(document.data.get("engine"), engines)
    return (named or engines[0]).flags


def _same_flag(flags: FlagTable, one: str, other: str) -> bool:
    try:
        return flag_name(flags, one) == flag_name(flags, other)
    except ValueError:
        return False  # validation reports it, with its line
