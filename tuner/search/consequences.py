"""What else must change when a searched setting does."""

from typing import Any

from tuner.engines.flag_rules import CHECKPOINT, stated_context
from tuner.search.definition import Definition

# These describe the baseline's checkpoint, and another has its own.
_OF_ONE_CHECKPOINT = ("quantization", "revision", "tokenizer-revision", "code-revision")


def with_consequences(flags: dict[str, Any], definition: Definition) -> dict[str, Any]:
    searched = definition.search.flags
    if CHECKPOINT in flags:
        flags = {name: v for name, v in flags.items() if name not in _OF_ONE_CHECKPOINT or name in searched}
    if flags.get("parallel") != definition.baseline.flags.get("parallel") and "ctx-size" not in searched:
        flags = flags | _room_for_slots(flags, definition)
    return flags


def _room_for_slots(flags: dict[str, Any], definition: Definition) -> dict[str, Any]:
    """llama.cpp splits its context over its slots, and more slots must not shorten a request."""
    slots, baseline = flags.get("parallel"), definition.baseline.flags
    trained = definition.checkpoint.context
    context = stated_context(baseline if baseline.get("ctx-size") else baseline | {"ctx-size": trained})
    if not isinstance(slots, int) or slots <= 1 or not context:
        return {}
    if (
        not definition.search.can_share_cache
        or flags.get("kv-unified") is False
        or "kv-unified" in definition.search.flags
    ):
        return {"ctx-size": context * slots}
    return {"ctx-size": max(context, slots * definition.workload.longest_request), "kv-unified": True}
