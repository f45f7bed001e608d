"""vLLM's flags and variables, one record each. Most of those that a default space searches are in levers/."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag, Prior, count_in, flags_named, max_stated
from tuner.engines.common_flags import COMMON_FLAGS
from tuner.engines.vllm.levers import (
    cache,
    compilation,
    kernels,
    parallelism,
    quantization,
    scheduling,
    serving,
    speculation,
)
from tuner.engines.vllm.levers.common import by_device, tunable

_submittable = partial(Flag, is_submittable=True)
_NO_RAY = {
    "ray": "expected mp or uni: a trial must not start a Ray cluster of its own. To span nodes, set max_nodes"
}
_CODE_GONE, _RECOMPUTED = "that code is gone", "a preempted request is always computed again"

_LEVERS = (
    Flag(
        "dtype",
        default="auto",
        choices=by_device(cpu=["float32"]),  # wider than any checkpoint, so it loses nothing
        is_submittable=True,
        widening_values=("float32", "float"),
        changes_memory=True,
        prior=Prior(spread=0.4, risk=1),
    ),
    *serving.LEVERS,
    *scheduling.LEVERS,
    *cache.LEVERS,
    *parallelism.LEVERS,
    *quantization.LEVERS,
    *compilation.LEVERS,
    *kernels.LEVERS,
    *speculation.LEVERS,
    Flag(
        "max-model-len",
        role="context",
        keeps_kernels=True,
        takes="length",
        bound_in_error=max_stated(
            r"(?:estimated maximum model length is |stored in KV cache \(|derived max_model_len \(\w+=)(\d+)"
        ),
        is_submittable=True,
        frees=-2,
        prior=Prior(spread=0.01, risk=0.05),
    ),
    tunable(
        "cpu-offload-gb",
        default=0,
        implies_accelerator=True,
        frees=0.5,
        prior=Prior(0.5, 0.4, 0.25, risk=0.1),
    ),
    tunable("disable-custom-all-reduce", default=False, prior=Prior(0.02, 0.01, 0.04, risk=0.2)),
    tunable("distributed-executor-backend", refused_values=_NO_RAY),
    tunable("enable-chunked-prefill", prior=Prior(spread=0.06, risk=0.4)),
    tunable("VLLM_CPU_NUM_OF_RESERVED_CPU", needs="cpu", choices=by_device(cpu=["0"])),
    tunable("VLLM_ENABLE_V1_MULTIPROCESSING", choices=by_device(cpu=["0"])),
    tunable("VLLM_CPU_OMP_THREADS_BIND", needs="cpu"),
)

# Vendors' older builds still have these.
_REMOVED = (
    _submittable("calculate-kv-scales", default=False, removed="scales come from the checkpoint"),
    _submittable("cuda-graph-sizes", removed="it chooses the sizes, unless compilation-config lists them"),
    _submittable("device", role="device", removed="it finds the device by itself"),
    _submittable("disable-cascade-attn", removed="cascade attention is gone"),
    _submittable("mamba-cache-mode", removed="it follows from prefix caching"),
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
    tunable("max-seq-len-to-capture", removed="graphs cover every length"),
    tunable(
        "num-scheduler-steps",
        usual=1,
        removed="multi-step scheduling is gone; async-scheduling takes its place",
        takes_away="the server refuses structured output and forced tool calls",
        prior=Prior(-0.02, -0.02, 0.03, risk=0.5),
    ),
    tunable("swap-space", removed=_RECOMPUTED, prior=Prior(spread=0.004, risk=0.02)),
)

_OTHERS = (
    Flag("served-model-name", role="served_name"),
    Flag("revision", role="revision", of_checkpoint=True),
    *flags_named("tokenizer-revision code-revision", of_checkpoint=True),
    Flag("tokenizer", role="tokenizer", names="repository", revision_flag="tokenizer-revision"),
    Flag("download-dir", role="download_dir"),
    _submittable("load-format", random_weights_value="dummy"),
    Flag("lora-modules", names="repository", is_labelled=True),
    Flag("lora-modules.path", names="repository"),
    Flag("config", refused="would hide flags from the search. Copy that file's entries into engine.flags."),
    Flag("headless", refused="starts no API server, so there would be nothing to measure. Remove it."),
    Flag("data-parallel-backend", refused_values=_NO_RAY),
    _submittable("nnodes", role="nodes", takes="count", usual=1),
    Flag("numa-bind", binds_cores=True),
    Flag("VLLM_SERVER_DEV_MODE", never_exported="it opens routes that control the server to any client"),
    Flag("attention-config", short=("ac",)),
    Flag(
        "hf-overrides",
        extends_context=True,
        submittable_keys="max_position_embeddings rope_theta rope_scaling.* rope_parameters.*",
    ),
    Flag("VLLM_ALLOW_LONG_MAX_MODEL_LEN", extends_context=True, is_submittable=True),
    Flag("additional-config", submittable_keys="weight_nz_mode"),
    Flag("limit-mm-per-prompt", submittable_keys="*"),
    *flags_named("aggregate-engine-logging enable-lora trust-remote-code", default=False),
    *flags_named(
        "disable-log-stats disable-sliding-window disable-uvicorn-access-log enable-auto-tool-choice",
        default=False,
        is_submittable=True,
    ),
    *flags_named(
        "all2all-backend cudagraph-capture-sizes "
        "disable-hybrid-kv-cache-manager enable-eplb "
        "enable-prompt-tokens-details expert-placement-strategy "
        "mamba-cache-dtype max-logprobs max-num-active-seqs max-num-scheduled-tokens "
        "max-long-partial-prefills max-num-partial-prefills mm-encoder-tp-mode "
        "mm-processor-cache-gb reasoning-parser rope-theta scheduling-policy "
        "enable-flashinfer-autotune "
        "spec-method tokenizer-mode tool-call-parser uvicorn-log-level "
        "VLLM_LOGGING_LEVEL VLLM_USE_DEEP_GEMM VLLM_USE_MODELSCOPE VLLM_USE_V1 VLLM_WORKER_MULTIPROC_METHOD",
        is_submittable=True,
    ),
)

VLLM_FLAGS = (
    FlagTable(
        *_LEVERS,
        *_REMOVED,
        *_OTHERS,
        serving=r"uds|root-path|enable-ssl-refresh|disable-log-stats|otlp-.*"
        r"|VLLM_(HOST_IP|PORT|SERVER_DEV_MODE|NO_USAGE_STATS|DO_NOT_TRACK|CONFIGURE_LOGGING|LOGGING_\w+|CACHE_ROOT)",
        neutral=r"(tool-call|reasoning)-parser|tool-parser-plugin|enable-auto-tool-choice|trust-remote-code"
        r"|download-dir|response-role|allow(ed)?-(origins|methods|headers|credentials)|disable-fastapi-docs"
        r"|enable-(request-id-headers|prompt-tokens-details|force-include-usage)|(en|dis)able-log-requests"
        r"|max-log-len|uvicorn-log-level|disable-uvicorn-access-log|VLLM_ENGINE_READY_TIMEOUT_S",
        # Kubernetes describes a service named vllm in variables such as VLLM_SERVICE_HOST.
        tuning=r"VLLM_(?!((\w+_)?(PORT|SERVICE)(_\w+)?|CONFIG_ROOT)$)\w+",
        numerics=r"(?i:.*(kv-scales|load-format|model-impl|(moe|linear).backend|hf-overrides|custom_ops).*)",
        speculation=r"spec.*",
    )
    | COMMON_FLAGS
)


def stated_context(flags: Mapping[str, Any]) -> int | None:
    return count_in(flags, "max-model-len", 0) or None
