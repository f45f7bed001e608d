"""What holds for llama.cpp's configs beyond single flags."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.core.config import Config
from tuner.core.flags import UNQUANTIZED, count_in
from tuner.engines.llamacpp.choices import ALL_LAYERS, splits
from tuner.engines.problem import TuningProblem
from tuner.engines.space import Choices, SpaceRules


class LlamaSpace(SpaceRules):
    shared_cache_flag = "kv-unified"

    def context(self, flags: Mapping[str, Any]) -> int | None:
        """It splits its context over its slots, unless they share it."""
        slots = 1 if flags.get("kv-unified") else count_in(flags, "parallel")
        return length // slots if (length := count_in(flags, "ctx-size", 0)) else None

    def devices(self, config: Config, available: int) -> int:
        if config.flags.get("split-mode") == "none":
            return 1
        if not (shares := config.flags.get("tensor-split")):
            return available  # it spreads over all that it sees
        return len(shares if isinstance(shares, list) else re.split("[,/]", str(shares)))

    def is_refused(self, config: Config) -> bool:
        return config.flags.get("cache-type-v") not in UNQUANTIZED and config.flags.get("flash-attn") == "off"

    def first_guesses(self, study: TuningProblem, choices: Choices) -> list[dict[str, Any]]:
        slots = {"parallel": min(max(choices["parallel"]), 16)}
        lossy = (
            [{"cache-type-k": "q8_0", "cache-type-v": "q8_0", "flash-attn": "on"}]
            if study.allow_lossy
            else []
        )
        if study.device.is_cpu:
            return [slots, {"threads": study.host_cores}, *lossy]
        return [_placement(study), slots, {"ubatch-size": 1024}, *lossy]

    def implied_flags(self, study: TuningProblem, flags: Mapping[str, Any]) -> dict[str, Any]:
        """More slots must not shorten a request."""
        slots, baseline, search = count_in(flags, "parallel"), study.baseline.flags, study.search
        if slots == 1 or slots == baseline.get("parallel"):
            return {}
        is_settled = flags.get("kv-unified") is False or "kv-unified" in search.flags
        may_share = search.can_share_cache and not is_settled
        sharing = {"kv-unified": True} if may_share else {}
        context = self.context(baseline | {"ctx-size": baseline.get("ctx-size") or study.checkpoint.context})
        if "ctx-size" in search.flags or not context:
            return sharing
        per_slot = study.longest_request if may_share else context
        return sharing | {"ctx-size": max(context, slots * per_slot)}


def _placement(study: TuningProblem) -> dict[str, Any]:
    """Of weights that the devices can't all hold, the middle one of the splits."""
    if not splits(study):
        return {"n-gpu-layers": ALL_LAYERS}
    on_device, on_host = splits(study)[1]
    if study.checkpoint.experts:
        return {"n-gpu-layers": ALL_LAYERS, "n-cpu-moe": on_host or None}
    return {"n-gpu-layers": on_device if on_host else ALL_LAYERS}
