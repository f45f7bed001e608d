"""What vLLM's errors mean, and the lines that mark a start's progress in its log."""

from tuner.engines.diagnosis import guesses, symptoms
from tuner.engines.diagnosis.log_patterns import SIZE, LogPatterns
from tuner.engines.diagnosis.symptoms import CORRECT_THE_FLAG, OTHER_KERNEL, symptom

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
        r"no available memory for the cache blocks|cannot auto-fit max_model_len",
        r"not enough \w+ memory for kv cache",
        r"larger than the maximum number of tokens that can be stored in kv cache",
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
)
_STALL = symptom(
    "timeout",
    "The engine stopped making progress. Look for a stuck device, or allow it more time.",
    r"rpc call to \w+ timed out|timed out waiting for engines?|engine iteration timed out",
)
# The common symptoms for which vLLM has advice or words of its own.
_ADAPTED = {
    symptoms.DEVICE_BUSY: (
        "Lower gpu-memory-utilization, or free the device's memory.",
        r"on startup is less than (desired \w+ memory utilization|the engine's budget)",
        r"error in memory profiling|externally held weights on device",
    ),
    symptoms.OUT_OF_MEMORY: (
        "Lower the memory given to the KV cache, max-num-seqs or max-num-batched-tokens; or add devices.",
        r"on kv cache allocation is less than requested memory",
    ),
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
    ),
    symptoms.REMOTE_CODE: ("The model needs `trust-remote-code: true`, which runs its authors' code.",),
    symptoms.UNKNOWN_MODEL: (
        "This version of the engine does not know the model. Upgrade it (with vLLM, transformers too).",
        r"model architectures? .{0,200}(are|is) not supported (for now|anymore|in-tree)",
        r"cannot find model module|implementation of \S+ is not compatible with vllm",
    ),
    symptoms.BROKEN_LINK: (
        "Check the links between the devices, or try disable-custom-all-reduce or fewer devices.",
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
    *symptoms.MEMORY,
    *symptoms.MACHINE,
    *_INSTALLATION,
    *symptoms.FLAGS,
    *_FLAGS,
    *symptoms.MODELS,
    *_KERNELS,
    *symptoms.KERNELS,
    *symptoms.CRASHES,
    _STALL,
    *symptoms.VAGUE,
)
_PLACES = (
    guesses.WHILE_LOADING,
    symptom(
        "invalid_flags",
        CORRECT_THE_FLAG,
        rf"/vllm\w*/(config[/.]|\S*(arg_utils|cli_args)).*\n{guesses.REFUSAL}",
    ),
    symptom(
        "unsupported",
        OTHER_KERNEL,
        r"/vllm\w*/\S*(quantization/|fused_moe/|kernels/|attention/|platform|kv_cache_utils)"
        rf".*\n{guesses.REFUSAL}",
    ),
    symptom("environment", guesses.OTHER_VERSIONS, r"/site-packages/(?!vllm/entrypoints).* in <module>\n"),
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
        r"[Ss]ee (root cause above|stack trace)|EngineDeadError|Worker failed with error",
        r"WorkerProc initialization failed|Engine process failed|failed to be inspected",
        r"Error raised in subprocess|Executor failed",
    ),
    last_words=(
        r"EngineCore (failed to start|encountered a fatal error)|WorkerProc failed to start",
        r"Engine core initialization failed|died unexpectedly",
    ),
    banner=(r"vLLM (API )?server version|\u2588.* version \d|^non-default args: ",),
    loaded=(r"Model loading took|Loading (model )?weights took",),
    ready=(r"Starting vLLM .*server",),
    serving=(r"Avg prompt throughput",),
    stopping=(r"[Ss]hutdown (initiated|triggered)|\[shutdown\]",),
    dead=(r"EngineDeadError",),
    trouble=(r"Worker failed with error",),
    how_to_log_more="VLLM_LOGGING_LEVEL=DEBUG makes vLLM say more.",
)
