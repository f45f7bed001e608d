"""The settings that a running engine really uses, which are not always those it was given."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.core.units import number_in
from tuner.engines.flag_rules import stated_context
from tuner.engines.kinds import LLAMA
from tuner.engines.vllm.monitor import cache_labels, cache_tokens_in_line, memory_in_line, read_metrics
from tuner.load.client import Client

_IN_CONFIG_LINE = re.compile(
    r"\b(dtype|quantization|enforce_eager|kv_cache_dtype|enable_prefix_caching|enable_chunked_prefill"
    r"|disable_custom_all_reduce|(?:tensor|pipeline|data)_parallel_size)=(?:torch\.)?([\w.]+)"
)
_BATCH_IN_LOG = re.compile(r"Chunked prefill is enabled with (max_num_batched_tokens)=(\d+)")
_IN_METRICS = {
    "block_size": "block-size",
    "cache_dtype": "kv-cache-dtype",
    "enable_prefix_caching": "enable-prefix-caching",
    "gpu_memory_utilization": "gpu-memory-utilization",
}
_SYNONYMS = {"half": "float16", "float": "float32", "fp8_e4m3": "fp8"}
_WORDS = {"True": True, "False": False, "None": None}
CONTEXT = "context"


@dataclass
class Observation:
    settings: dict[str, Any] = field(default_factory=dict)  # by flag, and the longest request as `context`
    kv_cache_tokens: int | None = None
    memory: dict[str, float] = field(default_factory=dict)
    version: str | None = None

    @property
    def context(self) -> int | None:
        length = self.settings.get(CONTEXT)
        return length if isinstance(length, int) and length > 0 else None

    def read_line(self, line: str) -> None:
        self.kv_cache_tokens = cache_tokens_in_line(line) or self.kv_cache_tokens
        self.memory |= memory_in_line(line)
        pattern = _IN_CONFIG_LINE if "with config: " in line else _BATCH_IN_LOG
        # The first of a name is the engine's own; a draft model's follows it.
        self.settings |= {
            name.replace("_", "-"): _value(text) for name, text in reversed(pattern.findall(line))
        }

    async def ask(self, kind: str, client: Client) -> None:
        if kind == LLAMA:
            said = {
                "parallel": await client.get_json("/props", "total_slots"),
                CONTEXT: await client.get_json("/props", "default_generation_settings", "n_ctx"),
            }
            version = await client.get_json("/props", "build_info")
        else:
            labels = cache_labels(await read_metrics(client))
            said = {flag: _value(labels[label]) for label, flag in _IN_METRICS.items() if label in labels}
            said[CONTEXT] = await client.get_json("/v1/models", "data", 0, "max_model_len")
            version = await client.get_json("/version", "version")
            blocks, size = (_value(labels.get(label, "")) for label in ("num_gpu_blocks", "block_size"))
            if not self.kv_cache_tokens and isinstance(blocks, int) and isinstance(size, int):
                self.kv_cache_tokens = blocks * size or None
        self.settings |= {name: value for name, value in said.items() if value is not None}
        self.version = str(version) if version else None


def rewritten(flags: Mapping[str, Any], effective: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each setting that the engine changed, with what was asked and what it used."""
    for name, used in effective.items():
        asked = stated_context(flags) if name == CONTEXT else flags.get(name)
        is_left_open = asked in (None, "auto", -1) or "${" in str(asked)
        is_padded = name == CONTEXT and isinstance(used, int) and used >= (asked or 0)
        if not (is_left_open or is_padded) and _plain(asked) != _plain(used):
            yield name, asked, used


def _plain(value: Any) -> Any:
    return _SYNONYMS.get(value, value) if isinstance(value, str) else value


def _value(text: str) -> Any:
    number = number_in(text)
    return _WORDS.get(text, text) if number is None else number
