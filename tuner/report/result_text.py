"""Adds to a result the sentences that result.json holds beside its typed values."""

from tuner.report.notices import sentence
from tuner.results.notice import Notice
from tuner.results.result import Bottleneck, Result
from tuner.sizing.shortfall import shortfall

_REMEDIES = {
    "kv_cache_full": "A larger cache lifts this: more of the device's memory, an 8-bit cache, or more "
    "devices.",
    "prefix_cache_evicts": "Prefix caching with a larger cache lifts this, or offloading the cache to the "
    "host.",
    "prefill_stalls_streams": "A smaller batch of tokens shortens the stalls.",
    "prompts_queue": "Reading prompts faster lifts this, with a larger batch of tokens or more devices.",
    "nothing_queues": "At this load, only faster steps lift this.",
}


def with_text(result: Result) -> Result:
    """Text that it already has, as from its file, stays as it is."""
    text: dict[str, object] = {
        "bottlenecks": {name: _worded(each) for name, each in result.bottlenecks.items()}
    }
    if "warnings" not in result.model_fields_set:
        text["warnings"] = [sentence(notice) for notice in result.notices]
    if "shortfall" not in result.model_fields_set:
        found = shortfall(result)
        text["shortfall"] = sentence(found) if found else None
    return result.model_copy(update=text)


def _worded(bottleneck: Bottleneck) -> Bottleneck:
    if bottleneck.evidence or bottleneck.notice is None:
        return bottleneck
    return bottleneck.model_copy(
        update={"evidence": sentence(bottleneck.notice), "remedy": _remedy(bottleneck.notice)}
    )


def _remedy(seen: Notice) -> str:
    if seen.code != "batch_limit_reached":
        return _REMEDIES[seen.code]
    cache = ", with a larger cache" if seen.values["is_full"] else ""
    return f"A higher {seen.values['flag']} lifts this{cache}."
