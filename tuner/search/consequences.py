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
    if flags.get("parallel") != definition.baseline.flags.get("parallel"):
        flags = flags | _room_for_slots(flags, definition)
    return flags


def _room_for_slots(flags: dict[str, Any], definition: Definition) -> dict[str, Any]:
    """llama.cpp splits its context over its slots, and more slots must not shorten a request."""
    slots, baseline, search = flags.get("parallel"), definition.baseline.flags, definition.search
    if not isinstance(slots, int) or slots <= 1:
        return {}
    may_share = (
        search.can_share_cache and flags.get("kv-unified") is not False and "kv-unified" not in search.flags
    )
    sharing = {"kv-unified": True} if may_share else {}
    context = stated_context(
        baseline | {"ctx-size": baseline.get("ctx-size") or definition.checkpoint.context}
    )
    if "ctx-size" in search.flags or not context:
        return sharing
    each = definition.workload.longest_request if may_share else context
    return sharing | {"ctx-size": max(context, slots * each)}
