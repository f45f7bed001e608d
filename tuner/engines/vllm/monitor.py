"""What a running vLLM says of itself, in its log and at /metrics."""

import math
import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tuner.core.units import number_in
from tuner.engines.monitor import CONTEXT, Gauges, Monitor, Observation, TrafficMetrics
from tuner.engines.vllm.log_patterns import VLLM_LOG

if TYPE_CHECKING:  # reading a spec or a log needs no HTTP client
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
_WORDS = {"True": True, "False": False, "None": None}
_MEMORY_IN_LOG = {
    "weights_gib": re.compile(r"(?:Model loading|Loading model weights) took ([\d.]+) Gi?B"),
    # Since 0.34 the first is only an estimate, and the second follows it after the warm-up.
    "kv_gib": re.compile(r"(?:Available KV cache memory: |; \d+ KV cache blocks \()([\d.]+) GiB"),
}
_CACHE_IN_LOG = re.compile(r"KV cache size: ([\d,]+) tokens")
_KERNEL_IN_LOG = re.compile(r"\b(attention|linear|moe) +\| +\d+ \| (\w+)")  # a row under "Backends selected"
_SIZED_BY_ESTIMATE = "Disabling the extensible KV cache"
_COMPILED_UNDER_LOAD = re.compile(r"during inference: .*This causes a latency spike")
_GAUGES = {
    "num_requests_running": "running",
    "num_requests_waiting": "waiting",
    "cache_usage_perc": "cache_usage",
    "num_preemptions": "preemptions",
    "prefix_cache_queries": "prefix_queries",
    "prefix_cache_hits": "prefix_hits",
    "spec_decode_num_draft_tokens": "drafted",
    "spec_decode_num_accepted_tokens": "accepted",
}


class VllmMonitor(Monitor):
    log = VLLM_LOG
    vital_processes = r"VLLM::(EngineCor|Worker)"
    traffic = TrafficMetrics(
        prefixes=("vllm:", "vllm_", "ray_vllm:", "ray_vllm_"),
        model_label="model_name",
        inner_labels=("engine",),
        histograms={
            "input": ("request_prompt_tokens",),
            "output": ("request_generation_tokens",),
            "ttft": ("time_to_first_token_seconds",),
            "tpot": ("request_time_per_output_token_seconds",),
            "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
            "e2e": ("e2e_request_latency_seconds",),
        },
        counters={
            "queries": ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total"),
            "hits": ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total"),
        },
        hit_rate="gpu_prefix_cache_hit_rate",
        cache_info="cache_config_info",
    )

    def read_line(self, line: str, observed: Observation) -> None:
        if found := _CACHE_IN_LOG.search(line):
            observed.kv_cache_tokens = int(found[1].replace(",", ""))
        for name, pattern in _MEMORY_IN_LOG.items():
            if (found := pattern.search(line)) and (gib := number_in(found[1])) is not None:
                observed.memory[name] = gib
        if found := _KERNEL_IN_LOG.search(line):
            name = f"{found[1]} kernels"
            observed.settings[name] = " ".join(sorted({*observed.settings.get(name, "").split(), found[2]}))
        if _SIZED_BY_ESTIMATE in line:
            observed.settings["enable-extensible-kv-cache"] = False
        if _COMPILED_UNDER_LOAD.search(line):
            observed.late_compilations += 1
        settings = (_IN_CONFIG_LINE if "with config: " in line else _BATCH_IN_LOG).findall(line)
        # The first of a name is the engine's own; a draft model's follows it.
        observed.settings |= {name.replace("_", "-"): _value(text) for name, text in reversed(settings)}

    async def describe(self, client: "Client", observed: Observation) -> None:
        labels = next((sample.labels for sample in await _samples(client, "cache_config_info")), {})
        said = {flag: _value(labels[label]) for label, flag in _IN_METRICS.items() if label in labels}
        said[CONTEXT] = await client.get_json("/v1/models", "data", 0, "max_model_len")
        observed.settings |= {name: value for name, value in said.items() if value is not None}
        observed.version = str(await client.get_json("/version", "version") or "") or None
        blocks, size = (_value(labels.get(label, "")) for label in ("num_gpu_blocks", "block_size"))
        if not observed.kv_cache_tokens and isinstance(blocks, int) and isinstance(size, int):
            observed.kv_cache_tokens = blocks * size or None

    async def gauges(self, client: "Client") -> Gauges:
        readings = defaultdict(list)  # one per data-parallel engine
        for sample in await _samples(client, *_GAUGES):
            if (name := _GAUGES.get(_short_name(sample.name))) and math.isfinite(sample.value):
                readings[name].append(sample.value)
        return Gauges(**{n: (max if n == "cache_usage" else sum)(each) for n, each in readings.items()})

    async def as_prompt(self, client: "Client", prompt: str | list[dict[str, Any]]) -> list[int] | None:
        key = "prompt" if isinstance(prompt, str) else "messages"
        ids: list[int] | None = await client.post_json("/tokenize", {key: prompt}, "tokens")
        return ids


async def _samples(client: "Client", *names: str) -> list[Sample]:
    response = await client.get("/metrics")
    # Parsing its histograms too would stall the streams that are being timed.
    lines = response.text.splitlines() if response and response.is_success else []
    wanted = "\n".join(line for line in lines if line.startswith("vllm:") and any(n in line for n in names))
    try:
        return [sample for family in text_string_to_metric_families(wanted) for sample in family.samples]
    except ValueError:
        return []


def _short_name(name: str) -> str:
    return re.sub(r"^vllm:(gpu_|kv_)?|_total$", "", name)


def _value(text: str) -> Any:
    number = number_in(text)
    return _WORDS.get(text, text) if number is None else number
