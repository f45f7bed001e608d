"""The fields of a record under one name each, wherever and however a log keeps them."""

import ast
import contextlib
import functools
import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from tuner.workload.files.other_apis import from_event_stream

Fields = dict[str, Any]
EMPTY = (None, "")
IGNORED = " (ignore_fields)"

# Where a record has two, the earlier counts.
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
    "timestamp": "@timestamp arrival_time arrived_at arrival start_time starttime started_at created_at "
    "createdat created datetime ts time request_time",
    "timestamp_ms": "time_ms ts_ms arrival_ms arrival_time_ms",
    "timestamp_s": "time_s ts_s arrival_s arrival_time_s",
    "session_id": "sessionid session conversation_id conversationid thread_id chat_id",
    "turn": "turn_id turn_index",
    "think_time": "think_time_s think_s",
    "think_time_ms": "delay delay_ms",  # AIPerf's name, and its unit
    "url": "endpoint path route",
    "end_time": "endtime ended_at finished_at completed_at",
    "first_token_time": "completion_start_time",
    "latency_ms": "duration_ms e2e_ms",
}
_CANONICAL = {other: name for name, others in _SPELLINGS.items() for other in others.split()}
_PREFERENCE = {other: place for place, other in enumerate(_CANONICAL)}
# These hold more of the record's fields.
_WRAPPERS = frozenset(
    {"request", "body", "request_body", "payload", "extra_body"}
    | {"sampling_params", "parameters", "params", "model_parameters"}
)
_RESPONSES = frozenset({"response", "response_body"})
_OF_A_RESPONSE = ("choices", "usage", "input_tokens", "output_tokens", "cached_tokens")
# These say nothing of what was asked, so nobody expects them to be sent.
METADATA = frozenset(
    {"id", "uuid", "object", "request_id", "response_id", "trace_id", "span_id", "question_id", "category"}
    | {
        "user_id",
        "team_id",
        "api_key",
        "client_ip",
        "ip",
        "user_agent",
        "headers",
        "method",
        "metadata",
        "tags",
    }
    | {"status", "status_code", "finish_reason", "system_fingerprint", "provider", "api_base", "level"}
    | {"total_tokens", "cost", "spend", "latency", "latency_ms", "duration", "ttft_ms", "ttft_s"}
    | {"first_token_time", "end_time", "stream", "stream_options", "cached_tokens"}
)
_LONGEST_PYTHON = 200_000  # in values, each of which takes its parser half a kilobyte
_NESTED = _WRAPPERS | _RESPONSES | {"usage", "metadata"}


class Flat(dict[str, Any]):
    """A record whose fields have been flattened already."""


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def plain(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def canonical(name: str) -> str:
    return _CANONICAL.get(plain(name), plain(name))


def flattened(record: dict[str, Any], ignore: frozenset[str]) -> Fields:
    """A field that is to be ignored is marked in its name, and so is not found."""
    names, nested, twins = _layout(tuple(record), ignore)
    fields = dict(zip(names, record.values()))  # noqa: B905 - a keyword slows a million calls
    for name, twin in twins:
        if fields[name] in EMPTY or fields[name] == fields[twin]:
            fields[name] = fields.pop(twin)
    for name in nested:
        inner = fields[name]
        if isinstance(inner, str):
            is_streamed = name in _RESPONSES and inner.startswith("data:")
            inner = from_event_stream(inner) if is_streamed else structured(inner)
        if isinstance(inner, dict):
            _merge(fields, name, flattened(inner, ignore), has_ignored=bool(ignore))
    return fields


def may_have_a_model(keys: tuple[str, ...], ignore: frozenset[str]) -> bool:
    names, nested, _ = _layout(keys, ignore)
    return bool(nested) or "model" in names


def columns_of(records: Sequence[Any], ignore: frozenset[str]) -> dict[str, Sequence[Any]] | None:
    """Where all have the same flat layout, which is quick to tell. Otherwise each needs `flattened`."""
    if set(map(type, records)) != {dict} or len(set(map(len, records))) > 1:
        return None
    names, nested, twins = _layout(tuple(records[0]), ignore)
    if nested or twins:
        return None
    columns = (list(map(itemgetter(key), records)) for key in records[0])
    try:
        return dict(zip(names, columns, strict=True))
    except KeyError:
        return None


def structured(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON or, where pandas wrote it, as Python."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
        if value.count(",") <= _LONGEST_PYTHON:
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


@functools.lru_cache(maxsize=1024)
def _layout(
    keys: tuple[str, ...], ignore: frozenset[str]
) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    """Its names, those that may hold others, and second spellings of a field. A file has few layouts."""
    # pandas.json_normalize writes a nested field as usage.completion_tokens.
    paths = [plain(key).split(".") for key in keys]
    spelled = [path[-1] if _NESTED.issuperset(path[:-1]) else ".".join(path) for path in paths]
    found: dict[int, str] = {}
    twins = []
    for place in sorted(range(len(keys)), key=lambda n: (_PREFERENCE.get(spelled[n], -1), len(paths[n]))):
        name = canonical(spelled[place])
        written = ".".join(paths[place])
        if not ignore.isdisjoint([name, written, *paths[place]]):
            name = f"{written}{IGNORED}"
        elif name in found.values():
            twin = f"{written} ({place + 1})" if written in found.values() else written
            twins.append((name, twin))
            name = twin
        found[place] = name
    names = [found[place] for place in range(len(keys))]
    return names, [name for name in names if name in _NESTED], twins


def _merge(fields: Fields, name: str, found: Fields, *, has_ignored: bool) -> None:
    ignored = {key: value for key, value in found.items() if key.endswith(IGNORED)} if has_ignored else {}
    if name in _RESPONSES:
        found = {key: found[key] for key in _OF_A_RESPONSE if key in found}
        if not (found or ignored):
            return  # an answer that is itself JSON, or a response of an unknown form
    elif name == "usage":
        details = found.get("prompt_tokens_details") or found.get("input_tokens_details")
        found = {"input_tokens": found.get("input_tokens"), "output_tokens": found.get("output_tokens")}
        found["usage"] = True
        if isinstance(details, dict):
            found["cached_tokens"] = details.get("cached_tokens")
    elif name == "metadata":
        found = {"metadata": True, "session_id": fields.get("session_id") or found.get("session_id")}
    del fields[name]
    fields.update(ignored)
    for key, value in found.items():
        if key not in fields or value not in EMPTY:
            fields[key] = value
