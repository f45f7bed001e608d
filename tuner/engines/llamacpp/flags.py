"""llama.cpp's flags, one record each. The default space keeps their order."""

from functools import partial

from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag, Prior, flags_named, max_stated
from tuner.engines.common_flags import COMMON_FLAGS, TOP_LEVEL
from tuner.engines.llamacpp import choices

_tunable = partial(Flag, is_tunable=True)
_cache_type = partial(
    _tunable, default="f16", choices=choices.cache_types, quantizes="cache", changes_memory=True
)

LLAMA_FLAGS = (
    FlagTable(
        _tunable(
            "batch-size",
            variable="LLAMA_ARG_BATCH",
            takes="integer",
            default=2048,
            at_least="ubatch-size",
            needs="generation",
            choices=lambda study: [512, 4096],
            eases={"itl": -1},  # a step that reads a long prompt stalls every stream
            prior=Prior(spread=0.03, risk=0.05),
        ),
        _tunable(
            "ubatch-size",
            role="batched_tokens",
            short=("ub",),
            variable="LLAMA_ARG_UBATCH",
            usual=512,
            needs="generation",  # a text to embed that is longer than a batch is refused
            choices=lambda study: [128, 256, 1024, 2048],
            eases={"ttft": 1},
            frees=-1,
            prior=Prior(0.0, -0.03, 0.06, risk=0.05),
        ),
        _tunable(
            "parallel",
            role="batch",
            short=("np",),
            variable="LLAMA_ARG_N_PARALLEL",
            takes="integer",
            usual=4,
            bound_in_error=max_stated(r"n_seq_max must be <= (\d+)"),
            choices=choices.slots,
            frees=-1,
            is_limit=True,
            prior=Prior(spread=0.03, risk=0.05),
        ),
        _tunable(
            "threads",
            variable="LLAMA_ARG_THREADS",
            takes="integer",
            choices=choices.threads,
            prior=Prior(-0.2, -0.3, 0.3, risk=0.05),
        ),
        _tunable("flash-attn", short=("fa",), choices=lambda study: ["on", "off"]),
        _tunable(
            "n-gpu-layers",
            short=("ngl", "gpu-layers"),
            variable="LLAMA_ARG_N_GPU_LAYERS",
            choices=choices.device_layers,
            implies_accelerator=True,
            frees=-2,
            prior=Prior(-0.3, -0.3, 0.3, risk=0.1),
        ),
        _tunable(
            "n-cpu-moe",
            variable="LLAMA_ARG_N_CPU_MOE",
            usual=0,
            choices=choices.host_experts,
            frees=2,
            prior=Prior(0.2, 0.2, 0.2, risk=0.1),
        ),
        _cache_type("cache-type-k", short=("ctk",), variable="LLAMA_ARG_CACHE_TYPE_K"),
        _cache_type("cache-type-v", short=("ctv",), variable="LLAMA_ARG_CACHE_TYPE_V"),
        Flag(
            "ctx-size",
            role="context",
            variable="LLAMA_ARG_CTX_SIZE",
            takes="integer",
            is_submittable=True,
            frees=-2,
            prior=Prior(spread=0.02, risk=0.05),
        ),
        _tunable("cpu-moe", default=False),
        _tunable("mlock", default=False, prior=Prior(spread=0.02, risk=0.2)),
        _tunable("mmap", prior=Prior(spread=0.02, risk=0.1)),
        _tunable("threads-batch"),
        Flag("alias", role="served_name", variable="LLAMA_ARG_ALIAS", accumulates=True),
        Flag("tensor-split", variable="LLAMA_ARG_TENSOR_SPLIT", is_submittable=True),
        Flag("split-mode", variable="LLAMA_ARG_SPLIT_MODE", is_submittable=True),
        Flag("spec-draft-n-max", synonyms=("draft-max", "draft")),
        Flag("spec-draft-n-min", synonyms=("draft-min",)),
        Flag("rope-scale", extends_context=True),
        Flag("hf-repo", refused=TOP_LEVEL),
        Flag("no-host", default=False),
        Flag("no-kv-offload", short=("nkvo",)),
        Flag("no-cont-batching", short=("nocb",)),
        Flag("no-repack", short=("nr",)),
        Flag("no-direct-io", short=("ndio",)),
        Flag("device", role="device"),
        Flag("mmproj", names="file"),
        Flag("lora", names="file", accumulates=True),
        *flags_named("override-tensor override-kv lora-scaled control-vector", accumulates=True),
        *flags_named(
            "cache-prompt cache-ram cache-reuse cont-batching context-shift fit jinja kv-unified main-gpu "
            "metrics op-offload repack swa-full threads-http warmup",
            is_submittable=True,
        ),
        serving=r"api-prefix|log-(disable|file|colors)|LLAMA_ARG_(HOST|PORT)",
        tuning=r"(GGML|LLAMA_ARG)_\w+",
        speculation=r"spec.*",
    )
    | COMMON_FLAGS
)
