"""The fields of a record under one name each, wherever and however a log keeps them."""

import ast
import contextlib
import functools
import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

Fields = dict[str, Any]
EMPTY = (None, "")

_SPELLINGS = {
    "conversations": "conversation",
    "prompt": "text_input",
    "input": "inputs",
    "system": "system_prompt instructions",
    "stop": "stop_sequences",
    "max_tokens": "max_completion_tokens max_new_tokens max_output_tokens",
    "input_tokens": "input_length input_len prompt_tokens prompt_len prompt_length contexttokens "
    "context_tokens request_tokens num_prefill_tokens",
    "output_tokens": "output_length output_len completion_tokens generatedtokens generated_tokens "
    "response_tokens num_decode_tokens",
    "timestamp": "@timestamp time ts datetime created created_at arrival arrival_time arrived_at start_time "
    "started_at request_time",
    "timestamp_ms": "time_ms ts_ms arrival_ms arrival_time_ms",
    "timestamp_s": "time_s ts_s arrival_s arrival_time_s",
    "session_id": "sessionid session conversation_id conversationid thread_id chat_id",
    "turn": "turn_id turn_index",
    "think_time": "think_time_s think_s",
    "think_time_ms": "delay delay_ms",  # AIPerf's name, and its unit
    "url": "endpoint path route",
}
_CANONICAL = {other: name for name, others in _SPELLINGS.items() for other in others.split()}
# These hold more of the record's fields.
_WRAPPERS = frozenset(
    {"request", "body", "request_body", "payload", "extra_body", "sampling_params", "parameters", "params"}
)
_RESPONSES = frozenset({"response", "response_body"})
_NESTED = _WRAPPERS | _RESPONSES | {"usage", "metadata"}


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def canonical(name: str) -> str:
    key = "_".join(name.lower().replace("-", " ").split())
    return _CANONICAL.get(key, key)


def flattened(record: dict[str, Any]) -> Fields:
    names, nested, has_twins = _layout(tuple(record))
    fields = dict(zip(names, record.values(), strict=True))
    if has_twins:
        fields |= {name: v for name, v in zip(names, record.values(), strict=True) if v not in EMPTY}
    for name in nested:
        if isinstance(inner := structured(fields[name]), dict):
            _merge(fields, name, inner)
    return fields


def columns_of(records: Sequence[Any]) -> dict[str, Sequence[Any]] | None:
    """Where all have the same flat layout, which is quick to tell. Otherwise each needs `flattened`."""
    if set(map(type, records)) != {dict} or len(set(map(len, records))) > 1:
        return None
    names, nested, has_twins = _layout(tuple(records[0]))
    columns = (list(map(itemgetter(key), records)) for key in records[0])
    try:
        return None if nested or has_twins else dict(zip(names, columns, strict=True))
    except KeyError:
        return None


def structured(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON or, where pandas wrote it, as Python."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


@functools.lru_cache(maxsize=1024)
def _layout(keys: tuple[str, ...]) -> tuple[tuple[str, ...], list[str], bool]:
    """A file has few layouts and many rows."""
    names = tuple(map(canonical, keys))
    # pandas.json_normalize writes a nested field as usage.completion_tokens.
    parts = (name.split(".") for name in names)
    names = tuple(canonical(p[-1]) if _NESTED.issuperset(p[:-1]) else ".".join(p) for p in parts)
    return names, [name for name in dict.fromkeys(names) if name in _NESTED], len(set(names)) < len(names)


def _merge(fields: Fields, name: str, inner: dict[str, Any]) -> None:
    found = flattened(inner)
    if name in _RESPONSES:
        found = {
            key: found[key] for key in ("choices", "usage", "input_tokens", "output_tokens") if key in found
        }
        if not found:
            return  # an answer that is itself JSON
    elif name == "usage":
        found = {key: found.get(key) for key in ("input_tokens", "output_tokens")} | {"usage": True}
    elif name == "metadata":
        found = {"metadata": inner, "session_id": fields.get("session_id") or found.get("session_id")}
    del fields[name]
    fields |= {key: value for key, value in found.items() if value not in EMPTY or key not in fields}
