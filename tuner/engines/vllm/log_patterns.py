"""What vLLM's errors mean, and the lines that mark a start's progress in its log."""

from tuner.engines.diagnosis import guesses, model_symptoms, symptoms
from tuner.engines.diagnosis.guesses import hint
from tuner.engines.diagnosis.log_patterns import SIZE, LogPatterns
from tuner.engines.diagnosis.symptom import symptom
from tuner.engines.diagnosis.symptoms import CORRECT_THE_FLAG

_KV_CACHE = (
    symptom(
        "kv_cache_too_small",
        "Lower max-num-seqs to {blocks} or less, or give the cache more memory: each sequence needs a "
        "Mamba block.",
        r"exceeds available mamba cache blocks \((?P<blocks>\d+)\)",
    ),
    symptom(
        "kv_cache_too_small",
        "Give the KV cache more memory or more devices, or shorten max-model-len.",
        r"to serve at least one request with the model",
        r"larger than the maximum number of tokens that can be stored in kv cache",
    ),
    symptom(
        "kv_cache_too_small",
        "The weights and a batch leave no memory for the KV cache. Give the engine more memory or more "
        "devices, or lower max-num-batched-tokens.",
        r"no available memory for the cache blocks|cannot auto-fit max_model_len",
        r"not enough \w+ memory for kv cache|invalid kv cache capacity",
    ),
    symptom(
        "kv_cache_too_small",
        "The weights take the engine's whole share of the memory. Raise gpu-memory-utilization.",
        r"externally held weights on device|reserved for it on node \d+, leaving none",
    ),
)
_MEMORY = (
    symptom(
        "device_busy",
        "Lower gpu-memory-utilization, or free the device's memory.",
        r"on startup is less than (desired \w+ memory utilization|the engine's budget)",
    ),
    symptom(
        "device_busy",
        "Another process freed memory on the device while vLLM measured it. Start it again.",
        r"error in memory profiling",
        fault=True,
    ),
    symptom(
        "out_of_memory",
        "Give the KV cache less memory, or free the host's memory.",
        r"on kv cache allocation is less than requested memory",
    ),
    symptom(
        "out_of_memory",
        "Lower max-num-seqs, or gpu-memory-utilization.",
        r"out of memory.{0,20} warming up .{0,40}dummy requests",
    ),
)
_INSTALLATION = (
    symptom(
        "environment",
        "The engine was built for {built}, and this chip is {chip}. Use the image for this chip (its tag "
        "ends in -310p for a 310P), or build vllm-ascend with this chip's SOC_VERSION.",
        r"socversion (?P<built>\w+) of bin package does not match the current device \w+ (?P<chip>\w+)",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "Use the engine's build for this chip: a vllm-ascend build fits one family.",
        r"does not match the installed version's device type|unsupported soc.?version",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "Kubernetes sets VLLM_PORT for a Service named vllm. Rename that, or set enableServiceLinks: false.",
        r"VLLM_PORT .{0,80}appears to be a URI",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "Install the Triton that this build of vLLM pins.",
        r"(model runner|vllm on \w+ cpus) requires triton",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "vLLM has no pinned host memory here, as under WSL. On WSL 2, set VLLM_WSL2_ENABLE_PIN_MEMORY=1. "
        "Before 0.34, VLLM_USE_V2_MODEL_RUNNER=0 avoids the need for it.",
        r"\bUVA is not available",
        vague=True,
    ),
)
_FLAGS = (
    symptom(
        "invalid_flags",
        "Shorten max-model-len, or extend the model's context with rope scaling.",
        r"user-specified max_model_len.{0,40}is greater than",
    ),
    symptom(
        "invalid_flags",
        "Raise max-num-batched-tokens to at least {least}, so that one image or video fits in a batch.",
        r"max_tokens_per_mm_item \((?P<least>\d+)\) is larger than max_num_batched_tokens",
    ),
    symptom(
        "invalid_flags",
        "Choose a tensor-parallel-size that divides the model's heads and sizes.",
        r"must be divisible by tensor parallel size|AssertionError: \d+ is not divisible by",
        r"heads \(\d+\) must be divisible by tp_size",
        r"^AssertionError: assert .*(% [\w.]*(tp|tensor_\w+|world)_size|tp_size % [\w.]*heads)",
    ),
    symptom(
        "invalid_flags",
        CORRECT_THE_FLAG,
        r"must be (<=|>=|greater than or equal to) max_num|is smaller than max_model_len",
        r"does not match the quantization method specified",
        r"unknown (quantization method|dtype|load_format|distributed executor backend|attention backend)",
        r"cannot find the config file for \w+",
        r"number of experts in the model must be greater than 0|requires --tool-call-parser",
    ),
    symptom(
        "invalid_flags",
        "Unset the variable that it names.",
        r"VLLM_\w+=\S* is no longer supported|unknown vllm environment variable detected",
        vague=True,
    ),
    symptom(
        "invalid_flags",
        "Give VLLM_PP_LAYER_PARTITION one count for each pipeline stage, adding up to the model's layers.",
        r"invalid partition string|(len|sum)\(partitions\)=\d+ does not match",
    ),
)
_MODELS = (
    symptom(
        "model_unavailable",
        "vLLM has dropped this model. Use the older version or the plugin that it names.",
        r"model architectures? .{0,200}is not supported (in-tree )?anymore",
        flags_can_help=False,
    ),
)
_KERNELS = (
    symptom(
        "unsupported",
        "Capture fewer graph sizes (cudagraph_capture_sizes), or use enforce-eager.",
        r"insufficient available streams|stream resources are insufficient|alloc sq cq fail",
        r"CaptureBegin.{0,80}error code is 20700[58]",
    ),
    symptom(
        "out_of_memory",
        "FlashInfer's workspace is too small for this batch. Raise VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE, "
        "lower max-num-seqs, or choose another attention backend.",
        r"buffer overflow when allocating memory for|failed to allocate memory for batch_\w+ with size",
    ),
    symptom(
        "unsupported",
        "The quantized weights don't split this way. Lower tensor-parallel-size, or enable-expert-parallel.",
        r"is not divisible by (min_thread|weight quantization block|group_size)",
        r"not aligned with the quantized weight shape",
    ),
    symptom(
        "unsupported",
        "This model's layers need the hybrid KV cache manager. Remove what turns it off: "
        "disable-hybrid-kv-cache-manager, or a KV connector (kv-transfer-config) or KV offloading that does "
        "not support it.",
        r"hybrid kv cache manager is disabled but|kv cache specs to one unified type",
        r"connector \w+ does not support hma\b",
        vague=True,
    ),
    symptom(
        "unsupported",
        "Turn the extensible KV cache off, with no-enable-extensible-kv-cache.",
        r"extensible kv cache cannot use|layout for the extensible kv cache",
        r"kv cache tensors (overlap|do not tile|alias offset)",
        vague=True,
    ),
    symptom(
        "unsupported",
        "Choose another moe-backend, or leave it out.",
        r"moe backend \S+ does not support",
        vague=True,
    ),
    symptom("unsupported", "", r"no common block size for", vague=True),
)
_CRASHES = (
    symptom(
        "timeout",
        "The engine was not ready in time. If it was still loading or compiling, raise "
        "VLLM_ENGINE_READY_TIMEOUT_S (in a study, engine.startup_timeout).",
        r"timed out waiting for (new )?engine core processes to start",
    ),
    symptom(
        "timeout",
        "",
        r"rpc call to \w+ timed out",
        r"timed out waiting for engines?|engine iteration timed out",
    ),
    symptom(
        "communication",
        "Ray has too few free devices for this layout. `ray status` shows what it has.",
        r"cannot provide a placement group|not enough resources to allocate \d+ (placement groups|dp ranks)",
    ),
    # Its own bookkeeping broke. These speak of blocks and memory, but say nothing of what fits.
    symptom(
        "engine_crash",
        "",
        r"no free blocks available|cannot get \d+ free blocks|workspace is locked but|exceeds row capacity",
        r"invalid block found in popleft|called on an invalid block|of fake_free_list_\w+ should",
        vague=True,
    ),
)
# The common symptoms for which vLLM has advice or words of its own.
_ADAPTED = {
    symptoms.OUT_OF_MEMORY: (
        "If the weights were still loading, add devices or use a smaller checkpoint. If not, lower "
        "gpu-memory-utilization, max-num-batched-tokens or max-num-seqs.",
    ),
    symptoms.NO_DEVICE: (symptoms.NO_DEVICE.advice, r"the gpu driver library is required"),
    symptoms.BROKEN_INSTALLATION: (
        symptoms.BROKEN_INSTALLATION.advice,
        r"no module named 'vllm(\._\w+)?'|no package metadata was found for vllm|vllm: (command )?not found",
    ),
    symptoms.NO_WRITE_ACCESS: (
        "Give the engine's user write access there, or point HOME, HF_HOME and VLLM_CACHE_ROOT at a folder "
        "that has it.",
    ),
    symptoms.FORKED: (
        "Set VLLM_WORKER_MULTIPROC_METHOD=spawn, and start the engine from behind a `__main__` guard.",
    ),
    symptoms.NO_COMPILER: (
        "Install the compiler or header that is missing (Python.h is in python3-dev), or avoid compiling "
        "with enforce-eager or another backend.",
    ),
    symptoms.BAD_ARGUMENT: ("Correct or remove the flag. `vllm serve --help=all` lists this version's.",),
    symptoms.TOO_FEW_DEVICES: (
        symptoms.TOO_FEW_DEVICES.advice,
        r"(cannot be|is) larger than the number of available|less than or equal to the number of visible",
        r"exceeds the total number of available|max local gpu count",
        r"exceeds the number of visible \w+ devices",
    ),
    model_symptoms.REMOTE_CODE: ("The model needs `trust-remote-code: true`, which runs its authors' code.",),
    model_symptoms.UNKNOWN_MODEL: (
        "This version of the engine does not know the model. Upgrade it (with vLLM, transformers too).",
        r"model architectures? .{0,200}(are|is) not supported for now",
        r"cannot find model module|implementation of \S+ is not compatible with vllm",
    ),
    symptoms.REFUSED_SETTING: (
        CORRECT_THE_FLAG,
        r"^(?=.*(max_num_|block_size|_parallel_size|max_model_len|memory_utilization))"
        r".*(must be|cannot be|not divisible|requires)",
    ),
}
# The first match decides.
_IN_ORDER = (
    *_KV_CACHE,
    *_MEMORY,
    *symptoms.MEMORY,
    *symptoms.MACHINE,
    *_INSTALLATION,
    *symptoms.FLAGS,
    *_FLAGS,
    *_MODELS,
    *model_symptoms.MODELS,
    *_KERNELS,
    *model_symptoms.KERNELS,
    *symptoms.CRASHES,
    *_CRASHES,
    *symptoms.VAGUE,
)
_PLACES = (
    *guesses.IN_LIBRARIES,
    guesses.WHILE_LOADING,
    hint(
        "invalid_flags",
        rf"/vllm\w*/(config[/.]|\S*(arg_utils|cli_args|cli/serve)).*\n({guesses.REFUSAL}|FileNotFoundError)",
    ),
    hint(
        "unsupported",
        r"/vllm\w*/\S*(quantization/|fused_moe/|kernels/|attention/|platform|kv_cache_(utils|planning)"
        rf"|extensible_kv_cache).*\n{guesses.REFUSAL}",
    ),
    hint("environment", r"/site-packages/(?!vllm/entrypoints).* in <module>\n"),
)

VLLM_LOG = LogPatterns(
    symptoms=tuple(each.adapted(*_ADAPTED[each]) if each in _ADAPTED else each for each in _IN_ORDER),
    places=_PLACES,
    sizes=(
        ("kv_needed_gib", rf"\({SIZE} KV cache is needed"),
        ("kv_available_gib", rf"available KV cache memory \({SIZE}"),
        ("requested_gib", rf"memory for kv \( ?{SIZE}"),
        ("free_gib", r"\((\d+(?:\.\d+)?)/[\d.]+ (G)iB\) on startup"),
        ("total_gib", r"\([\d.]+/(\d+(?:\.\d+)?) (G)iB\) on startup"),
    ),
    wrappers=(
        r"[Ss]ee (root cause above|stack trace)|EngineDeadError|Worker failed with error ''",
        r"WorkerProc initialization failed|Engine process failed|failed to be inspected",
        r"Error raised in subprocess|Executor failed|One or more workers failed",
    ),
    last_words=(
        r"EngineCore (failed to start|encountered a fatal error)|WorkerProc failed to start",
        r"Engine core initialization failed|died unexpectedly",
    ),
    engine_start=(r"Initializing an? (V\d )?LLM engine",),
    deaths=(r"died unexpectedly",),
    banner=(r"vLLM (API )?server version|\u2588.* version \d|^non-default args: ",),
    loaded=(r"Model loading took|Loading (model )?weights took",),
    ready=(r"Starting vLLM .*server",),
    serving=(r"Avg prompt throughput",),
    stopping=(r"[Ss]hutdown (initiated|triggered)|\[shutdown\]",),
    dead=(r"EngineDeadError",),
    trouble=(r"Worker failed with error",),
    how_to_log_more="VLLM_LOGGING_LEVEL=DEBUG makes vLLM say more.",
)
