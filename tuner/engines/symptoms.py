"""Error messages that engines print, and what each means. The first match decides."""

import re
from dataclasses import dataclass

from tuner.records import FailureKind


@dataclass(frozen=True)
class Symptom:
    kind: FailureKind
    pattern: re.Pattern[str]
    advice: str
    flags_can_help: bool = True
    fault: bool = False


def _symptom(kind: FailureKind, advice: str, *patterns: str, **traits: bool) -> Symptom:
    return Symptom(kind, re.compile("|".join(patterns), re.IGNORECASE), advice, **traits)


SYMPTOMS = (
    _symptom(
        "kv_cache_too_small",
        "Give the KV cache more memory or more devices, or shorten max-model-len.",
        r"to serve at least one request with the model",
        r"no available memory for the cache blocks",
        r"larger than the maximum number of tokens that can be stored in kv cache",
    ),
    _symptom(
        "device_busy",
        "Lower gpu-memory-utilization, or free the device's memory.",
        r"on startup is less than desired \w+ memory utilization",
        r"error in memory profiling",
        r"devices?(\(s\))? (is/are|is|are) busy or unavailable",
    ),
    _symptom(
        "host_out_of_memory",
        "Free host memory or enlarge /dev/shm (docker: --shm-size), or offload less to the host.",
        r"shared memory segment.{0,200}no space left",
        r"(insufficient|not enough) (space in /dev/shm|shared memory)",
        r"killed due to (memory pressure|the node running low on memory)",
        r"defaultcpuallocator: (can't allocate|not enough) memory",
        r"\bMemoryError\b|std::bad_alloc|cannot allocate memory",
    ),
    _symptom(
        "out_of_memory",
        "Lower the memory given to the KV cache, max-num-seqs or max-num-batched-tokens; or add devices.",
        r"out of memory|OutOfMemory|CUBLAS_STATUS_ALLOC_FAILED",
        r"on kv cache allocation is less than requested memory",
    ),
    _symptom(
        "communication",
        "Another process took the port.",
        r"address already in use|EADDRINUSE|couldn't bind http server socket",
        fault=True,
    ),
    _symptom(
        "environment",
        "Free some disk space on the node.",
        r"no space left on device|disk quota exceeded",
        fault=True,
    ),
    _symptom(
        "invalid_flags",
        "Correct or remove the flag; `vllm serve --help=all` lists those of this version.",
        r"error: (unrecognized arguments|argument |ambiguous option|the following arguments)",
        r"user-specified max_model_len.{0,40}is greater than",
        r"(cannot be|is) larger than the number of available",
        r"must be (less|greater) than or equal to|must be [<>]=|is smaller than max_model_len",
        r"is not divisible by|must be divisible by",
    ),
    _symptom(
        "model_unavailable",
        "Check the model's name, files and access; one with custom code needs `trust-remote-code: true`.",
        r"transformers does not recognize this architecture|unknown model architecture",
        r"model architectures .{0,200}are not supported",
        r"invalid repository id|is not a local folder and is not a valid model",
        r"contains custom code which must be executed",
        r"cannot find any model weights|does not appear to have a file named",
        r"(GatedRepo|RepositoryNotFound|RevisionNotFound|LocalEntryNotFound|Safetensor)Error",
        flags_can_help=False,
    ),
    _symptom(
        "environment",
        "Repair the engine's installation: it must match this machine's driver and libraries.",
        r"error while loading shared libraries",
        r"(lib(cuda|cudart|torch|c10|numa|nccl|gomp|atb)|libstdc\+\+)[\w.]*: cannot open shared object",
        r"no module named '(vllm|torch|transformers)(\._\w+)?'|no package metadata was found for vllm",
        r"unsupported display driver|nvidia driver on your system is too old|found no nvidia driver",
        r"failed to infer device type|not found in VENDOR_DEVICE_MAP|no cuda gpus are available",
        r"does not match the installed version's device type",
        flags_can_help=False,
    ),
    _symptom(
        "environment",
        "Install what is missing in the engine's environment, or avoid the feature that needs it.",
        r"\b(ModuleNotFound|Import)Error\b|cannot open shared object file|undefined symbol",
        r"fatal error: [\w./]+: no such file|InvalidCxxCompiler|failed to find c compiler",
        r"could not find nvcc|command not found",
    ),
    _symptom(
        "unsupported",
        "Choose another dtype, quantization or backend for this device and model.",
        r"only supported on|is not valid for this configuration|not (yet |currently )?supported",
        r"out of resource: shared memory|not implemented for|\bNotImplementedError\b",
        r"insufficient available streams|no kernel image is available|not adapted to the current size",
        r"(does not|doesn't) support|\bunsupported\b",
    ),
    _symptom(
        "communication",
        "Check the links between the devices, or try disable-custom-all-reduce or fewer devices.",
        r"gloo connectFullMesh failed|collective operation timeout|\b[nh]ccl error|DistNetworkError",
        r"connection (closed|reset) by peer",
    ),
    _symptom(
        "engine_crash",
        "This is a bug in the engine or its kernels; another backend or eager mode may avoid it.",
        r"illegal memory access|device-side assert|core execution timed out|GGML_ASSERT",
        r"segmentation fault|fatal python error|illegal instruction|\b(cuda|hip) error:",
    ),
)
