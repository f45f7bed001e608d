"""What can be told of a config before vLLM is launched with it."""

import functools
import re
from collections.abc import Hashable

from tuner.core.records import Config
from tuner.devices.vendors import support_of
from tuner.engines.memory import Correction, Memory, MemoryEstimate, Terms
from tuner.engines.situation import Situation
from tuner.engines.vllm import arithmetic, certainty
from tuner.engines.vllm.pitfalls import pitfalls, refusals

_MEMORY_FLAG = re.compile(
    "parallel|max-|memory|block|offload|dtype|quant|eager|model|spec|prefill|hybrid|window"
)

_bears_on_memory = functools.cache(_MEMORY_FLAG.search)


class VllmMemory(Memory):
    def estimate(self, study: Situation, config: Config) -> MemoryEstimate:
        checkpoint = study.checkpoint_for(config)
        found = arithmetic.estimate(checkpoint, study.device, config, study.build.version)
        for why in refusals(checkpoint, config):
            found.refuse(why)
        found.warnings += pitfalls(checkpoint, study.device, config)
        found.notes += support_of(study.device).notes
        return found

    def surely_fails(self, study: Situation, config: Config, logged: Correction) -> bool:
        return certainty.surely_fails(study.checkpoint_for(config), study.device, config, logged)

    def terms(self, study: Situation, config: Config) -> Terms:
        return arithmetic.terms(study, config)

    def relevant_settings(self, config: Config) -> Hashable:
        flags = ((name, str(value)) for name, value in config.flags.items() if _bears_on_memory(name))
        return (*flags, config.env.get("VLLM_CPU_KVCACHE_SPACE"))
