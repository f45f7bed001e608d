"""vLLM's flags and variables, one record each. The default space keeps their order."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag, Prior, count_in, flags_named
from tuner.engines.common_flags import COMMON_FLAGS
from tuner.engines.vllm import choices
from tuner.engines.vllm.choices import by_device

_tunable = partial(Flag, is_tunable=True)
_width = partial(_tunable, takes="count", default=1, multiplies_devices=True)
_limit = partial(_tunable, frees=-1, is_limit=True, prior=Prior(spread=0.006, risk=0.02))
_cache_size = partial(_limit, sizes_cache=True)
_submittable = partial(Flag, is_submittable=True)
_NO_RAY = {"ray": "expected mp or uni: a trial runs on one node, and must not start a Ray cluster of its own"}
_CODE_GONE, _RECOMPUTED = "that code is gone", "a preempted request is always computed again"

_LEVERS = (
    Flag(
        "dtype",
        default="auto",
        choices=by_device(cpu=["float32"]),  # wider than any checkpoint, so it loses nothing
        is_submittable=True,
        changes_memory=True,
        prior=Prior(spread=0.4, risk=1),
    ),
    _limit(
        "max-num-seqs",
        role="batch",
        takes="count",
        choices=by_device(cpu=[16, 64, 256], accelerator=[4, 16, 32, 64, 128, 256, 512, 1024]),
    ),
    _tunable(
        "max-num-batched-tokens",
        takes="count",
        at_least="max-num-seqs",
        choices=by_device(cpu=[512, 1024, 4096, 8192], accelerator=[512, 1024, 2048, 4096, 8192, 16384]),
        frees=-1,
        prior=Prior(-0.005, -0.025, 0.035, risk=0.05),
    ),
    _cache_size(
        "gpu-memory-utilization",
        needs="kv_cache",
        takes="share",
        choices=by_device(accelerator=[0.85, 0.9, 0.95]),
    ),
    _cache_size("kv-cache-memory-bytes", synonyms=("kv-cache-memory",), takes="count"),
    _cache_size("num-gpu-blocks-override", takes="count"),
    _tunable(
        "block-size",
        needs="kv_cache",
        takes="count",
        choices=by_device(cpu=[32, 64]),
        prior=Prior(spread=0.02, risk=0.4),
    ),
    _tunable(
        "enforce-eager",
        role="eager",
        default=False,
        choices=by_device(cpu=[True], accelerator=[True]),
        frees=1,
        prior=Prior(0.25, 0.05, 0.15, risk=0.3),
    ),
    _tunable(
        "async-scheduling",
        needs="generation",
        takes="switch",
        choices=choices.scheduling,
        prior=Prior(-0.05, -0.04, 0.04, 0.5),
    ),
    _width(
        "pipeline-parallel-size",
        short=("pp",),
        choices=choices.stages,
        frees=2,
        prior=Prior(0.03, -0.5, 0.14),
    ),
    _tunable(
        "enable-expert-parallel",
        short=("ep",),
        default=False,
        choices=choices.expert_parallel,
        prior=Prior(spread=0.1, risk=1),
    ),
    _width(
        "data-parallel-size",
        role="replicas",
        short=("dp",),
        choices=choices.replicas,
        frees=1,
        prior=Prior(spread=0.12),
    ),
    _width(
        "tensor-parallel-size",
        short=("tp",),
        max_in_error=r"number of (?:available \w+|visible devices)(?: \w+ \w+ \w+)? \((\d+)\)",
        choices=choices.tensor_widths,
        frees=2,
        prior=Prior(-0.45, -0.7, 0.14, risk=0.4),
    ),
    _width("prefill-context-parallel-size"),
    _tunable(
        "attention-backend",
        former_variable="VLLM_ATTENTION_BACKEND",
        needs="kv_cache",
        choices=choices.attention_backends,
        prior=(_BACKEND := Prior(spread=0.09, risk=1)),
    ),
    _tunable(
        "compilation-config",
        short=("cc",),
        needs="generation",
        choices=choices.graph_modes,
        submittable_keys="mode level cudagraph_mode cudagraph_capture_sizes max_cudagraph_capture_size "
        "compile_sizes custom_ops full_cuda_graph use_cudagraph use_inductor_graph_partition pass_config.*",
        prior=Prior(spread=0.06, risk=1, idle_under="enforce-eager"),
    ),
    _tunable(
        "kv-cache-dtype",
        default="auto",
        needs="kv_cache",
        choices=choices.cache_types,
        quantizes="cache",
        changes_memory=True,
        prior=Prior(0.0, -0.08, 0.08, risk=1),
    ),
    Flag(
        "enable-prefix-caching",
        needs="kv_cache",
        choices=choices.prefix_caching,
        is_submittable=True,
        prior=Prior(-0.03, -0.12, 0.1, risk=0.2),
    ),
    Flag(
        "speculative-config",
        short=("sc",),
        needs="generation",
        choices=choices.drafts,
        submittable_keys="method num_speculative_tokens prompt_lookup_max prompt_lookup_min",
        changes_memory=True,
        prior=Prior(-0.1, 0.08, 0.18, risk=1),
    ),
    Flag(
        "max-model-len",
        role="context",
        takes="length",
        max_in_error=r"(?:estimated maximum model length is |stored in KV cache \("
        r"|derived max_model_len \(\w+=)(\d+)",
        is_submittable=True,
        frees=-2,
        prior=Prior(spread=0.01, risk=0.05),
    ),
    Flag(
        "quantization",
        short=("q",),
        is_submittable=True,
        of_checkpoint=True,
        quantizes="weights",
        changes_memory=True,
        prior=Prior(risk=1.5),
    ),
    Flag(
        "api-server-count",
        takes="count",
        choices=choices.api_servers,
        is_submittable=True,
        prior=Prior(0.0, -0.1, 0.15, risk=0.3),
    ),
    _tunable("cpu-offload-gb", default=0, frees=0.5, prior=Prior(0.5, 0.4, 0.25, risk=0.1)),
    _tunable("disable-custom-all-reduce", default=False, prior=Prior(0.02, 0.01, 0.04, risk=0.2)),
    _tunable("distributed-executor-backend", refused_values=_NO_RAY),
    _tunable("enable-chunked-prefill", prior=Prior(spread=0.06, risk=0.4)),
    _tunable(
        "optimization-level", short=("O",), prior=Prior(spread=0.06, risk=0.5, idle_under="enforce-eager")
    ),
    _tunable("VLLM_ATTENTION_BACKEND", prior=_BACKEND),
    _tunable("VLLM_CPU_NUM_OF_RESERVED_CPU", choices=by_device(cpu=["0"])),
    _tunable("VLLM_ENABLE_V1_MULTIPROCESSING", choices=by_device(cpu=["0"])),
    _cache_size("VLLM_CPU_KVCACHE_SPACE", choices=choices.cpu_cache_sizes),
    _tunable("VLLM_CPU_OMP_THREADS_BIND"),
)

# Vendors' older builds still have these.
_REMOVED = (
    _submittable("calculate-kv-scales", default=False, removed="scales come from the checkpoint"),
    _submittable("cuda-graph-sizes", removed="it chooses the sizes, unless compilation-config lists them"),
    _submittable("device", removed="it finds the device by itself"),
    _submittable("disable-log-requests", default=False, removed="requests are not logged unless asked for"),
    _submittable("enable-reasoning", removed="reasoning-parser alone turns it on"),
    _submittable("preemption-mode", removed=_RECOMPUTED),
    *flags_named("disable-async-output-proc scheduler-delay-factor", is_submittable=True, removed=_CODE_GONE),
    *flags_named("disable-frontend-multiprocessing num-lookahead-slots", removed=_CODE_GONE),
    *flags_named("enable-bf16x3-router-gemm override-attention-dtype", removed="that switch is gone"),
    Flag(
        "guided-decoding-backend",
        removed="it chooses the backend, unless structured-outputs-config names one",
    ),
    Flag("multi-step-stream-outputs", removed="multi-step scheduling is gone"),
    Flag("use-v2-block-manager", removed="there is only one block manager"),
    _tunable("max-seq-len-to-capture", removed="graphs cover every length"),
    _tunable(
        "num-scheduler-steps",
        usual=1,
        removed="multi-step scheduling is gone; async-scheduling takes its place",
        prior=Prior(-0.02, -0.02, 0.03, risk=0.5),
    ),
    _tunable("swap-space", removed=_RECOMPUTED, prior=Prior(spread=0.004, risk=0.02)),
)

_OTHERS = (
    Flag("served-model-name", role="served_name"),
    Flag("revision", role="revision", of_checkpoint=True),
    *flags_named("tokenizer-revision code-revision", of_checkpoint=True),
    Flag("config", refused="would hide flags from the search. Copy that file's entries into engine.flags."),
    Flag("headless", refused="starts no API server, so there would be nothing to measure. Remove it."),
    Flag("data-parallel-backend", refused_values=_NO_RAY),
    Flag("numa-bind", binds_cores=True),
    Flag("attention-config", short=("ac",)),
    Flag(
        "hf-overrides",
        extends_context=True,
        submittable_keys="max_position_embeddings rope_theta rope_scaling.* rope_parameters.*",
    ),
    Flag("VLLM_ALLOW_LONG_MAX_MODEL_LEN", extends_context=True, is_submittable=True),
    Flag("limit-mm-per-prompt", submittable_keys="*"),
    *flags_named("aggregate-engine-logging enable-lora trust-remote-code", default=False),
    *flags_named(
        "disable-log-stats disable-sliding-window disable-uvicorn-access-log enable-auto-tool-choice",
        default=False,
        is_submittable=True,
    ),
    *flags_named(
        "all2all-backend cudagraph-capture-sizes decode-context-parallel-size "
        "disable-cascade-attn disable-hybrid-kv-cache-manager enable-dbo enable-eplb "
        "enable-prompt-tokens-details expert-placement-strategy language-model-only linear-backend "
        "long-prefill-token-threshold mamba-cache-dtype mamba-cache-mode mamba-ssm-cache-dtype max-logprobs "
        "max-cudagraph-capture-size max-long-partial-prefills max-num-partial-prefills mm-encoder-tp-mode "
        "mm-processor-cache-gb moe-backend performance-mode reasoning-parser rope-theta scheduling-policy "
        "enable-flashinfer-autotune load-format "
        "spec-method spec-tokens stream-interval tokenizer-mode tool-call-parser uvicorn-log-level "
        "VLLM_LOGGING_LEVEL VLLM_USE_DEEP_GEMM VLLM_USE_MODELSCOPE VLLM_USE_V1 VLLM_WORKER_MULTIPROC_METHOD",
        is_submittable=True,
    ),
)

VLLM_FLAGS = FlagTable(
    *_LEVERS,
    *_REMOVED,
    *_OTHERS,
    serving=r"uds|root-path|enable-ssl-refresh|disable-log-stats|otlp-.*"
    r"|VLLM_(HOST_IP|PORT|NO_USAGE_STATS|DO_NOT_TRACK|CONFIGURE_LOGGING|LOGGING_\w+|CACHE_ROOT)",
    # Kubernetes describes a service named vllm in variables such as VLLM_SERVICE_HOST.
    tuning=r"VLLM_(?!((\w+_)?(PORT|SERVICE)(_\w+)?|CONFIG_ROOT)$)\w+",
).add(COMMON_FLAGS)


def stated_context(flags: Mapping[str, Any]) -> int | None:
    return count_in(flags, "max-model-len", 0) or None
