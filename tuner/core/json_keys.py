"""Settings that are keys of one JSON flag, such as compilation-config.pass_config.fuse_attn_quant."""

from collections.abc import Container, Mapping
from typing import Any


def head_of(name: str) -> str:
    return name.partition(".")[0]


def setting(settings: Mapping[str, Any], name: str) -> Any:
    """Whether it is written with dots or inside its flag's JSON."""
    if name in settings or "." not in name:
        return settings.get(name)
    found: Any = settings
    for key in name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def nested(flags: Mapping[str, Any], dotted: Container[str] = ()) -> dict[str, Any]:
    """With each dotted key inside its flag's JSON, since the engine reads only one of the two forms.

    None removes a key. The `dotted` flags stay as they are unless they have JSON too.
    """
    merged = dict(flags)
    for name in (name for name in flags if "." in name and "+" not in name):
        head, *keys = name.split(".")
        if isinstance(flags.get(head), dict) or (flags.get(head) is None and head not in dotted):
            merged[head] = _with_key(merged.get(head), keys, merged.pop(name))
    return {name: value for name, value in merged.items() if value is not None}


def _with_key(holder: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    entries = dict(holder) if isinstance(holder, dict) else {}
    entries[keys[0]] = _with_key(entries.get(keys[0]), keys[1:], value)
    if entries[keys[0]] is None:
        del entries[keys[0]]
    return entries or None
