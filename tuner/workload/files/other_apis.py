"""Puts what a log has in another API's form into that of chat completions."""

import contextlib
import json
from typing import Any


def from_responses_api(fields: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's Responses API has its own form for a format, for tools and for their calls."""
    if "input" not in fields:
        return fields
    if isinstance(fields.get("text"), dict):
        form = fields.pop("text").get("format")
        if _has(form, "type"):
            fields["response_format"] = _nested(form) if form["type"] == "json_schema" else form
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_nested(each) if _has(each, "name", "type") else each for each in fields["tools"]]
    items = fields["input"]
    if isinstance(items, list) and any(_has(item, "role") for item in items):
        fields["input"] = [_message(item) for item in items if not _is_reasoning(item)]
        if any(map(_is_reasoning, items)):
            fields["input.reasoning"] = True  # so that it is reported as ignored
    return fields


def from_event_stream(text: str) -> dict[str, Any]:
    """A response that was logged as it was streamed."""
    parts, usage = [], None
    for line in text.splitlines():
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            event = json.loads(line.removeprefix("data:"))
            usage = event.get("usage") or usage
            choice = event["choices"][0]
            parts.append(str(choice.get("text") or choice["delta"]["content"] or ""))
    return {"choices": [{"text": "".join(parts)}], "usage": usage}


def _has(item: Any, *keys: str) -> bool:
    return isinstance(item, dict) and item.keys() >= set(keys)


def _is_reasoning(item: Any) -> bool:
    return _has(item, "type") and item["type"] == "reasoning"


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    return {"type": flat["type"], str(flat["type"]): {key: v for key, v in flat.items() if key != "type"}}


def _message(item: Any) -> Any:
    if _has(item, "call_id", "output"):
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    if _has(item, "call_id", "name", "arguments"):
        function = {"name": item["name"], "arguments": item["arguments"]}
        return {
            "role": "assistant",
            "tool_calls": [{"id": item["call_id"], "type": "function", "function": function}],
        }
    return item
