"""Gateways and tracers, each as a record of where its log keeps the fields of a request.

A place is a path with dots. The first place that a row has counts, and one with `*` is a sum.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from tuner.workload.files.fields import Fields, plain, structured
from tuner.workload.files.settings import SETTINGS

_OF_A_PAGE = ("data", "meta", "object", "total", "page", "page_size", "total_pages", "has_more")
_BLANK: tuple[Any, ...] = (None, "", "{}", "[]", "null", {}, [])


@dataclass(frozen=True, eq=False)
class LogFormat:
    name: str
    marks: tuple[str, ...]  # a row of it has a key that fits each. `|` is between alternatives.
    places: Mapping[str, str]  # by field, with spaces between them
    operation: str  # the place that tells an embedding from an answer
    settings: str = ""  # the places of a mapping of the request's settings
    # By place, the values of a row that is a request to the model, and of one that is not.
    only: Mapping[str, str] = field(default_factory=dict)
    never: Mapping[str, str] = field(default_factory=dict)

    def fields_of(self, row: dict[str, Any]) -> Fields | None:
        """None for a row that is no request, such as a span or a hit of the gateway's own cache."""
        tree = _as_tree(row)
        for wanted, by_place in ((True, self.only), (False, self.never)):
            for place, values in by_place.items():
                if (str(_first(tree, place)).lower() in values.split()) != wanted:
                    return None
        given = _first(tree, self.settings)
        fields = {name: v for name, v in given.items() if name in SETTINGS} if isinstance(given, dict) else {}
        for name, places in self.places.items():
            if (value := _first(tree, places)) is not None:
                fields[name] = value
        if not fields.keys() & {"input", "input_tokens"}:
            return None
        # Its text is often left out, and its length kept.
        asked = fields.pop("input", "")
        if _is_chat(asked):
            return fields | {"messages": asked, "usage": True}
        embeds = "embed" in str(_first(tree, self.operation)).lower()
        return fields | {"input": asked, "usage": True, "url": "/embeddings" if embeds else "/completions"}


FORMATS = (
    LogFormat(
        "Langfuse's observations",
        marks=("type", "trace_id|traceid", "start_time|starttime"),
        only={"type": "generation embedding"},
        never={"level": "error"},
        operation="type",
        settings="model_parameters modelparameters",
        places={
            "input": "input.messages input",
            "tools": "input.tools",
            "completion": "output.content output.choices output",
            "model": "provided_model_name providedmodelname model",
            "input_tokens": "usage_details.input* usagedetails.input* usage.input prompttokens inputusage",
            "output_tokens": "usage_details.output* usagedetails.output* usage.output completiontokens "
            "outputusage",
            "cached_tokens": "usage_details.input_cache* usagedetails.input_cache*",
            "session_id": "session_id sessionid",
            "timestamp": "start_time starttime",
            "first_token_time": "completion_start_time completionstarttime",
            "end_time": "end_time endtime",
        },
    ),
    LogFormat(
        "LiteLLM's log",
        marks=("call_type|calltype", "starttime|start_time"),
        never={"cache_hit": "true", "status": "failure"},
        operation="call_type calltype",
        settings="proxy_server_request model_parameters",
        places={
            "input": "proxy_server_request.messages proxy_server_request.prompt proxy_server_request.input "
            "messages",
            "model": "model",
            "input_tokens": "prompt_tokens",
            "output_tokens": "completion_tokens",
            "session_id": "session_id",
            "timestamp": "starttime start_time",
            "first_token_time": "completionstarttime",
            "end_time": "endtime end_time",
        },
    ),
    LogFormat(
        "OpenTelemetry's spans",
        marks=("gen_ai.*|attributes|attributes.*", "start_time*|starttime*|timestamp", "name|span*|trace*"),
        # An agent's span repeats the usage of the requests inside it.
        never={
            "gen_ai.operation.name": "invoke_agent create_agent execute_tool invoke_workflow",
            "status.code status.status_code status_code": "2 error status_code_error",
        },
        operation="gen_ai.operation.name openinference.span.kind llm.request.type name",
        settings="gen_ai.request llm.invocation_parameters",
        places={
            "input": "gen_ai.input.messages gen_ai.prompt.messages gen_ai.prompt llm.input_messages",
            "model": "gen_ai.request.model gen_ai.response.model llm.model_name",
            "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt",
            "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens "
            "llm.token_count.completion",
            "session_id": "gen_ai.conversation.id session.id",
            "timestamp": "start_time starttime starttimeunixnano start_time_unix_nano timestamp",
            "end_time": "end_time endtime endtimeunixnano end_time_unix_nano",
            "span_id": "spanid span_id context.span_id",
            "parent_id": "parentspanid parent_span_id parent_id",
            "ttft_s": "gen_ai.latency.time_to_first_token",
        },
    ),
)


@functools.lru_cache(maxsize=1024)
def format_with(keys: tuple[str, ...]) -> LogFormat | None:
    names = [plain(key) for key in keys]

    def has(mark: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in mark.split("|") for name in names)

    def would_lose_its_text(known: LogFormat) -> bool:
        return any(
            name in names and name not in known.places["input"].split() for name in ("prompt", "messages")
        )

    return next(
        (each for each in FORMATS if all(map(has, each.marks)) and not would_lose_its_text(each)), None
    )


def records_inside(record: Any) -> list[Any] | None:
    """Of a page of an API's answer, or of a batch that OpenTelemetry's collector wrote."""
    if not isinstance(record, dict):
        return None
    if isinstance(record.get("data"), list) and record.keys() <= set(_OF_A_PAGE):
        return list(record["data"])
    if "resourceSpans" not in record:
        return None
    found = [record]
    for key in ("resourceSpans", "scopeSpans", "spans"):
        holders = (each.get(key) for each in found if isinstance(each, dict))
        found = [item for items in holders if isinstance(items, list) for item in items]
    return [{"attributes": [], **span} for span in found if isinstance(span, dict)]


def _as_tree(row: dict[str, Any]) -> dict[str, Any]:
    """With each dotted key as a path, and a span's attributes among its own keys."""
    entries = {_plain(key).removeprefix("attributes."): value for key, value in row.items()}
    attributes = structured(entries.pop("attributes", None))
    if isinstance(attributes, list):  # as in {"key": "a", "value": {"intValue": "7"}}
        typed = (
            each for each in attributes if isinstance(each, dict) and isinstance(each.get("value"), dict)
        )
        attributes = {str(each.get("key")): next(iter(each["value"].values()), None) for each in typed}
    tree: dict[str, Any] = {}
    for key, value in (entries | attributes if isinstance(attributes, dict) else entries).items():
        *path, last = key.split(".")
        holder = tree
        for part in path:
            if not isinstance(holder.get(part), dict):
                holder[part] = {}
            holder = holder[part]
        if value not in _BLANK:
            holder[last] = value
    return tree


_plain = functools.lru_cache(maxsize=1024)(plain)


def _first(tree: dict[str, Any], places: str) -> Any:
    for place in places.split():
        found: Any = tree
        for key in place.split("."):
            holder = structured(found)
            if not isinstance(holder, dict):
                found = None
                break
            found = _sum_of(holder, key) if key.endswith("*") else holder.get(key)
        if found not in _BLANK:
            return _with_lists(structured(found))
    return None


def _sum_of(counts: dict[str, Any], pattern: str) -> Any:
    """Langfuse counts cached and reasoning tokens apart from the rest."""
    found = [count for name, count in counts.items() if fnmatchcase(name, pattern)]
    with_text = [count for count in found if not str(count).isdigit()]
    return with_text[0] if with_text else sum(map(int, found)) if found else None


def _with_lists(value: Any) -> Any:
    """A span numbers its messages, as in gen_ai.prompt.0.role."""
    if isinstance(value, dict) and value and all(map(str.isdigit, value)):
        items = (value[key] for key in sorted(value, key=int))
        return [each.get("message", each) if isinstance(each, dict) else each for each in items]
    return value


def _is_chat(asked: Any) -> bool:
    return asked == "" or (isinstance(asked, list) and all(isinstance(each, dict) for each in asked))
